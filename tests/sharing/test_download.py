"""`--load_from_hub`: what comes back, and what a repository cannot make it do."""

import io
import json
import os
import shutil

import pytest
import torch

from sf_brax import UsageError, enjoy
from sf_brax.config.settings import OPTIONS
from sf_brax.tools.hub.download import fetch
from sf_brax.tools.hub.safe_config import safe_config
from tests.sharing.conftest import STORED
from tests.sharing.hub_server import WRITER, Stored

pytest.importorskip("huggingface_hub")

CHECKPOINT = "checkpoint_p0/checkpoint_000000014_112.pth"
CONFIG = json.loads((STORED / "config.json").read_text())
PLAY = "--no_render --max_num_episodes 1"


def checkpoint(**changes):
    torch.save(torch.load(STORED / CHECKPOINT, weights_only=True) | changes, file := io.BytesIO())
    return file.getvalue()


@pytest.fixture
def published(hub):
    """The files of a private repository, someone/walker, that holds the stored run."""
    files = {name: (STORED / name).read_bytes() for name in ("config.json", CHECKPOINT)}
    hub.repositories["someone/walker"] = Stored(True, files)
    return files


@pytest.fixture
def load(tmp_path):
    typed = {"load_from_hub": "someone/walker", "train_dir": str(tmp_path), "env": "walker2d"}
    return lambda **more: fetch(typed | more)


@pytest.mark.parametrize(
    "flags", ["someone/walker/sweep/00_a", "someone/walker --hf_folder sweep/00_a"]
)
def test_a_run_of_a_sweep_is_played_from_its_folder(call, tmp_path, published, flags):
    published.update({f"sweep/00_a/{name}": published.pop(name) for name in list(published)})
    if " " in flags:
        assert "'someone/walker/sweep/00_a'" in call(enjoy, "--load_from_hub someone/walker", 2)
    assert "Avg episode reward" in call(enjoy, f"--load_from_hub {flags} {PLAY}")
    assert (tmp_path / "00_a" / CHECKPOINT).read_bytes() == (STORED / CHECKPOINT).read_bytes()


def test_no_text_from_a_config_survives_but_the_envs_name():
    texts = {k for k, o in OPTIONS.items() if o.scalar_type is str and not (o.choices or o.is_name)}
    planted = dict.fromkeys(
        {*texts, "command_line", "import_path"} - {"env", "env_kwargs"}, "planted"
    )
    planted |= {"with_wandb": True, "restart_behavior": "overwrite", "keep_checkpoints": 1}
    kept = safe_config(json.dumps(CONFIG | planted | {"cli_args": planted}).encode("utf-16"), {})
    assert not planted.keys() & {*kept, *kept["cli_args"]}
    assert kept["encoder_mlp_layers"] == CONFIG["encoder_mlp_layers"]
    for bad in ({"env": "package.module:Env"}, {"env_kwargs": {"path": "robot.xml"}}):
        with pytest.raises(UsageError):
            safe_config(json.dumps(CONFIG | bad).encode(), {})


def test_only_a_runs_own_files_are_written(load, published, tmp_path, disk):
    elsewhere = {"train_dir": str(tmp_path / "other"), "hf_repository": "someone/else"}
    published["cfg.json"] = json.dumps(
        json.loads(published.pop("config.json")) | elsewhere
    ).encode()
    for name in ("../a.pth", f"{tmp_path}/a.pth", "checkpoint_p0/../../checkpoint_1_9.pth", "a.py"):
        published[name] = published[CHECKPOINT]
    load()
    run = tmp_path / "walker2d"
    assert disk().keys() == {
        run / n for n in ("", ".lock", "config.json", "checkpoint_p0", CHECKPOINT)
    }
    assert not elsewhere.keys() & json.loads((run / "config.json").read_text()).keys()


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("fault", ["code", "cut", "config", "huge", "genes", "env", "token"])
def test_a_bad_download_is_refused_and_leaves_nothing(
    load, published, tmp_path, disk, monkeypatch, fault
):
    name, data, message = {
        "code": (
            CHECKPOINT,
            checkpoint(curr_lr=MakesAFolder(tmp_path / "ran")),
            "neither a tensor",
        ),
        "cut": (CHECKPOINT, published[CHECKPOINT][:-99], "cut short"),
        "config": ("config.json", json.dumps(CONFIG | {"gamma": 7}).encode(), "--gamma must be"),
        "huge": ("config.json", b" " * 2_000_000, "too large"),
        "genes": ("policy_01_cfg.json", b'{"train_dir": "up"}', "unknown key 'train_dir'"),
        "env": ("config.json", json.dumps(CONFIG | {"env": "ant"}).encode(), "with --env=ant"),
        "token": ("README.md", b"", "private. If so, set HF_TOKEN"),
    }[fault]
    published[name] = data
    if fault == "token":
        monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(UsageError, match=message):
        load()
    assert not disk()


def test_a_function_of_torch_in_a_checkpoint_is_not_loaded(call, published):
    published[CHECKPOINT] = checkpoint(curr_lr=torch.nn.functional.relu)
    assert "more than tensors and numbers" in call(enjoy, "--load_from_hub someone/walker", 2)


def test_local_work_is_never_replaced(load, published, run, disk):
    newer = "checkpoint_p0/checkpoint_000000028_224.pth"
    (run / newer).write_bytes(checkpoint(env_steps=224))
    before = disk()
    load()
    assert disk() == before

    newest = "checkpoint_p0/checkpoint_000000042_336.pth"
    published[newest] = checkpoint(env_steps=336)
    published["config.json"] = json.dumps(CONFIG | {"seed": 987}).encode()
    with pytest.raises(UsageError, match="another run"):
        load()
    assert disk() == before

    published["config.json"] = json.dumps(CONFIG | {"gamma": 0.5}).encode()
    published["policy_01_cfg.json"] = b'{"learning_rate": 0.001}'
    load()
    assert (run / "policy_01_cfg.json").read_bytes() == published["policy_01_cfg.json"]
    assert disk().items() >= before.items() and (run / newest).read_bytes() == published[newest]


@pytest.mark.parametrize("theirs", ["a1", None])
def test_a_download_keeps_its_id_and_never_joins_a_run_that_was_restarted(
    load, published, tmp_path, disk, theirs
):
    published["config.json"] = json.dumps(CONFIG | {"run_id": theirs}).encode()
    load()
    config = tmp_path / "walker2d/config.json"
    assert json.loads(config.read_text())["run_id"] == theirs

    config.write_text(json.dumps(CONFIG | {"run_id": "b2"}))
    published["checkpoint_p0/checkpoint_000000042_336.pth"] = checkpoint(env_steps=336)
    before = disk()
    with pytest.raises(UsageError, match=r"another run.*--run_id is b2"):
        load()
    assert disk() == before


def test_a_stop_ends_a_download_that_hangs(published, hub, tmp_path, disk):
    hub.hangs = r"resolve/.*\.pth"
    typed = {"load_from_hub": "someone/walker", "train_dir": str(tmp_path), "env": "walker2d"}
    fetch(typed, hub.hanging.is_set)
    assert hub.hanging.is_set() and not disk()


def test_a_local_copy_serves_while_the_hub_is_out_of_reach(call, published, run, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    flags = f"--env walker2d --load_from_hub someone/walker {PLAY}"
    assert "Going on with the run in" in call(enjoy, flags)
    shutil.rmtree(run)
    assert "HF_HUB_OFFLINE is set" in call(enjoy, flags, 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"load_from_hub": "walker"}, "OWNER/NAME"),
        ({"load_from_hub": "https://hub.invalid/someone/walker"}, "OWNER/NAME"),
        ({"load_from_hub": "someone/walker/../up"}, "cannot be a folder"),
        ({"load_from_hub": WRITER}, "holds a token"),
        ({"restart_behavior": "overwrite"}, "excludes"),
    ],
)
def test_bad_input(load, hub, flags, message):
    with pytest.raises(UsageError, match=message) as caught:
        load(**flags)
    assert WRITER not in str(caught.value) and not hub.requests
