"""The usual events are the start, domain randomisation, pushes, and the gait's clock."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.robots.robot import Robot
from sf_brax.tasks.settings import pace_of
from sf_brax.tasks.terms import Event
from sf_brax.tasks.terrain_terms import TerrainLevels

if TYPE_CHECKING:
    from sf_brax.tasks.moment import Moment
    from sf_brax.tasks.terms import Keys


def between(key: Array, ends: Sequence[Any], *shape: int) -> Array:
    return jnp.asarray(ends[0] + (ends[1] - ends[0]) * jax.random.uniform(key, shape))


@dataclass(frozen=True, eq=False)
class OnReset(Event):
    """`change` takes a moment and a key, and gives the data with which the episode starts."""

    change: Callable[[Moment, Array], Any]

    def reset(self, m: Moment, keys: Keys) -> tuple[Any, None]:
        return self.change(m, next(keys)), None


class Start(Event):
    """The robot starts near its pose. One that walks faces anywhere, on a tile of its level."""

    def settings(self, robot: Robot) -> dict[str, Any]:
        return {"random.start": 0.2}

    def _base(self, m: Moment, turn_key: Array, tile_key: Array) -> Array:
        place, half_turn, length = jnp.zeros(3), between(turn_key, (0, np.pi)), m.robot.leg_length
        if m.scene.course:
            starts = jnp.asarray(m.scene.course.starts, jnp.float32)
            column = jax.random.randint(tile_key, (), 0, starts.shape[1])
            place = place.at[:2].set(starts[m.lasting(TerrainLevels, -1), column])
        around = place + length * np.array([[x, y, 0] for x, y in np.ndindex(3, 3)], np.float32)
        floor = m.ground(around - length * np.array([1, 1, 0], np.float32)).max()
        turn = jnp.array([jnp.cos(half_turn), 0, 0, jnp.sin(half_turn)])
        return jnp.concatenate([place.at[2].set(floor + 1.02 * m.robot.height), turn])

    def reset(self, m: Moment, keys: Keys) -> tuple[Any, None]:
        robot, (key, *others) = m.robot, jax.random.split(next(keys), 3)
        reach = jnp.asarray(robot.column("swing")) * m.settings["random.start"]
        qpos = robot.column("pose") + reach * between(key, (-1, 1), len(reach))
        qpos = jnp.clip(qpos, *np.array([joint.limits for joint in robot.joints], np.float32).T)
        qpos = jnp.append(self._base(m, *others), qpos) if robot.floats else qpos
        return m.data.replace(qpos=jnp.append(qpos, m.data.qpos[len(qpos) :])), None


class Randomisation(Event):
    """Its state is this episode's masses, gains and delay, and a walker's friction and payload."""

    calm: ClassVar = {f"random.{name}": [1.0, 1.0] for name in ("mass", "gains", "friction")} | {
        "random.payload": [0.0, 0.0],
        "random.delay": [0.0, 0.0],
        "random.centre": 0.0,
    }

    def settings(self, robot: Robot) -> dict[str, Any]:
        values: dict[str, Any] = {"mass": [0.9, 1.1], "gains": [0.85, 1.15], "delay": [0.0, 0.015]}
        if robot.floats:
            values |= {"friction": [0.4, 1.2], "payload": [-0.05, 0.15]}
            values["centre"] = 0.05 * robot.leg_length
        return {f"random.{name}": value for name, value in values.items()}

    def reset(self, m: Moment, keys: Keys) -> tuple[Any, dict[str, Array]]:
        each, settings, joints = jax.random.split(next(keys), 7), m.settings, len(m.robot.joints)
        drawn = {
            "masses": between(each[0], settings["random.mass"], len(m.robot.links)),
            "kp": between(each[1], settings["random.gains"], joints),
            "kd": between(each[2], settings["random.gains"], joints),
            "delay": between(each[3], settings["random.delay"]),
        }
        if m.robot.floats:
            drawn["friction"] = between(each[4], settings["random.friction"])
            drawn["payload"] = between(each[5], settings["random.payload"])
            drawn["centre"] = between(each[6], (-1, 1), 3) * settings["random.centre"]
        return m.data, drawn

    def model(self, m: Moment, state: dict[str, Array], model: Any) -> Any:
        """The payload is a share of the whole mass. The heaviest link gets it, and is shifted."""
        robot = m.robot
        factors = jnp.concatenate([jnp.ones(1), state["masses"], jnp.ones(len(m.scene.objects))])
        kp = np.array(robot.column("kp"), np.float32) * state["kp"]
        kd = np.array(robot.column("kd") - robot.column("damping"), np.float32) * state["kd"]
        changes = {
            "body_mass": model.body_mass * factors,
            "body_inertia": model.body_inertia * factors[:, None],
            "actuator_gainprm": model.actuator_gainprm.at[:, 0].set(kp),
            "actuator_biasprm": model.actuator_biasprm.at[:, 1].set(-kp).at[:, 2].set(-kd),
        }
        if robot.floats:
            trunk = 1 + int(np.argmax([link.mass for link in robot.links]))
            own = changes["body_mass"][trunk]
            loaded = jnp.maximum(own + state["payload"] * robot.mass, 0.1 * own)
            changes["body_mass"] = changes["body_mass"].at[trunk].set(loaded)
            changes["body_ipos"] = model.body_ipos.at[trunk].add(state["centre"])
            changes["geom_friction"] = model.geom_friction.at[0, 0].set(state["friction"])
        return model.replace(**changes)


class Push(Event):
    """Now and then the base's speed along the ground jumps."""

    calm: ClassVar = {"random.push": 0.0}

    def settings(self, robot: Robot) -> dict[str, Any]:
        speed = (0.4 if len(robot.legs) == 2 else 0.7) * pace_of(robot)
        return {"random.push": speed, "random.push_seconds": 6.0}

    def step(self, m: Moment, state: None, keys: Keys) -> tuple[Any, None]:
        chance, *push = jax.random.uniform(next(keys), (3,))
        is_due = chance * m.settings["random.push_seconds"] < m.seconds
        change = jnp.where(is_due, m.settings["random.push"] * (2 * jnp.array(push) - 1), 0)
        return m.data.replace(qvel=m.data.qvel.at[:2].add(change)), None


class Clock(Event):
    """Its state runs from 0 to 1 in each stride, or in each second if the robot has no legs."""

    def settings(self, robot: Robot) -> dict[str, Any]:
        if not robot.floats:
            return {}
        share = 0.42 if len(robot.legs) == 2 else 0.5
        return {"gait.frequency": share * math.sqrt(9.81 / robot.leg_length)}

    def reset(self, m: Moment, keys: Keys) -> tuple[Any, Array]:
        return m.data, jnp.float32(0)

    def step(self, m: Moment, state: Array, keys: Keys) -> tuple[Any, Array]:
        return m.data, (state + m.settings.get("gait.frequency", 1.0) * m.seconds) % 1


class FeetBefore(Event):
    """Its state is where the feet were when the step began."""

    def reset(self, m: Moment, keys: Keys) -> tuple[Any, Array]:
        return m.data, m.feet

    def after_step(self, m: Moment, state: Array) -> Array:
        return m.feet
