"""The task `lift:`, as its kernel runs it, and its policy in C MuJoCo."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from sf_brax import evaluate, tasks
from sf_brax.envs import own_presets
from sf_brax.errors import UsageError
from sf_brax.kernel.sources import digests
from sf_brax.robots import stored
from sf_brax.settings.resolve import resolve
from sf_brax.tasks import records
from sf_brax.tasks.kinds import KINDS
from tests.tasks.conftest import LIFT
from tests.tasks.test_velocity import Agents

CUBE = slice(7, 10)  # its position in `qpos`, after the arm's five joints and two fingers
OPEN = np.tile([0, 0, 0, 0, 1.0], (16, 1))
UNHELPED = {"random.start_at_object": 0.0, "episode_length": 1000}


def brought(**settings):
    return own_presets.cached_or_read(own_presets.preset_spec(LIFT, json.dumps(settings), ""))


def test_a_cached_scene_hides_no_change_to_the_cube():
    for settings, size in [({}, 0.035), ({"lift.size": 0.03}, 0.03), ({}, 0.035)]:
        record = brought(**settings).task
        cube = stored.assets_of(record.scene)["objects"]["cube"]
        assert record.inferred["lift.size"] == size == 2 * cube.link.shapes[0].size[0]
    assert "balls" not in record.report and "a box around each finger" in record.report
    with pytest.raises(UsageError, match=r"keeps its scene, and lift\.size would make another"):
        records.scene_changes(record, {"lift.size": 0.03})


def test_a_gpu_has_many_agents_and_short_rollouts():
    cpu, gpu = (resolve({"env": LIFT, "device": x}, None, lambda _: brought()) for x in ("cpu", "gpu"))
    assert (cpu.env.env_agents, cpu.batch.rollout) == (512, 16)
    assert (gpu.env.env_agents, gpu.batch.rollout) == (4096, 8)


def test_the_cache_follows_the_code_of_every_kind_of_task():
    followed = {Path(name).stem for name in digests([Path(tasks.__file__)])}
    assert {kind.module for kind in KINDS.values()} <= followed and KINDS.keys() <= {*tasks.__all__}


def drawn(agents, name):
    (row,) = (k for k, x in enumerate(agents.shape.state_fields) if f"events.cube']['{name}" in x)
    return agents.state[row].numpy()


@pytest.mark.slow
def test_each_episode_draws_its_cube_which_rests_on_the_table():
    agents = Agents(LIFT, **UNHELPED)
    for name, low, high in [("size", 0.85, 1.15), ("mass", 0.5, 2), ("friction", 0.6, 1.2)]:
        values = drawn(agents, name)
        assert low <= values.min() < (low + high) / 2 < values.max() <= high
    for _ in range(10):
        agents.step(OPEN)
    places = agents.joints()[0][:, CUBE]
    np.testing.assert_allclose(places[:, 2], 0.035 / 2 * drawn(agents, "size"), atol=1e-4)
    assert (np.ptp(places[:, :2], axis=0) > 0.1).all() and not agents.metrics["success"].any()


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "least", "most"), [(0.0, 0, 1e-6), (0.003, 0.002, 0.003)])
def test_the_actor_sees_the_cube_late_and_with_noise(noise, least, most):
    tracker = {"random.tracker_delay": [0.1, 0.1], "random.tracker_offset": 0.0}
    agents, places = Agents(LIFT, **UNHELPED, **tracker, noise={"tracker_position": noise}), []
    goals = agents.entry("privileged_state/true_goal") + agents.joints()[0][:, CUBE]
    agents.state[agents.qpos[9]] = 2.0  # it falls from there
    for _ in range(5):
        agents.step(OPEN)
        places.append(agents.joints()[0][:, CUBE].copy())
    assert least <= abs(goals - agents.entry("state/goal") - places[-3]).max() <= most
    assert (places[-3] - places[-1])[:, 2].min() > 0.1


def lifted(agents):
    """Pick the cube up by a script. Return its place in the hand, after 6 s and after 16."""
    grips = []
    for step in range(320):
        cube, goal = (agents.entry(f"privileged_state/true_{x}") for x in ("object", "goal"))
        wanted = cube[:, :3] + [0, 0, 0.06 * (step < 35)] if step < 75 else goal
        turn = np.arctan2(cube[:, 4], cube[:, 3]) / 4 * (step < 60)
        agents.step(np.c_[15 * wanted, -2 * turn, np.full(16, 1 if step < 60 else -1)])
        grips.append(cube[:, :3])
    return grips[120], grips[-1]


@pytest.mark.slow
def test_a_grasp_holds_without_creeping():
    first, last = lifted(agents := Agents(LIFT, **UNHELPED))
    assert agents.metrics["success"].all() and agents.metrics["held"].all()
    assert abs(last - first).max() < 0.001


@pytest.mark.slow
@pytest.mark.parametrize("flaw", [{"object_mass": [50, 50]}, {"object_friction": [0.05, 0.05]}])
def test_a_cube_that_is_too_heavy_or_too_slippery_stays_down(flaw):
    # The fingers' friction is then less than the cube's weight.
    lifted(agents := Agents(LIFT, **UNHELPED, random={"object_mass": [2, 2]} | flaw))
    assert not agents.metrics["success"].any()


@pytest.mark.slow
def test_the_example_arm_learns_to_lift(trained_picker, call, tmp_path):
    shutil.copytree(trained_picker, tmp_path / "picker")
    text = call(evaluate, "--experiment picker --json --physics mujoco --max_num_episodes 64")
    assert json.JSONDecoder().raw_decode(text)[0]["success"] >= 0.9
