"""`--dry_run`, and the run's own record of where its settings came from."""

import json
import re
import shutil

import pytest

from sf_brax import train as train_command
from sf_brax.config.settings import OPTIONS
from sf_brax.config.told import TOLD
from sf_brax.runs import settings_file
from sf_brax.runs.lock import Lock
from sf_brax.settings.in_force import Setting, in_force
from sf_brax.settings.resolve import resolve
from sf_brax.tasks import kinds
from tests.robots.models import EXAMPLES
from tests.runs.conftest import DATA


@pytest.fixture
def dry_run(tmp_path, monkeypatch, capsys):
    """Returns each setting's value and origin, and the last line. The disk must stay as it is."""
    monkeypatch.setenv("SF_BRAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)

    def disk():
        return {x: (x.stat().st_mtime_ns, x.stat().st_size) for x in tmp_path.rglob("*")}

    def run(*argv, code=0):
        before = disk()
        status = train_command.main(["--dry-run", "--device=cpu", f"--train_dir={tmp_path}", *argv])
        printed = capsys.readouterr()
        assert (status, disk()) == (code, before), printed.err
        rows = re.findall(r"^  (\S+) +(.*?)  +(\S.*)$", printed.out, re.MULTILINE)
        text = printed.err if code else printed.out
        return {name: (value, origin) for name, value, origin in rows}, text.splitlines()[-1]

    return run


def test_a_tasks_settings_have_their_origins(dry_run):
    kwargs = {"rewards.gait": 3.5, "robot": {"kp": {"front_left_knee": 9}}}
    schedule = {"random.push": [[0, 0.0], [1000, 1.0]]}
    flags = f"--env_kwargs={json.dumps(kwargs)}", f"--env_schedule={json.dumps(schedule)}"
    rows, last = dry_run(f"--env={EXAMPLES / 'pup.toml'}", "--gamma=0.9", *flags)
    expected = {
        "gamma": ("0.9", "the command"),
        "rollout": ("24", "the preset 'task_tuned'"),
        "reward_clip": ("1000.0", "the defaults"),
        "rewards.speed": ("3.0", "the task's defaults"),
        "rewards.slip": ("-4.0", "the file pup.toml"),
        "rewards.gait": ("3.5", "--env_kwargs"),
        "commands.forward": ("[-0.5, 0.8]", "the file pup.toml"),
        "random.push": ("[[0, 0.0], [1000, 1.0]]", "--env_schedule"),
        "robot.kp.hind_left_roll": ("6.0", "the file pup.toml"),
        "robot.kp.hind_left_knee": ("8.0", "the file pup.toml"),
        "robot.kp.front_left_knee": ("9.0", "--env_kwargs"),
        "robot.torque_limit.*": ("6.0", "the robot's file, or inferred"),
    }
    assert {name: rows[name] for name in expected} == expected
    assert rows["robot.shapes"] == ("simple", "the task's defaults")
    assert not {"replay_size", "rnn_size", "terrain.height"} & rows.keys()
    assert "would start" in last


def test_a_task_that_does_not_walk_lists_neither_a_walkers_settings_nor_the_trainers(dry_run):
    rows, _ = dry_run(f"--env={EXAMPLES / 'pup_dance.toml'}")
    assert rows["motion.fps"] == ("50", "the file pup_dance.toml")
    assert rows["rewards.bodies"][1] == "the task's defaults"
    assert not [x for x in rows if x.startswith(("commands.", "gait.", "tracking.", *TOLD))]


def test_an_older_run_that_is_training_shows_what_its_checkpoint_records(dry_run, tmp_path):
    run = shutil.copytree(DATA / "task_1", tmp_path / "run")
    lock = Lock(run)
    rows, last = dry_run("--experiment=run", "--train_for_env_steps=1000")
    lock.close()
    assert rows["rewards.speed"] == ("3.0", "the checkpoint")
    assert rows["gamma"][1] == "the run's config.json"
    assert any(name.startswith("robot.kp.") for name in rows)
    assert "would resume" in last and "at frame 8," in last


def test_another_envs_arguments_are_listed_and_checked(dry_run):
    rows, _ = dry_run("--env=hopper", '--env_kwargs={"ctrl_cost_weight": 0.5}')
    assert rows["ctrl_cost_weight"] == ("0.5", "--env_kwargs")
    assert rows["healthy_reward"] == ("1.0", "the env's defaults")
    assert "--dry_run" in dry_run("--load_from_hub=someone/run", code=2)[1]


def test_a_resume_keeps_the_origin_of_what_it_inherits():
    earlier = settings_file.read(DATA / "settings_in_force_1").settings
    assert earlier["flags"]["seed"] == Setting(1, "the command")
    config = resolve({"env": "ant", "seed": 1, "rollout": 7})
    config.origins.update(dict.fromkeys(("seed", "rollout"), "the run's config.json"))
    flags = in_force(config, {}, earlier)["flags"]
    assert flags["seed"] == Setting(1, "the command", is_kept=True)
    assert flags["rollout"] == Setting(7, "the run's config.json")  # as after an edit


def test_the_help_does_not_pass_off_a_default_that_a_preset_replaces(capsys):
    with pytest.raises(SystemExit):
        train_command.main(["--help"])
    entries = re.split(r"\n  --(\w+) ", capsys.readouterr().out)[1:]
    helps = {k: " ".join(x.split()) for k, x in zip(entries[::2], entries[1::2], strict=True)}
    for typed in ({"env": "walker2d"}, {"env": "Go1JoystickFlatTerrain", "algo": "SAC"}):
        config = resolve(typed)
        for name, value in config.values().items():
            if "preset" in config.origins[name] and value != OPTIONS[name].default:
                assert "[by preset" in helps[name], name
    for task in (kinds.built(kind, "robot.urdf") for kind in kinds.KINDS):
        for name in (*task.preset, *task.gpu_preset):
            assert "[by preset" in helps[name], name
    assert helps["keep_checkpoints"].endswith("[2]")
