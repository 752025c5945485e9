"""An upload replaces a card, a video or a bundle only if it is ours, and leaves none stale."""

import contextlib

import pytest

from sf_brax.tools.bundle.folder import replacing
from sf_brax.tools.hub.place import Place, travels
from sf_brax.tools.hub.repository import Repository
from tests.sharing.hub_server import Stored
from tests.sharing.test_upload import CHECKPOINT, NAME

pytest.importorskip("huggingface_hub")
BUNDLED = {"bundle/.files.json", "bundle/run.py"}


def card(video, bundle):
    return f"---\ntags: [a]\n---\nSee {video} and {bundle}.\n"


class Shelf:
    """It uploads the run into the folder `a`, and shows what else is there."""

    def __init__(self, run, stored, remote):
        self.run, self.stored, self.remote = run, stored, remote

    def push(self, video=None, bundled=()):
        film, bundle = self.run.parent / (video or ""), self.run.parent / "made"
        if video:
            film.write_text(f"film {len(self.stored.commits)}")
        with replacing(bundle) as new:
            for name in bundled:
                (new / name).write_text(f"{name} {len(self.stored.commits)}")
        self.remote.upload(self.run, card, film if video else None, bundle if bundled else None)

    def train_on(self):
        (self.run / f"checkpoint_p0/checkpoint_99_99{len(self.stored.commits)}.pth").write_text("x")
        self.remote.upload(self.run)

    def put(self, files):
        self.stored.files |= {f"a/{name}": data for name, data in files.items()}

    @property
    def files(self):
        files = {name.removeprefix("a/"): data for name, data in self.stored.files.items()}
        return {k: x for k, x in files.items() if not travels(k) and k != "config.json"}


@pytest.fixture
def shelf(run, hub):
    hub.repositories[NAME] = Stored()
    with contextlib.closing(Repository(Place(NAME, "a"))) as remote:
        yield Shelf(run, hub.repositories[NAME], remote)


def test_ours_are_replaced_whole_and_last_as_long_as_their_checkpoints(shelf):
    shelf.push("one.gif", ["run.py", "leg.stl"])
    shelf.push("two.mp4", ["run.py"])
    assert shelf.files.keys() == {"README.md", "replay.mp4", *BUNDLED}
    assert shelf.files["bundle/run.py"] == b"run.py 1"
    before = shelf.files
    shelf.push()
    shelf.remote.upload(shelf.run)
    assert shelf.files == before and b"See replay.mp4 and bundle." in before["README.md"]
    shelf.put({"bundle/notes.md": b"mine"})
    shelf.train_on()
    assert shelf.files == {"bundle/notes.md": b"mine"}


def test_other_weights_under_the_same_name_outdate_them_too(shelf):
    shelf.push("one.mp4", ["run.py"])
    shelf.put({CHECKPOINT: b"of the run that was overwritten"})
    shelf.push()
    assert shelf.files.keys() == {"README.md"} and b"See None and None." in shelf.files["README.md"]


def test_the_users_own_are_never_touched_and_ours_go_beside_them(shelf):
    shelf.put(mine := dict.fromkeys(["README.md", "replay.mp4", "bundle/run.py"], b"mine"))
    for _ in range(2):
        shelf.push("one.mp4", ["run.py"])
    ours = {"sf_brax_card.md", "sf_brax_replay.mp4", *(f"sf_brax_{name}" for name in BUNDLED)}
    assert shelf.files.keys() == {*mine, *ours} and shelf.files.items() >= mine.items()
    assert b"See sf_brax_replay.mp4 and sf_brax_bundle." in shelf.files["sf_brax_card.md"]
    shelf.train_on()
    assert shelf.files == mine


@pytest.mark.parametrize("where", ["in the text", "at the end"])
def test_an_edit_makes_a_card_or_a_bundle_the_users(shelf, where):
    shelf.push("one.mp4", ["run.py", "leg.stl"])
    text = shelf.files["README.md"]
    edited = text.replace(b"See", b"Watch") if where == "in the text" else text + b"Mine.\n"
    shelf.put({"README.md": edited, "bundle/run.py": b"mine", "sf_brax_card.md": b"mine too"})
    kept = {name: data for name, data in shelf.files.items() if name != "replay.mp4"}
    shelf.train_on()
    shelf.push()
    assert shelf.files == kept
