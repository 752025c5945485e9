"""Tasks other than walking, as a user would write them: with objects, and with terms of state."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
import torch

from sf_brax.envs.arguments import Constants
from sf_brax.envs.registry import source_of
from sf_brax.envs.sources.tasks.building import env_of
from sf_brax.envs.spec import EnvSpec
from sf_brax.envs.stored_state import rows_in_stored
from sf_brax.errors import UsageError
from sf_brax.tasks import (
    Action,
    Curriculum,
    Event,
    Observation,
    OnReset,
    Prop,
    Reward,
    Task,
    velocity,
)
from sf_brax.tasks.randomisation import EXACT_HARDWARE
from sf_brax.tasks.terrain_terms import TerrainLevels
from tests.robots.models import EXAMPLES, PUP
from tests.tasks.conftest import ENV
from tests.tasks.test_velocity import Agents

PUSH, SPEC = f"{EXAMPLES}/push.py:push", EnvSpec(ENV, "own")


def on_its_back(m, key):
    return m.data.replace(qpos=m.data.qpos.at[2:7].set(jnp.array([0.1, 0, 1, 0, 0])))


class Lift(Curriculum):
    """A helping force, which halves after each episode."""

    first = 8.0

    def after_episode(self, m, state, is_terminated, key):
        return m.lasting(self) / 2


class Help(Event):
    """It counts its steps, and pulls the base up."""

    def settings(self, robot):
        return {"help.factor": 1.0}

    def reset(self, m, keys):
        return m.data, jnp.float32(0)

    def step(self, m, state, keys):
        force = m.settings["help.factor"] * m.lasting(Lift)
        return m.data.replace(
            xfrc_applied=jnp.zeros_like(m.data.xfrc_applied).at[1, 2].set(force)
        ), state + 1


class Together(Action):
    """One number moves every joint."""

    def size(self, robot):
        return 1

    def controls(self, m, state):
        return lambda seconds: m.robot.column("pose") + m.action


get_up = Task(
    PUP,
    walks=True,
    action=Together(),
    events={"fallen": OnReset(on_its_back), "help": Help(), "push": None, "randomisation": None},
    curricula={"lift": Lift()},
    observations={
        "gravity": Observation(lambda m: m.gravity),
        "help": Observation(lambda m: jnp.array([m.state(Help), m.lasting(Lift)])),
    },
    rewards={"upright": Reward(lambda m: -m.gravity[2], 1.0)},
    settings={"control.iterations": 10},
)


def test_getting_up_is_a_start_an_event_a_curriculum_and_an_action():
    agents = Agents(f"{__name__}:get_up", episode_length=4, help={"factor": 2.0})
    assert "random.push" not in agents.envs.parameters and not agents.shape.command_seconds
    assert (agents.entry("state/gravity") == [0, 0, 1]).all()
    robot = env_of(get_up, SPEC, Constants()).scene.robot
    model = robot.simple_spec(None, 0.005).compile()
    for number in range(1, 12):
        data, force = mujoco.MjData(model), 2 * agents.entry("state/help")[0, 1]
        (data.qpos, *_), (data.qvel, *_) = agents.joints()
        data.ctrl, data.xfrc_applied[1, 2] = robot.column("pose") + 0.1, force
        mujoco.mj_step(model, data, 4)
        agents.step(np.full((16, 1), 0.1))
        assert (agents.entry("state/help") == [number % 4, 8 / 2 ** (number // 4)]).all()
        if number % 4:
            np.testing.assert_allclose(agents.joints()[0][0], data.qpos, atol=1e-4)


def test_an_arm_pushes_a_cube_as_in_mujoco():
    quiet = {"mass": [1, 1], "gains": [1, 1], "delay": [0, 0]}
    agents = Agents(PUSH, **EXACT_HARDWARE, random=quiet, control={"iterations": 10})
    spec = EnvSpec(PUSH, "own")
    env = source_of(spec.name).task_env(spec, Constants())
    model = env.mj_model  # with the shapes of the file
    start, misses = agents.joints()[0][:, 3:6].copy(), []
    assert np.ptp(start[:, :2], axis=0).min() > 0.04 and (start[:, 2] == np.float32(0.03)).all()
    agents.state[agents.qpos[:5]] = torch.tensor([[-0.4], [0.98], [0.41], [0.3], [0]])
    for turn in np.linspace(-0.4, 0.4, 40):
        data = mujoco.MjData(model)
        (data.qpos, *_), (data.qvel, *_) = agents.joints()
        data.ctrl = turn, 0.93, 0.41
        mujoco.mj_step(model, data, 4)
        agents.step(np.tile((data.ctrl - env.scene.robot.column("pose")) / 1.5, (16, 1)))
        misses.append(abs(agents.joints()[0][0] - data.qpos)[:6].max())
    assert agents.joints()[0][0, 4] > 0.03 and np.quantile(misses, 0.9) < 1e-3
    assert not agents.metrics["success"].any()


@pytest.mark.parametrize("rewards", [{}, {"speed": None}])
def test_terrain_levels_follow_the_speed_whatever_the_rewards(rewards):
    task = velocity(PUP, terrain={"kind": "slopes", "levels": 2}).plus(rewards=rewards)
    env = env_of(task, SPEC, Constants())
    level, state = env.terms["curricula.level"], {"earned": 0.0, "steps": 0.0}

    def score(command):
        first = env.reset(jax.random.PRNGKey(0), {"level": 0})
        m = env._moment(first.data, first.info | {"command": command}, jnp.zeros(12), None)
        return level.after_episode(m, level.step(m, state, None), False, first.info["key"])

    assert isinstance(level, TerrainLevels)
    assert jax.jit(jax.vmap(score))(jnp.array([[0.0, 0, 0], [0.8, 0, 0]])).tolist() == [1, 0]


def test_a_task_needs_no_stand_ins(monkeypatch, first_steps):
    from mujoco import mjx

    from sf_brax.envs import own_presets, symbols
    from sf_brax.envs.agent import Agent
    from sf_brax.physics.seam import Physics
    from sf_brax.robots import inference

    record = own_presets.read(own_presets.preset_spec(ENV, "{}", "")).task
    for owner, name in [
        (Physics, "standing_in"),
        (symbols, "Symbol"),
        (inference, "read_original"),
    ]:
        monkeypatch.setattr(owner, name, None)
    monkeypatch.setattr(mjx, "step", None)
    names = [each.name for each in Agent(dataclasses.replace(SPEC, task=record)).shape.parameters]
    assert {"rewards.slip", "random.friction", "gait.frequency"} <= set(names)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"events": {"a": len}}, "events['a'] must be a Event"),
        ({"objects": {"trunk": Prop("box", [1, 1, 1], [0, 0, 0])}}, "a part named 'trunk'"),
        ({"objects": {"a": Prop("cone", [1], [0, 0, 0])}}, "The object 'a' needs"),
        ({"events": {"help": Help()}}, "The term 'events.help' failed"),
        ({"events": {"a": OnReset(lambda m, key: m.placed("b", 0))}}, "no free object 'b'"),
    ],
)
def test_what_is_wrong_is_named(changes, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        env = env_of(dataclasses.replace(velocity(PUP), **changes), SPEC, Constants())
        first = jax.eval_shape(env.reset, np.zeros(2, np.uint32))
        jax.eval_shape(env.step, first, np.zeros(12, np.float32))


def test_agents_that_were_stored_under_earlier_names_go_on(first_steps):
    path = next((EXAMPLES.parent / "tests/data/task_1").glob("checkpoint_p0/*.pth"))
    fields = torch.load(path, weights_only=True)["sf_brax"]["samplers"][0]["fields"]
    wanted = Agents().shape.state_fields
    rows = dict(zip(wanted, rows_in_stored(wanted, fields), strict=True))
    assert fields[rows["env.info['events.clock']"]] == "env.info['phase']"
    later = "'motors'", "niter", "'sensors'", "'errors'", "was_moving"
    later += tuple(f"feet_before'][{k}]" for k in (2, 5, 8, 11))  # the feet's heights
    assert all(any(x in name for x in later) for name, row in rows.items() if row < 0)
