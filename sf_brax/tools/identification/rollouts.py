"""A kernel replays a log's targets and gains on the hanging robot, one candidate in each lane."""

import copy
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import torch
from jax import Array
from scipy.linalg import null_space

from sf_brax.envs.engines import jax_device
from sf_brax.envs.libraries import quiet
from sf_brax.hardware.garbage import rare_collections
from sf_brax.kernel.binary import compile_program
from sf_brax.kernel.flatten import flatten, live_jaxpr
from sf_brax.kernel.launch import load
from sf_brax.kernel.optimise import simplify
from sf_brax.kernel.program import Buffer, Program
from sf_brax.kernel.target import host_cpu
from sf_brax.physics.seam import Physics
from sf_brax.robots.skeleton import Floats
from sf_brax.tools.identification.hanging import Hanging
from sf_brax.tools.identification.log import Recording

MAX_DELAY = 0.1
_ITERATIONS = 8  # of the solver, at most
_FIRST_ROWS = 7  # Their angles give a rollout's first speed, with less noise than its reading has.


class Motors(NamedTuple):
    """A candidate has these for each joint. An array of them is `[..., field, joint]`."""

    strength: Any
    armature: Any
    damping: Any
    friction: Any
    delay: Any  # seconds from a reading until the targets that follow it take effect
    offset: Any  # of the encoder, on whose reading the servo closes its loop
    speed_lag: Any  # seconds by which the speed's reading is late
    tilt: Any  # A limb's first two joints hold the IMU's error, in radians along two axes.


class _Row(NamedTuple):
    """All lanes share what the controller did in one control step."""

    seconds: Any
    substeps: Any
    gravity: Any  # [3, 3]: itself, and two vectors of its length that are across it
    kp: Any
    kd: Any
    ages: Any  # of the last targets as the step begins, newest first
    targets: Any  # [age, joint]


def _arrived(row: _Row, delay: Array, start: Array, seconds: Array) -> Array:
    """Return the targets' mean over one physics step, which is smooth in the delay."""
    shares = jnp.clip((start + seconds + row.ages[:-1, None] - delay) / seconds, 0, 1)
    return jnp.asarray(row.targets[-1] + (shares * (row.targets[:-1] - row.targets[1:])).sum(0))


class _ControlStep:
    """This is one candidate's control step. Its state is `qpos`, `qvel` and the acceleration."""

    def __init__(self, robot: Hanging) -> None:
        source = copy.copy(robot.model)
        source.dof_frictionloss[robot.dofs] = 1  # MJX makes rows only for joints that have some
        source.opt.iterations = _ITERATIONS
        source.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
        self.physics, self.dofs, self.is_wheel = Physics(), robot.dofs, robot.is_wheel
        self.model = self.physics.put_model(source, impl="jax")
        self.data = self.physics.make_data(source, impl="jax")
        self.driven = np.array([list(self.dofs).index(k) for k in source.actuator_trnid[:, 0]])
        # Each limb finds its own tilt, as a force on its bodies, so that limbs stay apart.
        self.tilted = np.zeros((source.nbody, 2, len(self.dofs)), np.float32)
        for limb in robot.limbs():
            for axis, joint in enumerate(limb[:2]):
                self.tilted[:, axis, joint] = source.body_mass * robot.bodies_of(limb)

    def _model(self, row: _Row, motors: Motors) -> Any:
        model, dofs = self.model, self.dofs
        kp, kd = motors.strength * row.kp, motors.strength * row.kd
        bias = jnp.stack([-kp * motors.offset, -kp, -kd], 1)[self.driven]
        gain = (kp + kd * self.is_wheel)[self.driven]
        changes = {
            "opt.timestep": row.seconds / row.substeps,
            "opt.gravity": row.gravity[0],
            "dof_armature": model.dof_armature.at[dofs].set(motors.armature),
            "dof_damping": model.dof_damping.at[dofs].set(motors.damping),
            "dof_frictionloss": model.dof_frictionloss.at[dofs].set(motors.friction),
            "actuator_gainprm": model.actuator_gainprm.at[:, 0].set(gain),
            "actuator_biasprm": model.actuator_biasprm.at[:, :3].set(bias),
        }
        return model.tree_replace(changes)

    def __call__(self, row: _Row, motors: Motors, state: Array) -> tuple[Array, Array]:
        """Return the next state, and its readings of angle and speed."""
        model = self._model(row, motors)
        seconds, forces = model.opt.timestep, self.tilted @ motors.tilt @ row.gravity[1:]
        pushed = self.data.replace(xfrc_applied=self.data.xfrc_applied.at[:, :3].set(forces))

        def substep(k: Array, state: Array) -> Array:
            ctrl = _arrived(row, motors.delay, k * seconds, seconds)[self.driven]
            qpos, qvel, qacc = state
            data = pushed.replace(qpos=qpos, qvel=qvel, qacc_warmstart=qacc, ctrl=ctrl)
            data = self.physics.step(model, data)
            return jnp.stack([data.qpos, data.qvel, (data.qvel - qvel) / seconds])

        state = jax.lax.fori_loop(0, row.substeps.astype(int), substep, state)
        angles, speeds, accelerations = state[:, self.dofs]
        return state, jnp.stack([angles + motors.offset, speeds - motors.speed_lag * accelerations])


class Rollouts:
    """It compiles the robot's kernel, which then serves any log. `count` counts its rollouts."""

    def __init__(self, robot: Hanging) -> None:
        self.robot, self.count = robot, 0
        self._history = math.ceil(MAX_DELAY / robot.period) + 3
        self._imu = robot.at_rest().site(robot.about["imu"]).xmat.reshape(3, 3).copy()
        with quiet(), rare_collections(), jax_device.physics_on(jax_device.cpu()):
            binary = compile_program(self._program(), host_cpu())
        self._kernel = load(binary, torch.device("cpu"))

    def _program(self) -> Program:
        step, joints = _ControlStep(self.robot), len(self.robot.names)
        shapes = _Row(
            (), (), (3, 3), (joints,), (joints,), (self._history,), (self._history, joints)
        )
        ends = np.cumsum([math.prod(shape) for shape in shapes])

        def advance(row: Array, motors: Array, state: Array) -> tuple[Array, Array]:
            parts = map(jnp.reshape, jnp.split(row, ends[:-1]), shapes)
            candidate = Motors(*motors.reshape(-1, joints))
            return step(_Row(*parts), candidate, state.reshape(3, -1))

        state = Buffer("state", 3 * self.robot.model.nv)
        inputs = [
            Buffer("row", int(ends[-1]), uniform=True),
            Buffer("motors", len(Motors._fields) * joints),
            state,
        ]
        program = Program()
        jaxpr = live_jaxpr(advance, *[np.zeros(buffer.rows, np.float32) for buffer in inputs])
        args = [np.array(program.read(buffer), object) for buffer in inputs]
        results = flatten(program.graph, jaxpr, args)
        for buffer, values in zip((state, Buffer("readings", 2 * joints)), results, strict=True):
            program.write(buffer, list(values.flat))
        return simplify(program, {})

    def _table(self, recording: Recording, stretch: slice, timestep: float) -> Floats:
        """Return a flat `_Row` for the step that follows each reading but the last."""
        times = np.maximum.accumulate(recording.times[stretch])
        seconds = np.maximum(np.diff(times), timestep / 10)
        past = np.maximum(np.arange(len(seconds))[:, None] - np.arange(self._history), 0)
        down = self._imu @ recording.gravity[stretch].mean(0)
        axes = np.vstack([down / np.linalg.norm(down), null_space(down[None]).T])
        gravity = axes * np.linalg.norm(self.robot.model.opt.gravity)
        rows = _Row(
            seconds=seconds,
            substeps=np.maximum((seconds / timestep).round(), 1),
            gravity=np.tile(gravity, (len(seconds), 1, 1)),
            kp=recording.kp[stretch][:-1],
            kd=recording.kd[stretch][:-1],
            ages=times[:-1, None] - times[past],
            targets=recording.targets[stretch][past],
        )
        return np.hstack([part.reshape(len(seconds), -1) for part in rows]).astype(np.float32)

    def _first_state(self, recording: Recording, stretch: slice, offsets: Floats) -> Floats:
        """Return `[3 * dof, candidate]`. Passive joints, which have no sensors, start at rest."""
        robot, first = self.robot, slice(stretch.start, stretch.start + _FIRST_ROWS)
        times = recording.times[first] - recording.times[stretch.start]
        _, speeds, angles = np.polyfit(times, recording.angles[first], 2)
        state = np.zeros((3, robot.model.nv, len(offsets)))
        state[0] = robot.start[:, None]
        state[0, robot.dofs] = (np.where(robot.is_wheel, 0, angles) - offsets).T
        state[1, robot.dofs] = np.where(robot.is_wheel, recording.speeds[first][0], speeds)[:, None]
        return state.reshape(-1, len(offsets))

    def errors(self, recording: Recording, candidates: Floats, timestep: float) -> Floats:
        """Return the candidates' readings less the log's, in the rows that are compared.

        The result is `[candidate, row, angle or speed, joint]`. A servo forgets where it began, so
        each rollout runs through a whole stretch, and never takes on a reading's noise.
        """
        count, width = len(candidates), self._kernel.binary.width
        candidates = np.resize(candidates, (-(-count // width) * width, *candidates.shape[1:]))
        tensors = [
            torch.zeros((buffer.rows,) if buffer.uniform else (buffer.rows, len(candidates)))
            for buffer in self._kernel.binary.buffers
        ]
        step = self._kernel.bind(*tensors)
        row, motors, state, readings = (tensor.numpy() for tensor in tensors)
        motors[:] = candidates.reshape(len(candidates), -1).T
        offsets = Motors(*candidates.swapaxes(0, 1)).offset
        simulated = np.zeros((len(recording.times), len(readings), count), np.float32)
        for stretch in recording.stretches:
            state[:] = self._first_state(recording, stretch, offsets)
            for k, numbers in enumerate(self._table(recording, stretch, timestep), stretch.start):
                row[:] = numbers
                step()
                simulated[k + 1] = readings[:, :count]
        self.count += count
        return self._less_the_log(np.moveaxis(simulated, 2, 0), recording)

    def _less_the_log(self, simulated: Floats, recording: Recording) -> Floats:
        """A wheel's angle drifts and may wrap around, so only its change in each step counts."""
        logged = np.stack([recording.angles, recording.speeds], 1).astype(np.float32)
        errors, wheels = simulated.reshape(-1, *logged.shape) - logged, self.robot.is_wheel
        turned = np.diff(errors[:, :, 0, wheels], axis=1, prepend=0)
        has_encoder = np.ptp(recording.angles[:, wheels], axis=0) > 0
        errors[:, :, 0, wheels] = ((turned + np.pi) % (2 * np.pi) - np.pi) * has_encoder
        return np.asarray(errors[:, recording.compared])
