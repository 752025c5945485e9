"""This command term draws what is asked at each reset, and again on a timer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.robots.robot import Robot
from sf_brax.robots.skeleton import Floats
from sf_brax.tasks.moment import Moment
from sf_brax.tasks.scene import Scene
from sf_brax.tasks.terms import Command


@dataclass(frozen=True, eq=False)
class Goal(Command):
    """`draw` takes a moment and a key. `success` says whether a moment meets the goal.

    One that `is_place` begins with a point in the world, which a viewer draws.
    """

    draw: Callable[[Moment, Array], Any]
    success: Callable[[Moment], Any] | None = None
    is_velocity: bool = False
    is_place: bool = False

    calm: ClassVar = {"commands.seconds": 1e9}

    def settings(self, robot: Robot) -> dict[str, Any]:
        return {"commands.seconds": 5.0}

    def reset(self, m: Moment, keys: Iterator[Array]) -> Array:
        return jnp.asarray(self.draw(m, next(keys)), jnp.float32).ravel()

    def step(self, m: Moment, state: Array, keys: Iterator[Array]) -> Array:
        is_due = jax.random.uniform(next(keys)) * m.settings["commands.seconds"] < m.seconds
        return jnp.where(is_due, self.reset(m, keys), state)

    def metrics(self, m: Moment) -> dict[str, Array]:
        return {"success": jnp.float32(self.success(m))} if self.success else {}

    def target(self, scene: Scene, state: Floats) -> Floats | None:
        """A goal of two numbers lies on the floor."""
        return np.append(state, scene.floor)[:3] if self.is_place else None
