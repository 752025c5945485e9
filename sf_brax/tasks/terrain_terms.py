"""Terrain brings two terms: a curriculum of levels, and a way back from its edge."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.tasks.terms import Curriculum, Event

if TYPE_CHECKING:
    from sf_brax.tasks.moment import Moment
    from sf_brax.tasks.terms import Keys

_PROMOTED, _DEMOTED = 0.7, 0.5  # an episode's mean score


@dataclass(frozen=True, eq=False)
class TerrainLevels(Curriculum):
    """`score` says from 0 to 1 how well a moment does the task. By default, staying up is all."""

    score: Callable[[Moment], Any] = lambda m: 1.0

    def reset(self, m: Moment, keys: Keys) -> dict[str, Array]:
        return dict.fromkeys(("earned", "steps"), jnp.float32(0))

    def step(self, m: Moment, state: dict[str, Array], keys: Keys) -> dict[str, Array]:
        return {"earned": state["earned"] + self.score(m), "steps": state["steps"] + 1}

    def after_episode(self, m: Moment, state: Any, is_terminated: Array, key: Array) -> Array:
        """An agent goes up for a high score, and down for a fall. The top leads to any level."""
        levels, share = m.settings["terrain.levels"], state["earned"] / state["steps"]
        fails = is_terminated | (share < _DEMOTED)
        level = jnp.maximum(m.lasting(self) + jnp.where(fails, -1, share > _PROMOTED), 0)
        return jnp.where(level < levels, level, jax.random.randint(key, (), levels // 3, levels))


class WrapAround(Event):
    """A robot that leaves the tiles returns on their other side. The state is how far it went."""

    def reset(self, m: Moment, keys: Keys) -> tuple[Any, Array]:
        return m.data, jnp.zeros(3)

    def step(self, m: Moment, state: Array, keys: Keys) -> tuple[Any, Array]:
        assert m.scene.course is not None
        place, extent = m.data.qpos[:2], np.array(m.scene.course.extent, np.float32)
        shift = jnp.append(jnp.where(abs(place) > extent, -2 * jnp.sign(place) * extent, 0), 0)
        return m.data.replace(qpos=m.data.qpos.at[:3].add(shift)), shift
