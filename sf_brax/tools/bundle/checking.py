"""Steps a bundle's `run.py` beside the env, both in C MuJoCo, and compares what they observe."""

import dataclasses
import json
from pathlib import Path

import mujoco
import numpy as np
import torch

from sf_brax.config.env_settings import IN_MUJOCO
from sf_brax.envs.batch import EnvBatch
from sf_brax.envs.create import open_envs
from sf_brax.envs.shape import ENDINGS
from sf_brax.envs.spec import EnvSpec
from sf_brax.envs.velocity import joint_rows
from sf_brax.errors import Failed
from sf_brax.hardware.threads import Threads
from sf_brax.policy.commands import HeldCommand
from sf_brax.tools.bundle import run
from sf_brax.tools.bundle.description import Wiring

STEPS = 25
_TOLERANCE, _JITTER = 5e-3, 0.3
# A foot that lands amplifies rounding, so a few steps may differ by this many tolerances.
_ROUGH_STEPS, _ROUGHNESS = 4, 10
_COMMAND = 0.3, -0.2, 0.4


def quiet_envs(spec: EnvSpec, wiring: Wiring) -> EnvBatch:
    """One agent, without noise, pushes or a drawn model."""
    kwargs = json.dumps(spec.kwargs | dict(wiring.quiet), sort_keys=True)
    spec = dataclasses.replace(
        spec, kwargs_json=kwargs, physics=IN_MUJOCO, domain_randomization=False, randomiser=""
    )
    return open_envs(spec, "xla", 1, 10 * STEPS, torch.device("cpu"), Threads())


def _compare(
    about: dict[str, run.Array], built: run.Array, seen: run.Array, step: int, rough: set[int]
) -> None:
    """`rough` collects the steps that were beyond the tolerance."""
    first = 0
    for entry in about["observations"]:
        rows = slice(first, first := first + entry["size"] * entry["history"])
        ours, theirs = built[rows], seen[rows]
        fits = ours.shape == theirs.shape
        error = (abs(ours - theirs) / (1 + abs(theirs))).max() / _TOLERANCE if fits else np.inf
        if error > 1:
            rough.add(step)
        if not error <= _ROUGHNESS or len(rough) > _ROUGH_STEPS:
            raise Failed(
                f"run.py's {entry['name']!r} is not the env's: after {step} steps it is "
                f"{ours.round(3).tolist()}, and the env's {theirs.round(3).tolist()}. No bundle "
                "was written. An entry that you replace needs a name of its own."
            )
    if first != len(seen):
        raise Failed(f"run.py builds {first} observations, and the env {len(seen)}.")


def check(folder: Path, envs: EnvBatch, wiring: Wiring) -> int:
    """Each step starts from the env's state, so the gains and the timing are checked too.

    Returns the steps that were compared, which are fewer if the robot fell.
    """
    about = json.loads((folder / "policy.json").read_bytes())
    robot, controller = run.Simulation(about, folder), run.Controller(about, folder)
    shape, floats, luck = envs.shape, envs.state.view(torch.float32), np.random.default_rng(0)
    obs, action, outcome = (
        envs.reset([0]),
        envs.rows(shape.action_size),
        envs.rows(shape.outcome_rows),
    )
    step, held = envs.bind(action, obs, obs.clone(), outcome), HeldCommand(envs, _COMMAND)
    for name, value in wiring.words.items():
        floats[shape.state_fields.index(name)] = value
    robot.release()
    rough: set[int] = set()
    for number in range(STEPS):
        sensors = robot.read()
        robot.data.qpos, robot.data.qvel = (
            floats[x, 0].numpy() for x in joint_rows(shape.state_fields)
        )
        mujoco.mj_forward(robot.model, robot.data)
        held.hold(obs)
        built = controller.observe(sensors if number else robot.read(), np.array(_COMMAND))
        if number:  # the env's first shows a command of its own
            _compare(about, built, obs[: shape.actor_obs_size, 0].numpy(), number, rough)
        robot.write(controller.act(built + luck.normal(0, _JITTER, len(built)).astype(np.float32)))
        action[:, 0] = torch.from_numpy(controller.action)
        step()
        if outcome[ENDINGS].any():
            return number
    return STEPS
