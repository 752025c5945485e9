"""Getting up after a fall: its starts, its helps, and what it calls success."""

import json

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from sf_brax import evaluate
from sf_brax.envs.arguments import Constants
from sf_brax.envs.sources.tasks.building import env_of, preset_of, record_of
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError
from sf_brax.robots import falling, stored
from sf_brax.tasks import fallen
from sf_brax.tasks.fallen import STARTS
from sf_brax.tasks.randomisation import Randomisation
from sf_brax.tasks.recovering import recover
from tests.robots.models import BIPED, PUP, loaded, made, names, written

ENV, AGENTS = f"recover:{PUP}", 64
CALM = Randomisation.calm | {"random.push": 0.0, "recover.practice": 0.0, "playing": 0.0}
CALM |= {"recover.assist": 0.6, "recover.seconds": 3.0, "recover.smoothing": 0.06}


class Pups:
    """These agents run the task in C MuJoCo."""

    def __init__(self):
        self.record = record_of(recover(PUP), EnvSpec(ENV, "own"))
        spec = EnvSpec(ENV, "own", physics="mujoco", task=self.record)
        self.env = env_of(recover(PUP), spec, Constants())
        self.robot, self.starts = self.env.scene.robot, self.env.scene.assets["starts"]
        self._reset = jax.jit(jax.vmap(self.env.reset, (0, 0, None)))
        self._step = jax.jit(jax.vmap(self.env.step, (0, 0, None)))

    def reset(self, **settings):
        self.settings = CALM | settings
        keys = jax.random.split(jax.random.PRNGKey(0), AGENTS)
        lasting = {k: np.array([x] * AGENTS) for k, x in self.env.lasting.items()}
        return self._reset(keys, lasting | {"turn": np.arange(AGENTS)}, self.settings)

    def step(self, state, action=0.0, steps=1):
        for _ in range(steps):
            state = self._step(state, action + np.zeros((AGENTS, 12), np.float32), self.settings)
        return state

    def rows(self, state):
        gaps = abs(np.asarray(state.data.qpos)[:, None] - self.starts).max(2)
        assert not gaps.min(1).any()
        return gaps.argmin(1)

    def stood_up(self, state):
        qpos = jnp.tile(jnp.float32(self.robot.home()), (AGENTS, 1))
        data = state.data.replace(qpos=qpos, qvel=0 * state.data.qvel)
        return state._replace(data=data, info=state.info | {"motors": 0 * state.info["motors"]})


@pytest.fixture(scope="module")
def pups():
    return Pups()


def test_falls_lie_at_rest_on_every_side(pups):
    model, falls = pups.env.mj_model, pups.starts[: 2 * STARTS]
    limp = model.__copy__()
    limp.actuator_gainprm[:, 0] = limp.actuator_biasprm[:, 1] = 0
    data, ups, moves = mujoco.MjData(limp), [], []
    for qpos in falls:
        mujoco.mj_resetData(limp, data)
        data.qpos = qpos
        mujoco.mj_step(limp, data, 20)
        assert data.ncon and data.contact.dist.min() > -0.01
        moves.append(abs(data.qpos[:3] - qpos[:3]).max())
        ups.append(data.xmat[1, 6:].copy())
    _, left, up = np.array(ups).T
    assert max(moves) < 0.01 and len(np.unique(falls, axis=0)) == len(falls)
    assert min(np.mean(x > 0.7) for x in (left, -left, up, -up)) > 0.05
    assert falls[up > 0.7, 2].max() < 0.7 * pups.robot.height
    assert falls[:, 2].max() < pups.robot.height


def test_a_biped_crouches_on_level_soles_at_every_height(tmp_path):
    robot = made(tmp_path, BIPED, self_collision=True)
    crouches, model = falling.crouches(robot, 32, 0), robot.original_spec(None, 0.005).compile()
    data = mujoco.MjData(model)
    for qpos in crouches:
        data.qpos = qpos
        mujoco.mj_forward(model, data)
        feet = [data.body(name) for name in ("l_foot", "r_foot")]
        assert all(foot.xmat[8] > 0.9 and 0.02 < foot.xpos[2] < 0.09 for foot in feet)
        assert data.contact.dist.min(initial=0) > -0.004
    assert crouches[0, 2] < 0.6 * robot.height < 0.99 * robot.height < crouches[-1, 2]
    assert np.array_equal(crouches, falling.crouches(robot, 32, 0))


@pytest.mark.slow
def test_a_played_policy_gets_other_falls_and_no_help(pups):
    practice = {"recover.practice": 1.0}
    plain, helped, played = (pups.reset(**x) for x in ({}, practice, practice | {"playing": 1.0}))
    kinds = [set((pups.rows(state) // STARTS).tolist()) for state in (plain, helped, played)]
    assert kinds == [{0}, {0, 2}, {1}] and len(set(pups.rows(played))) == AGENTS
    for state, share in ((plain, 0), (helped, 0.6), (played, 0)):
        lift = pups.step(state).data.xfrc_applied[..., 2].sum(1)
        np.testing.assert_allclose(lift, share * 9.81 * pups.robot.mass, rtol=1e-5)


def test_targets_leave_the_fallen_angles_late_and_smoothly(pups):
    state, pose = pups.reset(**{"random.delay": [0.04, 0.04]}), pups.robot.column("pose")
    angles, goal = np.asarray(state.data.qpos[:, 7:]), pose + 0.5 * 0.4
    seen = pose + 0.5 * state.obs["privileged_state"]["last_action"]
    np.testing.assert_allclose(seen, angles, atol=1e-5)
    for step in range(1, 6):  # each step goes 0.02 / (0.02 + 0.06) of the way
        state = pups.step(state, 0.4)
        sent, arrived = (goal + (angles - goal) * 0.75 ** max(k, 0) for k in (step, step - 2))
        np.testing.assert_allclose(state.data.ctrl, arrived, atol=1e-4)
        seen = pose + 0.5 * state.obs["state"]["last_action"]
        np.testing.assert_allclose(seen, sent, atol=1e-4)


def test_success_is_standing_in_time_and_still_in_the_pose(pups):
    lying = pups.step(pups.reset(**{"recover.seconds": 0.3}), steps=3)
    assert not lying.metrics["success"].any()
    early = pups.step(pups.stood_up(lying), steps=25)
    assert early.metrics["success"].all() and early.metrics["seconds_to_stand"].max() < 0.3
    assert early.metrics["seconds_to_stand"].min() > 0.07

    bent = pups.step(early, np.tile([0, 1.6, 0], 4), steps=15)
    assert not bent.metrics["success"].any()

    late = pups.step(pups.stood_up(pups.step(lying, 3.0, steps=13)), steps=25)
    assert (late.metrics["reward/stands"] > 0).all() and not late.metrics["success"].any()


def test_a_joint_that_was_once_too_fast_spoils_the_episode(pups):
    standing = pups.stood_up(pups.reset())
    qvel = standing.data.qvel.at[::2, 8].set(150.0)
    flung = standing.data.replace(qpos=standing.data.qpos.at[:, 2].add(1.0), qvel=qvel)
    flown = pups.step(standing._replace(data=flung))
    is_over = np.asarray(abs(flown.data.qvel[:, 6:]).max(1) > 25)
    assert is_over.tolist() == [True, False] * (AGENTS // 2)
    later = pups.step(pups.stood_up(flown), steps=25)
    assert later.metrics["got_up"].all()
    assert np.array_equal(later.metrics["too_fast"], is_over)
    assert np.array_equal(later.metrics["success"], ~is_over)


def test_help_fades_and_penalties_grow_only_for_an_agent_that_gets_up(pups):
    lasting = {"help": np.full(6, 0.5, np.float32), "strictness": np.float32(0.5), "turn": 0}
    after = jax.jit(jax.vmap(lambda state: pups.env.after_episode(state, lasting)))
    lying, helped = pups.reset(), pups.reset(**{"recover.practice": 1.0})
    failed, rose, lifted = after(lying), after(pups.stood_up(lying)), after(pups.stood_up(helped))
    assert ((failed["help"] > 0.5).sum(1) == 1).all() and (failed["strictness"] < 0.5).all()
    assert ((rose["help"] < 0.5).sum(1) == 1).all() and (rose["strictness"] > 0.5).all()
    assert (lifted["strictness"] == 0.5).all()


def test_a_humanoid_drives_its_arms_and_has_its_own_preset(pups, tmp_path, monkeypatch):
    monkeypatch.setattr(fallen, "STARTS", 4)
    task = recover(path := written(tmp_path / "biped.xml", BIPED))
    record = record_of(task, EnvSpec(f"recover:{path}", "own"))
    robot, walker = stored.from_bytes(record.scene)[0], loaded(path)
    added = set(names(robot, robot.driven)) - set(names(walker, walker.driven))
    assert added == {"l_shoulder", "r_shoulder"} and robot.locked == walker.locked
    assert (record.settings["recover.seconds"], pups.record.settings["recover.seconds"]) == (8, 3)
    for each in (record, pups.record):
        brought = preset_of(task, each)
        assert brought.preset["symmetry"]
        assert 0.02 * brought.preset["episode_length"] > each.settings["recover.seconds"]
        for preset in (brought.preset, brought.gpu_preset):
            frames, practice = preset["env_schedule"]["recover.practice"][-1]
            assert practice == 0 and frames < preset["train_for_env_steps"]


def test_terrain_is_refused(pups):
    spec = EnvSpec(ENV, "own", kwargs_json='{"terrain.kind": "slopes"}', task=pups.record)
    with pytest.raises(UsageError, match="only on flat ground"):
        jax.eval_shape(env_of(recover(PUP), spec, Constants()).reset, np.zeros(2, np.uint32))


@pytest.mark.slow
def test_the_pup_learns_to_get_up(train, call):
    flags = {"train_for_env_steps": 5_000_000, "async_rl": False, "serial_mode": True}
    train(small=False, env=ENV, experiment="up", seed=1, **flags).succeed()
    printed = call(evaluate, "--experiment up --physics mujoco --json")
    result = json.JSONDecoder().raw_decode(printed)[0]
    assert result["success"] > 0.8 and result["seconds_to_stand"] < 2
