"""These events and curricula start a robot on the ground, help it up, and keep the time.

The lifting force that fades as an agent succeeds follows HoST (Huang et al., arXiv 2502.08378).
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.config.limits import Limit
from sf_brax.config.told import PLAYING
from sf_brax.errors import UsageError
from sf_brax.robots import falling
from sf_brax.robots.all_driven import load_all_driven
from sf_brax.robots.assembly import KinematicModel
from sf_brax.robots.motors import GRAVITY
from sf_brax.robots.robot import Robot
from sf_brax.robots.settings import robot_settings
from sf_brax.tasks.events import Push
from sf_brax.tasks.moment import Moment
from sf_brax.tasks.playback import Turn
from sf_brax.tasks.rising import risen, speed_shares, stands
from sf_brax.tasks.settings import pace_of
from sf_brax.tasks.task import Loader
from sf_brax.tasks.terms import Curriculum, Event

STARTS = 256  # of each kind: falls for training, other falls for playing, and crouches
_REACH = 4.0  # times as far as a walker's, an ordinary action moves a target
_SIDES = ("front", "back", "flank", "head", "feet", "crouch")  # what is down at the start
_CROUCHED_SHARE = 0.25  # of the episodes, in practice
_FADE, _RETURN = 0.08, 0.06  # of the help, after a success and after a failure
_TIGHTEN, _RELENT, _LEAST_STRICT = 0.04, 0.3, 0.05  # of the penalties: likewise, and at first
_HOOK = 0.25  # of a leg's length: the lifting force acts this far above the trunk's centre


def _practice(m: Moment) -> Any:
    """A policy that is played gets no help, even from the middle of a run."""
    return m.settings["recover.practice"] * (1 - m.settings[PLAYING])


class Falls(Loader):
    """It drives every motor that `velocity` would hold still, and lets the robot fall."""

    def load(self, robot: str, settings: Mapping[str, Any]) -> tuple[Robot, Mapping[str, Any]]:
        body = load_all_driven(robot, robot_settings(settings))
        motors = {k: dataclasses.replace(x, swing=_REACH * x.swing) for k, x in body.motors.items()}
        (standing := KinematicModel(body.links)).pose(body.column("pose"))
        starts = [falling.falls(body, 2 * STARTS, seed=0), falling.crouches(body, STARTS, seed=0)]
        feet = [standing.moved(x.foot, y.centre) for x, y in zip(body.legs, body.feet, strict=True)]
        return dataclasses.replace(body, motors=motors), {
            "starts": np.vstack(starts).astype(np.float32),
            "centre_height": body.height + float(standing.centre_of_mass()[2]),
            "foot_spread": float(np.linalg.norm(feet - np.mean(feet, 0), axis=1).mean()),
        }


def _has_risen(m: Moment) -> Array:
    """The curricula ask less than `stands` does, which the policy's noise would often spoil."""
    return risen(m) > 0.8


class Help(Curriculum):
    """An agent has a level of help for each side, which falls from 1 to 0 as it succeeds."""

    first = np.ones(len(_SIDES), np.float32)

    def after_episode(self, m: Moment, state: None, is_terminated: Array, key: Array) -> Array:
        change = jnp.where(_has_risen(m), -_FADE, _RETURN) * m.state(Fallen)
        return jnp.clip(m.lasting(self) + change, 0, 1)


class Strictness(Curriculum):
    """An agent's penalties grow while it gets up unaided, and shrink when it fails.

    Fixed ones that are high enough to make a robot gentle may also make it stay on its back.
    """

    first = _LEAST_STRICT

    def after_episode(self, m: Moment, state: None, is_terminated: Array, key: Array) -> Array:
        change = jnp.where(_has_risen(m), _TIGHTEN * (m.state(Assist, 0.0) == 0), -_RELENT)
        is_fall = 1 - m.state(Fallen)[_SIDES.index("crouch")]
        return jnp.clip(m.lasting(self) + is_fall * change, _LEAST_STRICT, 1)


def strictness(m: Moment) -> Array:
    return jnp.maximum(m.lasting(Strictness, 1.0), m.settings[PLAYING])


class Fallen(Event):
    """The robot starts as it lies after a fall. In practice it may also start crouched.

    Episodes that are played take other falls, in turn. The state is one-hot, over `_SIDES`.
    """

    def settings(self, robot: Robot) -> dict[str, Any]:
        """Many contacts need more iterations of the solver. A linkage has more already.

        A biped needs many frames, and takes longer steps of the physics.
        """
        physics = {"control.iterations": 3, "control.substeps": 2 if len(robot.legs) == 2 else 4}
        return {"recover.practice": 0.0} | ({} if robot.tied else physics)

    def limits(self, settings: Mapping[str, Any]) -> list[Limit]:
        return [Limit("recover.practice", 0, 1)]

    def reset(self, m: Moment, keys: Iterator[Array]) -> tuple[Any, Array]:
        if m.scene.course:
            raise UsageError("a robot gets up only on flat ground, so leave out terrain.*")
        place, chance = jax.random.uniform(next(keys), (2,))
        is_crouched = chance < _CROUCHED_SHARE * _practice(m)
        drawn = 2 * STARTS * is_crouched + (place * STARTS).astype(int)
        row = jnp.where(m.settings[PLAYING] > 0, STARTS + m.lasting(Turn, 0) % STARTS, drawn)
        qpos = jnp.asarray(m.scene.assets["starts"])[row]
        w, x, y, z = qpos[3:7]
        ahead, left, up = 2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)
        side = jnp.array([-ahead, ahead, abs(left), -up, up, 2 * is_crouched]).argmax()
        data = m.data.replace(qpos=m.data.qpos.at[: len(qpos)].set(qpos))
        return data, jnp.float32(side == np.arange(len(_SIDES)))


class Assist(Event):
    """In practice a force lifts the trunk, as a harness would. Its state is that force's share."""

    calm: ClassVar = {"recover.practice": 0.0}

    def settings(self, robot: Robot) -> dict[str, Any]:
        """With this force, a quadruped learns to wait until it is tipped over."""
        return {"recover.assist": 0.6 if len(robot.legs) == 2 else 0.0}

    def limits(self, settings: Mapping[str, Any]) -> list[Limit]:
        return [Limit("recover.assist", 0, 1)]

    def reset(self, m: Moment, keys: Iterator[Array]) -> tuple[Any, Array]:
        level = m.lasting(Help, Help.first) @ m.state(Fallen)
        return m.data, jnp.minimum(level, _practice(m)) * m.settings["recover.assist"]

    def step(self, m: Moment, state: Array, keys: Iterator[Array]) -> tuple[Any, Array]:
        body = 1 + max(m.robot.trunk, key=lambda ball: ball.centre[2]).link
        force = state * GRAVITY * m.robot.mass * np.array([0, 0, 1], np.float32)
        arm = _HOOK * m.robot.leg_length * m.data.xmat[body][:, 2]
        wrench = jnp.concatenate([force, jnp.cross(arm, force)])
        forces = jnp.zeros_like(m.data.xfrc_applied).at[body].set(wrench)
        return m.data.replace(xfrc_applied=forces), state


class Record(NamedTuple):
    steps: Array  # so far, with this one
    steps_down: Array  # before this one, until the robot first stood
    has_stood: Array
    was_too_fast: Array  # before this step
    velocity: Array  # of the base, as this step began


class Progress(Event):
    """It keeps the time, and notes when the robot first stands."""

    def settings(self, robot: Robot) -> dict[str, Any]:
        return {"recover.seconds": 8.0 if len(robot.legs) == 2 else 3.0, "recover.pace": 1.0}

    def limits(self, settings: Mapping[str, Any]) -> list[Limit]:
        return [Limit("recover.seconds", 0.1, 1000), Limit("recover.pace", 0.1, 10)]

    def reset(self, m: Moment, keys: Iterator[Array]) -> tuple[Any, Record]:
        none, never = jnp.int32(0), jnp.bool_(False)
        return m.data, Record(none, none, never, never, jnp.zeros(3))

    def step(self, m: Moment, state: Record, keys: Iterator[Array]) -> tuple[Any, Record]:
        return m.data, state._replace(steps=state.steps + 1, velocity=m.data.qvel[:3])

    def after_step(self, m: Moment, state: Record) -> Record:
        has_stood = state.has_stood | m.once(stands)
        steps_down = state.steps_down + ~has_stood
        return state._replace(steps_down=steps_down, has_stood=has_stood, was_too_fast=too_fast(m))


def too_fast(m: Moment) -> Array:
    """Return whether a joint has been over its speed limit in this episode."""
    return jnp.asarray(m.state(Progress).was_too_fast | (speed_shares(m).max() > 1))


class EarlyPush(Push):
    """Pushes end at the time limit, so that an episode's end shows how the robot comes to rest."""

    def settings(self, robot: Robot) -> dict[str, Any]:
        """A walker is pushed until it has to step. This robot is to keep its pose."""
        speed = (0.2 if len(robot.legs) == 2 else 0.4) * pace_of(robot)
        return super().settings(robot) | {"random.push": speed}

    def step(self, m: Moment, state: None, keys: Iterator[Array]) -> tuple[Any, None]:
        is_early = m.state(Progress).steps * m.seconds < m.settings["recover.seconds"]
        pushed, _ = super().step(m, state, keys)
        return m.data.replace(qvel=jnp.where(is_early, pushed.qvel, m.data.qvel)), None
