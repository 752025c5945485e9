"""Uploads through the real client: credentials, the background thread, and the last upload."""

import io
import json
import logging
import os
import re
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from sf_brax import enjoy
from sf_brax.runs import config_file
from sf_brax.settings.resolve import resolve
from sf_brax.tools.hub import repository, training
from sf_brax.tools.hub.place import Place
from sf_brax.tools.hub.training import uploader
from tests.sharing.hub_server import WRITER, Stored, token_named

pytest.importorskip("huggingface_hub")
av = pytest.importorskip("av")

NAME = "someone/walker"
CHECKPOINT = "checkpoint_p0/checkpoint_000000014_112.pth"


def config_for(run, **typed):
    return resolve({"env": "walker2d", "train_dir": str(run.parent), "hf_repository": NAME} | typed)


def score_in(card):
    metadata = yaml.safe_load(card.decode().split("---\n")[1])
    return float(metadata["model-index"][0]["results"][0]["metrics"][0]["value"].split()[0])


def frame_count(video):
    with av.open(io.BytesIO(video)) as container:
        return len(list(container.decode(video=0)))


def checkpoints_in(run):
    return {str(p.relative_to(run)): p.read_bytes() for p in run.glob("checkpoint_p*/*.pth")}


@pytest.mark.parametrize(
    ("token", "target", "fix"),
    [
        ("", NAME, "There is no token.*hf auth login"),
        (token_named("expired"), NAME, "does not accept the token in HF_TOKEN"),
        (WRITER[:20] + " é" + WRITER[20:], NAME, "stray characters"),
        (token_named("reader"), NAME, "read-only"),
        (token_named("narrow"), NAME, "may not write to it"),
        (token_named("personal"), "lab/old", "personal token of someone.*organisation lab"),
        (token_named("guest"), "lab/new", "Ask its admin"),
        (WRITER, "lab/new", "--hf_repository=someone/new"),
        (WRITER, "someone/ahead", "further on.*--load_from_hub=someone/ahead"),
        (WRITER, "someone/ant", "another run.*--hf_folder"),
        (WRITER, "someone/bert", "config.json is not a run's.*--hf_folder"),
    ],
    ids=range(11),
)
def test_each_refusal_names_its_fix(hub, run, monkeypatch, caplog, token, target, fix):
    hub.repositories["lab/old"] = Stored()
    hub.repositories["someone/ahead"] = Stored(files={"checkpoint_p0/checkpoint_1_999.pth": b"x"})
    ant = {"checkpoint_p0/checkpoint_1_8.pth": b"x", "config.json": b'{"env": "ant"}'}
    hub.repositories["someone/ant"] = Stored(files=ant)
    hub.repositories["someone/bert"] = Stored(files={"config.json": b'{"model_type": "bert"}'})
    monkeypatch.setenv("HF_TOKEN", token)
    assert uploader(config_for(run, hf_repository=target)) is None
    (message,) = (r.getMessage() for r in caplog.records if r.levelno == logging.WARNING)
    assert re.search(f"{fix}.*The checkpoints stay in {run}", message)
    assert not token or token[:20] not in message


def test_enjoy_pushes_with_the_saved_login_into_a_private_repository(call, run, hub, monkeypatch):
    Path(os.environ["HF_HOME"], "token").write_text(f"{WRITER}\r\n")
    monkeypatch.delenv("HF_TOKEN")
    (run / "git.diff").write_text("not for the Hub")
    flags = f"--env walker2d --brax_render_res 32 --push_to_hub --hf_repository {NAME}"
    hub.commit_statuses = [403]
    failed = call(enjoy, flags, 1)
    assert "403: Trouble with Bearer ***" in failed and WRITER not in failed
    hub.commit_statuses = [412]  # another run's commit got in first
    log = call(enjoy, f"{flags} --train_script my.train")
    stored = hub.repositories[NAME]
    assert stored.private
    assert stored.files.keys() == {"config.json", CHECKPOINT, "README.md", "replay.mp4"}
    reported = float(re.search(r"Avg episode reward: (\S+),", log)[1])
    assert score_in(stored.files["README.md"]) == pytest.approx(reported, abs=0.006)
    assert f"python -m my.train --load_from_hub={NAME}".encode() in stored.files["README.md"]
    assert frame_count(stored.files["replay.mp4"]) > 0


def test_an_upload_mirrors_its_own_folder_and_keeps_milestones(run, hub):
    old, late = "checkpoint_000000001_8.pth", "checkpoint_000000100_800.pth"
    kept = [f"b/checkpoint_p0/{old}", f"a/checkpoint_p0/milestones/{old}", "a/notes.txt"]
    files = dict.fromkeys([*kept, f"a/checkpoint_p0/{old}"], b"x")
    stored = hub.repositories[NAME] = Stored(files=files)
    (run / "policy_00_cfg.json").write_text("{}")
    kept.append("a/policy_00_cfg.json")
    remote = repository.Repository(Place(NAME, "a"))
    remote.upload(run)
    remote.upload(run)
    assert stored.files.keys() == {*kept, "a/config.json", f"a/{CHECKPOINT}"}
    assert len(stored.commits) == 1
    stored.files[f"a/checkpoint_p0/milestones/{late}"] = b"of a run that is being replaced"
    remote.upload(run, card=lambda video, bundle: "---\ntags: [a]\n---\n")
    remote.close()
    assert stored.files.keys() == {*kept, "a/config.json", f"a/{CHECKPOINT}", "a/README.md"}


@pytest.mark.parametrize(
    ("behavior", "here", "there", "may_upload"),
    [
        ("resume", "a1", "a1", True),
        ("resume", "b2", "a1", False),  # it was restarted, and keeps its name and its seed
        ("resume", "b2", None, False),
        ("resume", None, "a1", False),
        ("resume", None, None, True),
        ("restart", "a1", "a1", False),
        ("restart", None, None, False),
        ("overwrite", "a1", "a1", True),
        ("overwrite", "b2", "a1", False),
        ("overwrite", None, None, True),
    ],
)
def test_training_replaces_only_its_own_run_or_the_one_that_it_overwrites(
    run, hub, caplog, behavior, here, there, may_upload
):
    values = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(values | {"run_id": here}))
    milestone = "checkpoint_p0/milestones/checkpoint_1_8.pth"
    files = {"config.json": json.dumps(values | {"run_id": there}).encode(), milestone: b"x"}
    stored = hub.repositories[NAME] = Stored(files=files)
    typed = {"env": "walker2d", "train_dir": str(run.parent), "hf_repository": NAME}
    saved = config_file.read(run) if behavior == "resume" else None
    listener = uploader(resolve(typed | {"restart_behavior": behavior}, saved))
    assert bool(listener) == may_upload == ("another run" not in caplog.text)
    if listener:
        listener._upload()
        listener._repository.close()
        assert CHECKPOINT in stored.files and (milestone in stored.files) == (behavior == "resume")


@pytest.mark.parametrize("asked", [False, True])
def test_the_robot_goes_up_only_in_a_bundle_that_was_asked_for(call, run, hub, monkeypatch, asked):
    def write(folder):
        folder.mkdir()
        (folder / "model.xml").write_text("the robot")
        return True

    def showcase(name, *args, **limits):
        return write(args[-1]) if name == "bundle" else ([1.0], 0)

    for name in ("robots/0123456789abcdef.npz", "env_code/index.json", "bundle/model.xml"):
        (run / name).parent.mkdir()
        (run / name).write_text("{}")
    monkeypatch.setattr(enjoy, "write_if_offered", lambda trained, folder: write(folder))
    service = SimpleNamespace(call=showcase, close=lambda: None)
    monkeypatch.setattr(training, "Service", lambda name: service)
    for module in (enjoy, training):
        monkeypatch.setattr(module, "can_film", lambda: False)
    call(enjoy, f"--env walker2d --push_to_hub --hf_repository someone/b {'--hf_bundle' * asked}")
    listener = uploader(config_for(run, **({"hf_bundle": True} if asked else {})))
    listener.begin()
    listener.close(lambda: False)
    for name in (NAME, "someone/b"):
        files = hub.repositories[name].files
        rest = files.keys() - {"config.json", CHECKPOINT, "README.md"}
        assert rest == ({"bundle/model.xml"} if asked else set())
        assert (b"(bundle)" in files["README.md"]) == asked


def test_a_stop_ends_a_check_that_hangs(run, hub, caplog):
    hub.hangs = "whoami"
    assert uploader(config_for(run), hub.hanging.is_set) is None
    assert "The run is stopping" in caplog.text


def test_an_upload_that_hangs_times_out_and_the_next_one_works(run, hub, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "sf_brax")
    earlier = {"config.json": b'{"env": "walker2d", "run_id": "a1"}'}
    hub.repositories[NAME] = Stored(files=earlier | {"checkpoint_p0/checkpoint_1_8.pth": b"x"})
    listener = uploader(config_for(run, hf_upload_every_sec=0.01, run_id="a1"))
    monkeypatch.setattr(repository, "_TRANSFER_SECONDS", 1.0)
    hub.hangs = "/commit/"
    listener.begin()
    listener.checkpoint_saved(None)
    assert hub.hanging.wait(60)
    monkeypatch.setattr(repository, "_TRANSFER_SECONDS", 60.0)
    hub.hangs = None
    stored = hub.repositories[NAME]
    while not stored.commits:
        hub.released.wait(0.05)
    listener.close(lambda: True)
    assert "will be tried again. No answer in" in caplog.text
    assert stored.files[CHECKPOINT] == (run / CHECKPOINT).read_bytes()


def test_a_run_goes_up_while_it_trains_and_resumes_on_a_new_machine(
    train_alone, hub, tmp_path, latest
):
    flags = {"hf_folder": "sweep/one", "save_every_sec": 0.2, "diagnostics": False}
    first = train_alone({"HF_REPO": NAME}, hf_upload_every_sec=0.2, train_for_seconds=2, **flags)
    first.succeed()
    run, stored = tmp_path / "walker2d", hub.repositories[NAME]
    files = {name.removeprefix("sweep/one/"): data for name, data in stored.files.items()}
    assert hub.count("whoami") == 0 and stored.private and len(stored.commits) > 2
    assert {k: v for k, v in files.items() if k.endswith(".pth")} == checkpoints_in(run)
    assert {"sweep/one/README.md", "sweep/one/replay.mp4"} <= set(stored.commits[-1])
    assert frame_count(files["replay.mp4"]) > 0 and score_in(files["README.md"]) > -100
    written = [path.read_bytes() for path in run.rglob("*") if path.is_file()]
    assert not any(WRITER.encode() in data for data in [*written, first.log.encode()])

    frames, commits = latest()["env_steps"], len(stored.commits)
    shutil.rmtree(run)
    source = {"load_from_hub": f"{NAME}/sweep/one", "device": "cpu", "diagnostics": False}
    train_alone(small=False, train_for_env_steps=frames, **source).succeed()
    assert latest("one")["env_steps"] == frames + 48 * 8
    assert list((tmp_path / "one" / ".summary" / "0").iterdir())[1:]  # the first run's too
    assert json.loads((tmp_path / "one" / "config.json").read_text())["hf_folder"] is None
    assert len(stored.commits) == commits


def test_three_refusals_turn_uploads_off_and_training_goes_on(train, hub):
    hub.commit_statuses = [403] * 99
    run = train(hf_repository=NAME, hf_upload_every_sec=0.1, save_every_sec=0.1, diagnostics=False)
    run.wait_for("are off, after 3 failures in a row.*The checkpoints stay in")
    run.wait_for("Saving /", run.log.count("Saving /") + 3)
    run.process.send_signal(signal.SIGTERM)
    assert run.wait(60) == 128 + signal.SIGTERM
    assert hub.count("/commit/") == 3 and run.log.count("are off") == 1 and WRITER not in run.log


@pytest.mark.parametrize("hangs", ["whoami", "/commit/"])
def test_a_hub_that_hangs_holds_up_neither_training_nor_a_stop(train_alone, hub, hangs):
    hub.hangs = hangs
    run = train_alone(hf_repository=NAME, save_every_sec=0.1, diagnostics=False)
    assert hub.hanging.wait(120)
    if hangs == "/commit/":
        run.wait_for("Saving /", run.log.count("Saving /") + 3)
    run.process.send_signal(signal.SIGTERM)
    assert run.wait(60) == 128 + signal.SIGTERM
    assert "The run is stopping. The checkpoints stay in" in run.log
    assert "No answer in" not in run.log
