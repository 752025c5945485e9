"""A name from another trainer is answered with ours."""

import json

import pytest

from sf_brax import train as train_command
from sf_brax.envs.sources import configs
from sf_brax.envs.sources.tasks.building import record_of
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError
from sf_brax.robots.inference import load_robot
from sf_brax.robots.settings import RobotSettings, robot_settings
from sf_brax.tasks import velocity
from sf_brax.tasks.usual import defaults_for
from tests.robots.models import PUP


def test_a_flag(capsys):
    for theirs, ours in (("num-envs", "env_agents"), ("max_iterations", "train_for_env_steps")):
        assert train_command.main(["--env=ant", f"--{theirs}=100"]) == 2
        assert f"Did you mean --{ours}?" in capsys.readouterr().err


def test_a_tasks_setting():
    defaults = defaults_for(velocity(PUP), load_robot(str(PUP), RobotSettings(), True))
    for theirs, ours in (
        ("control.decimation", "control.substeps"),
        ("rewards.scales.ang_vel_xy", "rewards.wobble"),
    ):
        with pytest.raises(UsageError, match=f"Did you mean {ours}"):
            configs.checked("pup", {theirs: 1}, defaults)
    with pytest.raises(UsageError, match=r"Did you mean robot\.kp"):
        robot_settings({"robot.stiffness": 20})


@pytest.mark.parametrize(
    ("kwargs", "ours"),
    [
        ({"control": {"stiffness": {"knee": 20}}}, "robot.kp"),
        ({"control.damping": 0.5}, "robot.kd"),
        ({"control.action_scale": 0.25}, "robot.action_scale"),
        ({"env.episode_length_s": 20}, "the flag --episode_length"),
    ],
)
def test_a_setting_that_is_the_robots_here_or_a_flag(kwargs, ours):
    with pytest.raises(UsageError, match=f"Did you mean {ours}[?]"):
        record_of(velocity(PUP), EnvSpec(f"velocity:{PUP}", "own", 1, json.dumps(kwargs)))
