"""These events draw an object for each episode, and track it as a camera would."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from mujoco.mjx._src import math

from sf_brax.config.limits import Limit
from sf_brax.robots.robot import Robot
from sf_brax.tasks.misreading import steps_in
from sf_brax.tasks.moment import Moment
from sf_brax.tasks.randomisation import between
from sf_brax.tasks.scene import Scene
from sf_brax.tasks.terms import Event

_DRAWN = ("size", "mass", "friction")


@dataclass(frozen=True, eq=False)
class DrawnObject(Event):
    """Its state holds factors on the size, mass and friction of an object of one primitive."""

    name: str

    calm: ClassVar = {f"random.object_{x}": [1.0, 1.0] for x in _DRAWN}

    def settings(self, robot: Robot) -> dict[str, Any]:
        ranges = [0.85, 1.15], [0.5, 2.0], [0.6, 1.2]
        return {f"random.object_{x}": each for x, each in zip(_DRAWN, ranges, strict=True)}

    def limits(self, settings: Mapping[str, Any]) -> list[Limit]:
        ends = (0.25, 2), (0.05, 50), (0.05, 5)
        return [Limit(f"random.object_{x}", *y, True) for x, y in zip(_DRAWN, ends, strict=True)]

    def reset(self, m: Moment, keys: Iterator[Array]) -> tuple[Any, dict[str, Array]]:
        return m.data, {x: between(next(keys), m.settings[f"random.object_{x}"]) for x in _DRAWN}

    def model(self, m: Moment, state: dict[str, Array], model: Any) -> Any:
        size, mass, body = state["size"], state["mass"], m.scene.body(self.name)
        geom = int(model.body_geomadr[body])
        return model.replace(
            geom_size=model.geom_size.at[geom].multiply(size),
            geom_rbound=model.geom_rbound.at[geom].multiply(size),
            geom_friction=model.geom_friction.at[geom, 0].multiply(state["friction"]),
            body_mass=model.body_mass.at[body].multiply(mass),
            body_inertia=model.body_inertia.at[body].multiply(mass * size**2),
        )

    def scales(self, scene: Scene, state: Any) -> Mapping[str, Any]:
        return {self.name: state["size"]}


class Track(NamedTuple):
    past: Array  # [step, 7]: the object's true positions and quaternions, newest first
    delay: Array
    offset: Array  # of the position, as a calibration leaves it
    noise: Array  # of this step's position and rotation, from -1 to 1


@dataclass(frozen=True, eq=False)
class Tracker(Event):
    """A tracker reads a free object's pose late, with a lasting offset and with fresh noise."""

    name: str

    calm: ClassVar = {
        "random.tracker_delay": [0.0, 0.0],
        "random.tracker_offset": 0.0,
        "noise.tracker_position": 0.0,
        "noise.tracker_rotation": 0.0,
    }

    def settings(self, robot: Robot) -> dict[str, Any]:
        return dict(zip(self.calm, ([0.02, 0.1], 0.002, 0.003, 0.05), strict=True))

    def limits(self, settings: Mapping[str, Any]) -> list[Limit]:
        most, hint = settings["control.max_delay"], "For a longer one, raise control.max_delay."
        offset = Limit("random.tracker_offset", 0, 0.1)
        return [Limit("random.tracker_delay", 0, most, True, hint), offset]

    def _pose(self, m: Moment) -> Array:
        row = m.scene.first_qpos(self.name)
        return jnp.asarray(m.data.qpos[row : row + 7])

    def reset(self, m: Moment, keys: Iterator[Array]) -> tuple[Any, Track]:
        past = jnp.tile(self._pose(m), (steps_in(m.settings["control.max_delay"], m), 1))
        delay = between(next(keys), m.settings["random.tracker_delay"])
        offset = between(next(keys), (-1, 1), 3) * m.settings["random.tracker_offset"]
        return self.step(m, Track(past, delay, offset, jnp.zeros(6)), keys)

    def step(self, m: Moment, state: Track, keys: Iterator[Array]) -> tuple[Any, Track]:
        return m.data, state._replace(noise=jax.random.uniform(next(keys), (6,), minval=-1))

    def after_step(self, m: Moment, state: Track) -> Track:
        return state._replace(past=jnp.vstack([self._pose(m), state.past])[:-1])

    def read(self, m: Moment) -> tuple[Array, Array]:
        """Return the position and the rotation that it gives now."""
        past, delay, offset, noise = m.state(self)
        ages, noise = np.arange(len(past) + 1), noise * m.settings["noise.level"]
        pose = jnp.maximum(1 - abs(ages - delay / m.seconds), 0) @ jnp.vstack([self._pose(m), past])
        position = pose[:3] + offset + noise[:3] * m.settings["noise.tracker_position"]
        error = jnp.append(1, noise[3:] * m.settings["noise.tracker_rotation"] / 2)
        turn = math.quat_mul(pose[3:], error)
        return position, math.quat_to_mat(turn) / (turn @ turn)
