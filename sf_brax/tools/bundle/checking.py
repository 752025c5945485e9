"""The check steps a bundle's `run.py` beside the env in C MuJoCo, and compares observations."""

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
from sf_brax.envs.velocity import joint_rows, rows_of
from sf_brax.errors import Failed
from sf_brax.hardware.threads import Threads
from sf_brax.tools.bundle.description import Wiring
from sf_brax.tools.bundle.prompting import PROMPTERS
from sf_brax.tools.bundle.runtime.controller import Controller
from sf_brax.tools.bundle.runtime.interface import About, Array, Sensors
from sf_brax.tools.bundle.runtime.simulation import Simulation

STEPS = 25
_MOST_STEPS = 10 * STEPS  # An episode's first and last steps cannot be compared.
_TOLERANCE, _JITTER = 1e-3, 0.3
_HEADING = np.array([0.6, 0, 0, 0.8])


def quiet_envs(spec: EnvSpec, wiring: Wiring) -> EnvBatch:
    """Open one agent, without noise, pushes or a drawn model."""
    kwargs = json.dumps(spec.kwargs | dict(wiring.quiet), sort_keys=True)
    spec = dataclasses.replace(
        spec, kwargs_json=kwargs, physics=IN_MUJOCO, domain_randomization=False, randomiser=""
    )
    spec = dataclasses.replace(spec, clamp_actions=False, action_gain=())  # policy.onnx has these
    envs = open_envs(spec, "auto", 1, _MOST_STEPS, torch.device("cpu"), Threads())
    if not wiring.walks:
        envs.set_playing()
    return envs


def _snapped(values: Array, exact: Array) -> Array:
    """Values that differ from `exact` only by rounding become it. Any others stay wrong."""
    return np.where(np.isclose(values, exact, rtol=1e-5, atol=1e-6), exact, values)


class _RoundedAsTheEnv(Simulation):
    """This simulation computes with the same bits as the env.

    Contacts are not continuous in the state, so a difference in the last bit can become a large
    one within a control period. The env keeps its state and its targets in float32, and its model
    has the digits that model.xml leaves out.
    """

    def __init__(self, about: About, folder: Path, exact: mujoco.MjModel) -> None:
        super().__init__(about, folder)
        self.release()
        self._exact, self.tracker_delay = exact, 0.0
        for name in dir(exact):
            ours, theirs = getattr(self.model, name), getattr(exact, name)
            is_real = isinstance(ours, np.ndarray) and ours.dtype == np.float64
            if is_real and ours.flags.writeable and ours.shape == theirs.shape:
                ours[:] = _snapped(ours, theirs)
        self.model.opt.timestep = float(_snapped(self.model.opt.timestep, exact.opt.timestep))

    def read(self) -> Sensors:
        """An IMU's heading counts from wherever it was switched on."""
        sensors = super().read()
        if sensors.orientation is not None:
            mujoco.mju_mulQuat(sensors.orientation, _HEADING, sensors.orientation.copy())
        return sensors

    def take_state(self, envs: EnvBatch) -> None:
        fields, floats = envs.shape.state_fields, envs.state.view(torch.float32)[:, 0].numpy()
        self.data.qpos, self.data.qvel = (floats[rows] for rows in joint_rows(fields))
        if rows := rows_of(fields, "env.data.qacc_warmstart"):
            self.data.qacc_warmstart = floats[rows]

    def _step(self) -> None:
        biases, gains = self.model.actuator_biasprm, self.model.actuator_gainprm[:, 0]
        biases[:] = _snapped(biases, self._exact.actuator_biasprm)
        gains[:] = _snapped(_snapped(gains, self._exact.actuator_gainprm[:, 0]), -biases[:, 1])
        super()._step()
        for values in (self.data.qpos, self.data.qvel, self.data.qacc_warmstart):
            values[:] = values.astype(np.float32)


def _shown(values: Array) -> list[float]:
    return [round(float(x), 4) for x in values]


def _compare(about: About, built: Array, seen: Array, step: int) -> None:
    if len(built) != len(seen):
        raise Failed(f"run.py builds {len(built)} observations, and the env {len(seen)}.")
    first = 0
    for entry in about["observations"]:
        rows = slice(first, first := first + entry["size"] * entry["history"])
        ours, theirs = built[rows], seen[rows]
        if not np.allclose(ours, theirs, _TOLERANCE, _TOLERANCE):
            raise Failed(
                f"run.py's {entry['name']!r} is not the env's: after {step} steps it is "
                f"{_shown(ours)}, and the env's {_shown(theirs)}. No bundle "
                "was written. Its term must give what its `sensor` does."
            )


def check(folder: Path, envs: EnvBatch, wiring: Wiring, model: mujoco.MjModel) -> None:
    """Compare `STEPS` steps, over as many episodes as that takes, or raises `Failed`.

    Each step starts from the env's state, so the gains and the timing are checked too. `model` is
    what model.xml was written from.
    """
    about = json.loads((folder / "policy.json").read_bytes())
    robot, controller = _RoundedAsTheEnv(about, folder, model), Controller(about, folder)
    wiring.quiet_latency.set_in(robot.model)
    shape, floats, rng = envs.shape, envs.state.view(torch.float32), np.random.default_rng(0)
    obs, action = envs.reset([0]), envs.rows(shape.action_size)
    outcome = envs.rows(shape.outcome_rows)
    step = envs.bind(action, obs, obs.clone(), outcome)
    prompter, compared = PROMPTERS[wiring.skill["kind"]](envs, controller), 0
    for _ in range(_MOST_STEPS):
        age = controller.steps
        if not age:
            for name, value in wiring.words.items():
                floats[shape.state_fields.index(name)] = value
            robot.take_state(envs)
            robot.forget(prompter.start(robot.data.qpos[robot.angles]))
        built = controller.observe(robot.read(), prompter.command(obs, compared))
        if age:  # An episode's first observation shows a command of the env's own.
            _compare(about, built, obs[: shape.actor_obs_size, 0].numpy(), age)
            compared += 1
            if compared == STEPS:
                return
        motors = controller.act(built + rng.normal(0, _JITTER, len(built)).astype(np.float32))
        if controller.fault:
            raise Failed(f"No bundle was written, because {controller.fault}.")
        robot.take_state(envs)
        robot.write(motors._replace(targets=_snapped(motors.targets, prompter.targets(motors))))
        action[:, 0] = torch.from_numpy(controller.action)
        step()
        if outcome[ENDINGS].any():  # The env has started its next episode.
            controller.reset()
    raise Failed(
        f"Only {compared} of {STEPS} steps of run.py could be compared with the env's, because "
        "its episodes end at once. No bundle was written. Look at the task's terminations."
    )
