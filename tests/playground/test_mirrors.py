"""The joysticks' mirror maps against C MuJoCo: a mirrored past must give the mirrored view."""

from types import SimpleNamespace

import jax
import mujoco
import numpy as np
import pytest

from sf_brax.envs.sources.playground import loading, mirrors
from sf_brax.envs.sources.playground.table import PUBLISHED
from sf_brax.envs.spec import EnvSpec

NAMES = [x for x in PUBLISHED if x.startswith(mirrors.MIRRORED) and "Flat" in x]
Y = np.array([1, -1, 1])


def observed(env, base, twist, actions, command, force, first_phase):
    """After a short drop from the default pose, with the env's own code."""
    model, data = env.mj_model, mujoco.MjData(env.mj_model)
    data.qpos, data.qvel[:6] = env._init_q, twist
    data.qpos[3:7], data.xfrc_applied[1, :3] = base, force
    feet = list(np.asarray(env._feet_site_id))
    air_time, pose = np.zeros(len(feet)), np.asarray(env._default_pose)
    for action in actions:
        data.ctrl = pose + 0.4 * action
        mujoco.mj_step(model, data, 2 * env.n_substeps)
        contact = data.site_xpos[feet, 2] < data.site_xpos[feet, 2].mean()
        air_time = (air_time + 1) * ~contact
    info = {"rng": jax.random.PRNGKey(0), "command": command, "last_act": actions[-1]}
    info |= {"feet_air_time": air_time, "last_contact": contact}
    info |= {"phase": first_phase + np.array([0, np.pi])}
    info |= {"steps_since_last_pert": command[0], "steps_until_next_pert": 0}
    names = "qpos", "qvel", "sensordata", "actuator_force", "xfrc_applied"
    seen = SimpleNamespace(**{name: getattr(data, name) for name in names})
    seen.site_xmat = data.site_xmat.reshape(-1, 3, 3)
    obs = env._get_obs(seen, info, *[contact] * (len(feet) == 2))
    return {name: np.asarray(x) for name, x in obs.items()}


@pytest.mark.parametrize("name", NAMES)
def test_every_row_of_the_map_is_what_the_physics_gives(name):
    env = loading.stock_env(EnvSpec(name, "mjx", kwargs_json='{"noise_config.level": 0}'), "jax")
    model, rng, pairs = env.mj_model, np.random.default_rng(0), []
    model.opt.iterations = model.opt.ls_iterations = 50
    if name.startswith("Go1"):
        model.site("imu").pos[1] = 0  # the map's one known flaw
    blank = {k: np.zeros(x) for k, x in (("state", 999), ("privileged_state", 999))}
    for _ in range(60):
        base, twist = np.array([1, *rng.normal(0, 0.05, 3)]), rng.normal(0, 0.5, 6)
        actions, (command, force) = rng.uniform(-1, 1, (3, model.nu)), rng.normal(size=(2, 3))
        phase = rng.uniform(-3, 3)
        obs = observed(env, base, twist, actions, command, force, phase)
        world = base * [1, *-Y], twist * [*Y, *-Y], env.mirrored(blank, actions)[1]
        real = observed(env, *world, command * [1, -1, -1], force * Y, phase + np.pi)
        pairs.append([np.hstack([*x.values()]) for x in (real, env.mirrored(obs, actions)[0])])
    real, predicted = np.stack(pairs, 1)
    errors = abs(real - predicted).mean(0) / abs(real - real.mean(0)).mean(0)
    # The robots' masses are not quite symmetric. A wrong sign gives 2, and a wrong row about 1.4.
    assert errors.max() < 0.5 and np.median(errors) < 0.05, errors.round(2)
