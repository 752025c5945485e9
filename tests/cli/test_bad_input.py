"""Bad input gets one message, exit code 2, and leaves the disk as it was."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
import torch

from sf_brax import enjoy, train
from sf_brax.config.flags import parse_flags
from sf_brax.config.settings import GROUPS, OPTIONS
from sf_brax.hardware import cuda
from sf_brax.runs import config_file
from sf_brax.settings.resolve import resolve

STORED = Path(__file__).parent.parent / "data" / "format_1"


@pytest.fixture
def refused(tmp_path, capfd):
    """Runs a command beside a stored experiment named `old`, and returns its error."""
    shutil.copytree(STORED, tmp_path / "old")

    def disk():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def run(flags, main=train.main):
        before = disk()
        brief = "--train_for_seconds=1"  # in case it is not refused
        assert main([f"--train_dir={tmp_path}", "--device=cpu", brief, *shlex.split(flags)]) == 2
        assert disk() == before
        output = "".join(capfd.readouterr())
        assert "Traceback" not in output
        (error,) = (line for line in output.splitlines() if "] Error: " in line)
        return error

    return run


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--env is needed"),
        ("walker2d", "Unexpected argument 'walker2d'"),
        ("--env", "expected one argument"),
        ("--env Walker2D", "Did you mean walker2d?"),
        ("--env ant --learning_rat 1", "Did you mean --learning_rate?"),
        ("--env ant --gamma 1.5", "--gamma must be at most 1, not 1.5"),
        ("--env ant --gamma nan", "must be a finite number"),
        ("--env ant --env_agents 0", "must be at least 1"),
        ("--env ant --env_agents 1e999999", "must be at most"),
        ("--env ant --rollout 2.5", "must be a whole number"),
        ("--env ant --async_rl maybe", "must be True or False"),
        ("--env ant --nonlinearity rellu", "Did you mean relu?"),
        ("--env ant --encoder_mlp_layers 64 x", "not 'x'"),
        ("--env ant --env_kwargs {a:1}", "must be a JSON object"),
        ("""--env ant --env_kwargs '{"ctrl_cost": 1}'""", "Did you mean ctrl_cost_weight?"),
        ("--env swimmer --pipeline spring", "It runs on generalized"),
        (
            "--env walker2d --batch_size 1001 --num_batches_per_epoch 3",
            "multiple of --rollout (64)",
        ),
        ("--env walker2d --batch_size 1024 --num_batches_per_epoch 3 --async_rl 0", "(16,384)"),
        ("--env ant --num_batches_per_epoch 3", "do not split into 3"),
        ("--env ant --max_policy_lag 3", "would discard them"),
        ("--env ant --serial_mode --separate_inference", "excludes --serial_mode"),
        ("--env ant --env_agents 1e7 --rollout 4096", "GB of memory"),
        ("--env ant --optimizer lamb", "--optimizer=lamb is not supported"),
        ("--env ant --use_rnn --rollout 12 --recurrence 8", "--recurrence=4 does"),
        ("--env ant --max_stddev 0.1", "--initial_stddev (0.4) may not exceed"),
        ("--env ant --use_rnn --recurrence 0", "--recurrence must be at least 1"),
        ("--env ant --custom_encoder net.py", "file.py:Name"),
        ("--env ant --with_pbt", "--with_pbt needs --num_policies of at least 2"),
        ("--env ant --num_policies=2 --num_workers=3", "must be a multiple of --num_policies"),
        ("--env ant --env_frameskip 4", "Use --action_repeat"),
        ("--env ant --experiment ..", "must be a folder's name"),
        ("--env ant --experiment '' --restart_behavior overwrite", "must be a folder's name"),
        ("--env ant --experiment old/config.json", "Cannot write to"),
        ("--env ant --train_dir /proc/none", "Cannot write to"),
        (
            "--env ant --experiment old/checkpoint_p0 --restart_behavior overwrite",
            "not an experiment",
        ),
        ("--env ant --experiment old --restart_behavior overwrite --gamma 2", "at most 1"),
        ("--env ant --experiment old", "trained with --env=walker2d"),
        ("--experiment old --pipeline spring", "trained with --pipeline=positional"),
        ("--experiment old --train_for_env_steps 1e9 --encoder_mlp_layers 9", "of another shape"),
        ("--experiment old --init_from other", "already has checkpoints"),
        ("--experiment none", "--env is needed"),
        ("--env ant --init_from none", "there is no checkpoint in"),
        ("--env ant --init_from old", "is [6] there, and would be [8] here"),
    ],
)
def test_train(refused, flags, message):
    assert message in refused(flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--experiment olt", "Did you mean --experiment=old?"),
        ("--experiment old --env ant", "trained on walker2d"),
        ("--experiment old --load_checkpoint_kind best", "no best checkpoint"),
        ("--experiment old --max_num_frames 1 --no_render", "No episode ended"),
    ],
)
def test_enjoy(refused, flags, message):
    assert message in refused(flags, enjoy.main)


class OldDriver:
    """Answers as the documentation of cuDriverGetVersion says that a CUDA 11.4 driver does."""

    def cuDriverGetVersion(self, version):
        version._obj.value = 11040
        return 0


def no_driver(name):
    raise OSError(name)


@pytest.mark.parametrize(
    ("library", "message"),
    [
        (no_driver, "no NVIDIA driver is installed"),
        (lambda name: OldDriver(), "supports CUDA 11.4"),
    ],
)
def test_a_gpu_that_cannot_be_used(refused, monkeypatch, library, message):
    monkeypatch.setattr(cuda.ctypes, "CDLL", library)
    error = refused("--env ant --device gpu")
    assert message in error
    assert "--device=cpu" in error


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:-20], "not valid JSON"),
        (lambda text: text.replace('_version": 1', '_version": "1"'), "must be a number"),
        (lambda text: json.dumps(json.loads(text) | {"gamma": float("nan")}), "a finite number"),
        (lambda text: "[]", "not a JSON object"),
        (
            lambda text: text.replace('"sf_brax_version": 1', '"sf_brax_version": 9'),
            "newer sf_brax",
        ),
        (lambda text: text.replace('"gamma"', '"gamma": 0.5, "gamma"'), "two different values"),
        (lambda text: json.dumps(json.loads(text) | {"gamma": "high"}), "--gamma must be"),
        (lambda text: text.replace('"gamma"', '"gama"'), "Did you mean gamma?"),
        (lambda text: text.replace('"adam",', '"lamb",'), "not supported"),
    ],
)
def test_a_config_that_was_edited_badly(refused, tmp_path, edit, message):
    path = tmp_path / "old/config.json"
    path.write_text(edit(path.read_text()))
    assert message in refused("--experiment old")


def test_a_checkpoint_from_the_future_or_with_nans(refused, tmp_path):
    (path,) = (tmp_path / "old/checkpoint_p0").iterdir()
    state = torch.load(path, weights_only=True)
    torch.save(state | {"sf_brax": {"version": 99}}, path)
    assert "Upgrade sf_brax" in refused("--experiment old")
    torch.save(state | {"curr_lr": float("nan")}, path)
    assert "holds NaNs" in refused("--experiment old --train_for_env_steps 1e9")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_reads_as_editors_save_it(tmp_path, encoding):
    text = (STORED / "config.json").read_text().replace("\n", "\r\n")
    (tmp_path / "config.json").write_bytes(text.encode(encoding))
    assert config_file.read(tmp_path) == config_file.read(STORED)


def parsed(flags):
    return parse_flags(shlex.split(flags), "train", "", [*GROUPS.values()])


def test_values_read_as_people_type_them(caplog):
    assert parsed("--train_for_env_steps 1e8") == parsed("--train_for_env_steps=100_000_000")
    assert parsed("--encoder_mlp_layers 8 4") == parsed("--encoder_mlp_layers '[8, 4]'")
    assert parsed("--serial_mode") == parsed("--serial_mode TRUE") == {"serial_mode": True}
    assert parsed("--env_frameskip 1.0 --batched_sampling True") == {}
    assert "--batched_sampling has no effect" in caplog.text


@pytest.mark.parametrize(
    ("flags", "shape"),
    [
        ("", (2048, 32, 5, 2, 32768)),
        ("--env_agents 1000", (1000, 32, 5, 2, 16000)),
        ("--batch_size 4096", (2048, 32, 5, 16, 4096)),
        ("--batch_size 4096 --num_batches_per_epoch 2", (2048, 32, 5, 2, 4096)),
    ],
)
def test_the_reference_batch_and_how_it_follows_the_agents(flags, shape):
    config = resolve(parsed(f"--env walker2d --preset reference {flags}"))
    batch = config.batch
    sizes = batch.rollout, batch.num_epochs, batch.num_batches_per_epoch, batch.batch_size
    assert (config.env.env_agents, *sizes) == shape
    assert config.model.encoder_mlp_layers == (256, 128, 64)
    assert config.placement == resolve({"env": "walker2d"}).placement


def test_help_lists_every_flag_in_groups(capsys):
    with pytest.raises(SystemExit):
        train.main(["--help"])
    text = capsys.readouterr().out
    assert all(f"--{name} " in text for name in OPTIONS)
    assert all(f"\n{group.__doc__}:\n" in text for group in GROUPS.values())
    assert json.loads((STORED / "config.json").read_text())["cli_args"].keys() <= OPTIONS.keys()
