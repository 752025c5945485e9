"""When the findings on a policy's behaviour speak, in the report and in the log."""

import json
import shutil

import numpy as np
import pytest
import torch

from sf_brax.algorithms.summaries import saturation
from sf_brax.runs import settings_file
from sf_brax.settings.resolve import resolve
from sf_brax.tasks import gauges
from sf_brax.tools.listeners.findings import Findings
from tests.inspection.made_runs import make_run, write_curves
from tests.inspection.test_report import problems, said
from tests.runs.conftest import DATA

FRAMES = np.arange(1, 101) * 100_000
FLAT, RISING = np.ones(100), np.linspace(0, 1, 100)
WALKER = {"env": "velocity:pup.urdf", "episode_length": 1000, "anneal_half_life": 3_000_000}
WALKER |= {"train_for_env_steps": 15_000_000}
HEALTHY = {"episodes/length": 950 * FLAT, "episodes/falls": 0.1 * FLAT}
HEALTHY |= {gauges.SPEED_ERROR: 0.1 * FLAT, gauges.SPEED_FOLLOWED: 0.9 * FLAT}
FALLING = {"episodes/length": 60 * FLAT, "episodes/falls": FLAT}


@pytest.fixture
def run(tmp_path):
    def make(curves, points=100, **settings):
        folder = make_run(tmp_path / f"run{len([*tmp_path.iterdir()])}", {}, **WALKER | settings)
        write_curves(folder / ".summary" / "0", curves, FRAMES[:points])
        return folder

    return make


def test_a_fault_counts_once_it_has_had_time_and_has_stalled(run, report, inspect):
    stuck, mending = ({**HEALTHY, gauges.SPEED_FOLLOWED: x} for x in (0.1 * FLAT, 0.3 * RISING))
    assert problems(report(run(stuck))) == {"tracking_stalled"}
    for early in (run(stuck, points=50), run(mending), run(stuck, 5, train_for_env_steps=4e5)):
        assert "does not follow its command" in said(report(early), "too_early")
        assert not problems(report(early)) and "Nothing looks" not in inspect("--run", early)
    finished = report(run(mending, train_for_env_steps=9.99e6))
    assert said(finished, "tracking_stalled").endswith("train for longer.")
    assert "Nothing looks wrong" in inspect("--run", run(HEALTHY))


def test_a_robot_that_does_not_turn_is_named_unless_it_only_falls(run, report):
    curves = HEALTHY | {gauges.TURN_FOLLOWED: 0 * FLAT, gauges.FEET_UP: 0.4 * FLAT}
    assert "yaw rate" in said(report(run(curves)), "tracking_stalled")
    assert problems(report(run(curves | FALLING))) == {"short_episodes"}


def test_episodes_that_are_meant_to_be_short_are_not_blamed(run, report):
    assert not problems(report(run(HEALTHY | FALLING | {"episodes/falls": 0.1 * FLAT})))
    assert not problems(report(run(HEALTHY | FALLING, episode_length=100)))
    for env in ("maze.py:Maze", "gymnasium:Acrobot-v1"):
        assert not problems(report(run(FALLING, env=env)))
    assert problems(report(run(FALLING, env="hopper"))) == {"short_episodes"}


def test_an_older_walker_is_not_called_healthy(run, report, inspect):
    assert problems(report(run({"len/len": 60 * FLAT}))) == {"short_episodes"}
    text = inspect("--run", run({"len/len": 990 * FLAT}))
    assert "no record of its tracking error" in text and "Nothing looks" not in text


def test_the_goals_of_a_stored_task_are_judged(run, report):
    def judged(success, error):
        folder = run({"measures/success": success * FLAT, "measures/distance": error * FLAT})
        shutil.copy(DATA / "settings_in_force_1" / settings_file.NAME, folder)
        return said(report(folder), "task_not_done"), folder

    assert not judged(0.9, 0.01)[0]
    text, folder = judged(0.2, 0.3)
    assert "success is 20%, and should be at least 50%" in text
    assert "distance is 0.3 m, and should be at most 0.1 m" in text
    for damaged in ({"version": 2}, {"version": 1, "settings": {}, "measures": [{"name": 1}]}):
        (folder / settings_file.NAME).write_text(json.dumps(damaged))
        assert settings_file.NAME in said(report(folder), "damaged_file")


def test_the_log_names_a_fault_once_and_not_at_first(tmp_path, caplog):
    listener = Findings(resolve({"env": "hopper", "anneal_half_life": 3_000_000}), tmp_path)
    listener.begin()
    for frames in FRAMES.tolist():
        listener.scalars(0, frames, {tag: values[0] for tag, values in FALLING.items()})
    (warning,) = caplog.messages
    assert warning.startswith("At frame 6,000,000: Episodes stay very short: they last 60 of 1000")


def test_bang_bang_control_is_not_held_at_a_bound():
    def shares(actions, **flags):
        config = resolve({"env": "ant", "preset": "reference", **flags})
        return [x.item() for x in saturation(torch.tensor(actions), config).values()]

    swinging, held = [0.99, -0.99, 0.99, -0.99], [-0.99, -0.99, -0.99, 0.0]
    assert shares([swinging, [0.0] * 4], continuous_tanh_scale=1.0) == [0.5, 1, 0.5]
    assert shares([swinging, held], continuous_tanh_scale=1.0) == [0.875, 1, 0.75]
    assert shares([held], algo="SAC") == [0.75] * 3
    assert (
        shares([held], clamp_actions=True) == shares([held], continuous_tanh_scale=2.0) == [0] * 3
    )


def test_the_gauges_give_the_slope_of_a_noisy_velocity_against_its_command():
    rng = np.random.default_rng(0)
    commands = rng.uniform(-1, 1, (3, 40_000)) * (rng.random(40_000) > 0.2)
    velocities = [[0.7], [0.7], [0.3]] * commands + rng.normal(0, 0.3, commands.shape)
    feet_up = np.where(commands.any(0), 0.5, 0.1)
    readings = gauges.readings(commands, velocities, feet_up)
    figures = gauges.summaries({name: x.mean() for name, x in readings.items()})
    errors = np.hypot(*(velocities - commands)[:2]).mean(), abs(velocities - commands)[2].mean()
    assert [figures[tag] for tag in gauges.TAGS] == pytest.approx(
        [*errors, 0.7, 0.3, 0.1], abs=0.01
    )
    still = gauges.readings(0 * commands, velocities)
    assert gauges.summaries({k: x.mean() for k, x in still.items()}).keys() == gauges.UNITS.keys()
