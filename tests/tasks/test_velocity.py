"""The velocity task as its kernel runs it, against C MuJoCo and against its own definition."""

import json
import re

import mujoco
import numpy as np
import pytest
import torch

import sf_brax
from benchmarks.harness import scalars
from sf_brax import evaluate, train
from sf_brax.envs.velocity import joint_rows, rows_of
from sf_brax.tasks.randomisation import EXACT_HARDWARE
from sf_brax.tasks.walking import REWARDS
from tests.robots.models import EXAMPLES, PUP, loaded
from tests.tasks.conftest import ENV

QUIET = EXACT_HARDWARE | {
    "noise.level": 0.0,
    "random": {"mass": [1, 1], "gains": [1, 1], "payload": [0, 0], "friction": [1, 1]}
    | {"delay": [0, 0], "centre": 0.0, "push": 0.0},
}


class Agents:
    def __init__(self, env=ENV, count=16, **settings):
        self.envs = sf_brax.make_env(env, count, engine="fused", device="cpu", **settings)
        self.shape, (self.obs, _) = self.envs._envs.shape, self.envs.reset(seed=0)
        self.state = self.envs._envs.state.view(torch.float32)
        self.qpos, self.qvel = joint_rows(self.shape.state_fields)

    def step(self, action):
        self.obs, self.reward, self.fell, _, info = self.envs.step(np.float32(action))
        self.metrics = {k: x for k, x in info["final_info"].items() if not k.startswith("_")}

    def joints(self):
        return self.state[self.qpos].T.numpy(), self.state[self.qvel].T.numpy()

    def entry(self, name):
        ends = np.cumsum([x.size for x in self.shape.observed])
        k = [str(x) for x in self.shape.observed].index(name)
        return self.obs[:, ends[k] - self.shape.observed[k].size : ends[k]].numpy()


def test_training_says_what_it_inferred_and_logs_each_term(first_steps):
    run, log = first_steps
    assert log.index("front_left_foot (left)") < log.index("It stands") < log.index("Fps is")
    logged, config = scalars(run), json.loads((run / "config.json").read_text())
    assert {f"env/reward/{name}" for name in REWARDS} <= logged.keys() and config["symmetry"]
    assert logged["env/reward/gait"][-1][1] > logged["env/reward/gait"][0][1] + 0.1
    assert list((run / "env_code").glob("*-pup.urdf"))


def test_the_actor_sees_only_sensors_with_noise_and_history(first_steps):
    agents = Agents(**EXACT_HARDWARE)
    assert agents.shape.groups() == (["state"], ["privileged_state"])
    assert "state/linear_velocity" not in map(str, agents.shape.observed)
    for _ in range(3):
        before = agents.entry("state/angular_velocity")
        agents.step(np.zeros((16, 12)))
    seen, true = agents.entry("state/angular_velocity"), agents.joints()[1][:, 3:6]
    assert (seen[:, 3:] == before[:, :6]).all() and 0.15 < abs(seen[:, :3] - true).max() <= 0.2
    np.testing.assert_allclose(agents.entry("privileged_state/angular_velocity"), true, atol=1e-6)
    for name, low, high in [("friction", 0.4, 1.2), ("payload", -0.05, 0.15), ("delay", 0, 0.02)]:
        drawn = agents.entry(f"privileged_state/{name}")
        assert low <= drawn.min() < (low + high) / 2 < drawn.max() <= high


def in_mujoco(model, qpos, qvel, warm_start, targets):
    """MuJoCo's solver stops as early as training's, whose result depends on where it starts."""
    data = mujoco.MjData(model)
    model.opt.iterations, model.opt.ls_iterations = 1, 5
    data.qpos, data.qvel, data.qacc_warmstart = qpos, qvel, warm_start
    for target in targets:
        data.ctrl = target
        mujoco.mj_step(model, data)
    mujoco.mj_kinematics(model, data)
    return data


def misses_of_steps(agents, model, robot, late, steps=12):
    """Of each agent's joints and of its feet's heights, if targets come `late` substeps late."""
    rng, sent, misses = np.random.default_rng(0), [np.zeros((16, 12))] * 24, []
    feet = np.flatnonzero(model.geom_condim == 3)
    for _ in range(steps):
        (qpos, qvel), action = agents.joints(), rng.uniform(-0.5, 0.5, (16, 12))
        warm = agents.state[rows_of(agents.shape.state_fields, "env.data.qacc_warmstart")].T.numpy()
        agents.step(action)
        sent = [np.where(agents.fell[:, None], 0, x) for x in (*sent, *[action] * 4)]
        for k in np.flatnonzero(~agents.fell):
            targets = robot.column("pose") + 0.5 * np.array(sent)[-4 - late :][:4, k]
            data = in_mujoco(model, qpos[k], qvel[k], warm[k], targets)
            lows = data.geom_xpos[feet, 2] - model.geom_size[feet, 0]
            heights = agents.entry("privileged_state/foot_heights")[k]
            misses.append([abs(data.qpos - agents.joints()[0][k]).max(), abs(lows - heights).max()])
    return np.array(misses)


@pytest.mark.parametrize("late", [0, 2, 4, 11, 20])
def test_a_step_is_mujocos_with_servos_whose_targets_come_late(late, first_steps):
    robot = loaded(PUP)
    model = robot.simple_spec(None, 0.005).compile()
    settings = QUIET | {"random": QUIET["random"] | {"delay": [0.005 * late] * 2}}
    right, wrong = (
        misses_of_steps(Agents(**settings), model, robot, x) for x in (late, abs(2 - late))
    )
    # Until the first targets arrive, every delay looks alike.
    right, wrong = (misses[len(misses) // 2 :] for misses in (right, wrong))
    assert (np.median(right, 0) < 1e-5).all() and np.median(wrong[:, 0]) > 0.01


def test_a_trunk_that_hits_the_ground_is_held_up_and_ends_the_episode(first_steps):
    agents = Agents(**QUIET)
    agents.state[agents.qpos[2], :8] = 0.036
    agents.state[agents.qpos[8::3], :8] = 2.5  # with the legs out of the way
    agents.state[agents.qvel[2], :8] = -1.0
    obs, _, fell, _, info = agents.envs.step(np.float32([[0, 3, 0] * 4] * 8 + [[0] * 12] * 8))
    agents.obs = info["final_obs"]
    assert fell.tolist() == [True] * 8 + [False] * 8 and obs.isfinite().all()
    assert (agents.entry("privileged_state/height")[:8] > 0.022).all()  # in free fall, 0.014


def test_the_reward_is_the_weighted_terms_and_a_weight_changes_at_run_time(first_steps):
    agents, other = Agents(), Agents()
    assert {f"rewards.{name}" for name in REWARDS} <= agents.envs.parameters.keys()
    assert not agents.shape.fixed
    other.envs.set_parameters({"rewards.speed": 6.0})
    command = agents.entry("state/command")
    for each in (agents, other):
        each.step(np.zeros((16, 12)))
    torch.testing.assert_close(agents.reward, 0.02 * sum(agents.metrics.values()))
    miss = agents.entry("privileged_state/linear_velocity")[:, :2] - command[:, :2]
    wanted = np.exp(-np.square(miss).sum(1) / agents.envs.parameters["tracking.speed"] ** 2)
    np.testing.assert_allclose(other.metrics["reward/speed"], 6 * wanted, atol=1e-4)


def test_a_mirrored_robot_observes_and_earns_the_mirror_image(first_steps):
    agents, robot = Agents(count=2, **QUIET, commands={"seconds": 1e9}), loaded(PUP)
    fields, swap = agents.shape.state_fields, robot.joint_swap
    command = [fields.index(f"env.info['command'][{k}]") for k in range(3)]
    agents.state[command] = torch.tensor([[0.4, 0.4], [0.2, -0.2], [0.5, -0.5]])
    agents.state[fields.index("env.info['events.clock']"), 1] = 0.5
    qpos = agents.joints()[0][0]
    image = np.append(qpos[:7] * [1, -1, 1, 1, -1, 1, -1], swap(qpos[7:]))
    agents.state[agents.qpos, 1] = torch.tensor(image, dtype=torch.float32)
    for action in np.random.default_rng(0).uniform(-0.3, 0.3, (4, 12)):
        agents.step([action, swap(action)])
    signed = np.array(agents.shape.mirror[: agents.shape.obs_size])
    mirrored = np.sign(signed) * agents.obs[0].numpy()[abs(signed) - 1]
    np.testing.assert_allclose(agents.obs[1], mirrored, atol=0.03)
    assert abs(agents.obs[1] - agents.obs[0]).max() > 1
    assert agents.reward[0].item() == pytest.approx(agents.reward[1].item(), abs=2e-4)


def test_evaluate_follows_a_held_command(pup, call):
    text = call(evaluate, "--experiment pup --command 0.3 0 0 --episode_length 100 --json")
    result = json.JSONDecoder().raw_decode(text)[0]
    assert result["falls"] < 0.2 and result["linear_error"] < 0.4


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"--env {PUP}", f"needs a task for that robot: {ENV}"),
        ("--env velocity:robot.sdf", "takes a .urdf, .xml or .toml file"),
        ("--env velocity:lost.urdf", "lost.urdf, which does not exist"),
        (f"""--env {ENV} --env_kwargs '{{"random.friction": [1, 0.5]}}'""", "as [0.5, 1]"),
        (f"""--env {ENV} --env_kwargs '{{"terrain.kind": "stair"}}'""", "Did you mean stairs?"),
        (f"--env {ENV} --domain_randomization", "A task has its own domain randomization"),
        (f"--env velocity:{EXAMPLES}/arm.xml", "For a fixed arm, write a Task"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(flags, message, call, tmp_path):
    assert message in call(train, flags, 2) and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rewards.slipp": 1}, "no setting 'rewards.slipp'. Did you mean rewards.slip?"),
        ({"history": 2.5}, "history of pup must be like 3"),
        ({"robot": {"kp": 0.05}}, "pup.urdf does not stand"),
    ],
)
def test_a_setting_that_does_not_fit_the_robot_is_named(settings, message):
    with pytest.raises(sf_brax.UsageError, match=re.escape(message)):
        sf_brax.make_env(ENV, 1, **settings)
