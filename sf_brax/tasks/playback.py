"""These terms play a tape: where an episode starts, what is asked, and what the motors get."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.config.told import FAILURES, PLAYING
from sf_brax.physics.kinematics import kinematics
from sf_brax.robots.robot import Robot
from sf_brax.robots.skeleton import Floats
from sf_brax.tasks.actions import JointTargets
from sf_brax.tasks.moment import Moment
from sf_brax.tasks.randomisation import between
from sf_brax.tasks.scene import Scene
from sf_brax.tasks.tape import AGAIN, IS_LAST, LENGTH, NEXT, Row, Tape
from sf_brax.tasks.terms import Command, Curriculum, Event

MAX_CLIPS = 4096
_RUN_UP_SECONDS = 0.3, 2.0  # before a failure, an episode starts again
_REPEATS = 0.75  # the chance that a loop goes round once more in training
_ANCHOR_SECONDS = 1.0
MEAN_ACTION_SECONDS = 1.0


def row_at(m: Moment, number: Any) -> Row:
    tape, start = Tape.of(m.scene.assets), jnp.asarray(number).astype(int).astype(jnp.uint32)
    return tape.split(jax.lax.dynamic_index_in_dim(tape.table, start, keepdims=False))


def _qpos(row: Row, place: Any, xp: Any = jnp) -> Any:
    """Return the robot's `qpos` in a row, at an x, y and yaw. `xp` is NumPy, or JAX's."""
    c, s, (w, x, y, z) = xp.cos(place[2] / 2), xp.sin(place[2] / 2), row.tilt
    turn = [c * w - s * z, c * x - s * y, c * y + s * x, c * z + s * w]
    return xp.concatenate([xp.stack([place[0], place[1], row.height, *turn]), row.angles])


def _posed(m: Moment, qpos: Array) -> Moment:
    data = m.data.replace(qpos=m.data.qpos.at[: len(qpos)].set(qpos))
    return replace(m, data=kinematics(m.model, data))


class Reference(NamedTuple):
    row: Row
    moment: Moment  # of a robot that is just where the reference is. Its speeds are not set


def _reference(m: Moment) -> Reference:
    row = row_at(m, m.command[0])
    return Reference(row, _posed(m, _qpos(row, m.command[1:])))


def reference(m: Moment) -> Reference:
    """Return what the tape asks of this moment."""
    return m.once(_reference)


class Turn(Curriculum):
    """Episodes that are played take the clips in turn."""

    def after_episode(self, m: Moment, state: Any, is_terminated: Array, key: Array) -> Array:
        return jnp.asarray(m.lasting(self) + 1)


class FailedAt(Curriculum):
    """The trainer pools these places over all agents, and answers with the setting `failures`."""

    first = -1.0

    def after_episode(self, m: Moment, state: Any, is_terminated: Array, key: Array) -> Array:
        return jnp.where(is_terminated, m.command[0] / row_at(m, 0).links[LENGTH], -1.0)


class StartOnTape(Event):
    """The robot starts near the reference, and the state is that row.

    Training starts anywhere, or just before a place at which agents fail. Playing starts at a
    clip's first frame.
    """

    def settings(self, robot: Robot) -> dict[str, Any]:
        return {"random.start": 0.2, "motion.retry": 0.5}

    def _row(self, m: Moment, key: Array) -> Array:
        (anywhere, choice, retry, run_up), length = (
            between(key, (0, 1), 4),
            row_at(m, 0).links[LENGTH],
        )
        failures = jnp.array(m.settings[FAILURES])
        failure = failures[(choice * len(failures)).astype(int)]
        early, late = np.array(_RUN_UP_SECONDS, np.float32) / m.seconds
        before = jnp.maximum(failure * length - early - run_up * (late - early), 0)
        is_retry = (failure >= 0) & (retry < m.settings["motion.retry"])
        drawn = jnp.floor(jnp.where(is_retry, before, anywhere * length))
        firsts = np.resize([x.first for x in Tape.of(m.scene.assets).tracks], MAX_CLIPS)
        first = jnp.asarray(firsts, jnp.float32)[m.lasting(Turn) % MAX_CLIPS]
        return jnp.where(m.settings[PLAYING] > 0, first, drawn)

    def reset(self, m: Moment, keys: Iterator[Array]) -> tuple[Any, Array]:
        robot, number, spread = m.robot, self._row(m, next(keys)), m.settings["random.start"]
        row = row_at(m, number)
        is_free = ~np.isin(range(len(robot.joints)), [*robot.tied, *robot.wheels])
        reach = jnp.asarray(robot.column("swing") * is_free, jnp.float32) * spread
        angles = row.angles + reach * between(next(keys), (-1, 1), len(reach))
        angles = jnp.clip(angles, *np.array([joint.limits for joint in robot.joints], np.float32).T)
        there = _posed(m, _qpos(row._replace(angles=angles), np.zeros(3, np.float32)))
        root = jnp.append(there.rotation @ row.linear_velocity, row.angular_velocity)
        speeds = jnp.append(root + spread * between(next(keys), (-1, 1), 6), row.speeds)
        lifted = there.data.qpos.at[2].add(jnp.maximum(-there.foot_heights.min(), 0))
        return m.data.replace(qpos=lifted, qvel=m.data.qvel.at[: len(speeds)].set(speeds)), number


class Playback(Command):
    """Its state is the tape's row, and the reference's x, y and yaw in the world."""

    def reset(self, m: Moment, keys: Iterator[Array]) -> Array:
        return jnp.append(m.state(StartOnTape), jnp.zeros(3))

    def advance(self, m: Moment, state: Array, keys: Iterator[Array]) -> Array:
        (number, x, y, yaw), is_played = state, m.settings[PLAYING] > 0
        links = row_at(m, number).links
        repeats = (jax.random.uniform(next(keys)) < _REPEATS) & jnp.logical_not(is_played)
        following = jnp.where(repeats, links[AGAIN], links[NEXT])
        (ahead, left, turn), c, s = row_at(m, following).moved, jnp.cos(yaw), jnp.sin(yaw)
        place = [x + c * ahead - s * left, y + s * ahead + c * left, (yaw + turn) % (2 * np.pi)]
        return jnp.where(is_played & (links[IS_LAST] > 0), state, jnp.stack([following, *place]))

    def parts(self, scene: Scene) -> list[tuple[str, int]]:
        return [(x.name, x.last - x.first) for x in Tape.of(scene.assets).tracks]

    def finishes_part(self, m: Moment) -> Array:
        return jnp.asarray((m.settings[PLAYING] > 0) & (reference(m).row.links[IS_LAST] > 0))

    def ghost(self, scene: Scene, state: Floats) -> Floats:
        tape = Tape.of(scene.assets)
        return np.asarray(_qpos(tape.split(tape.table[int(state[0])]), state[1:], np))


class ReferenceTargets(JointTargets):
    """An action is an offset from the tape's targets. The state is what was sent, newest first."""

    def _sending(self, m: Moment, number: Array) -> Array:
        """Return the targets in the units of the usual action, which counts from the pose."""
        pose, scale = (m.robot.column(x)[list(m.robot.driven)] for x in ("pose", "action_scale"))
        offsets = row_at(m, number).targets - np.float32(pose)
        return jnp.asarray(m.action + offsets / np.float32(scale))

    def reset(self, m: Moment, keys: Iterator[Array]) -> Array:
        return jnp.tile(
            self._sending(m, m.state(StartOnTape)), (len(super().reset(m, keys)) + 1, 1)
        )

    def controls(self, m: Moment, state: Array) -> Callable[[Array], Array]:
        return self.delayed(m, jnp.vstack([self._sending(m, m.command[0]), state]))

    def step(self, m: Moment, state: Array, keys: Iterator[Array]) -> Array:
        return jnp.vstack([self._sending(m, m.command[0]), state])[:-1]


class Drift(Event):
    """Its state follows how far the root is from the reference's, along the ground.

    No sensor tells a robot where it is, so it is not asked to make up for an old slip.
    """

    def reset(self, m: Moment, keys: Iterator[Array]) -> tuple[Any, Array]:
        return m.data, jnp.zeros(2)

    def after_step(self, m: Moment, state: Array) -> Array:
        miss = m.data.qpos[:2] - m.command[1:3]
        return jnp.asarray(state + (miss - state) * min(m.seconds / _ANCHOR_SECONDS, 1))


class MeanAction(Event):
    """Its state is a moving average of the actions.

    An IMU that sits askew, or a shifted mass, shows as a correction that never ends. With this
    average a policy without memory can lean against them, as a controller's integral term does.
    """

    def reset(self, m: Moment, keys: Iterator[Array]) -> tuple[Any, Array]:
        return m.data, jnp.zeros_like(m.action)

    def step(self, m: Moment, state: Array, keys: Iterator[Array]) -> tuple[Any, Array]:
        return m.data, state + (m.action - state) * min(m.seconds / MEAN_ACTION_SECONDS, 1)
