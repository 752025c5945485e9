"""A mirror map reads an env's `mirrored(obs, action)` as the row that each image comes from."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from sf_brax.config import reference
from sf_brax.envs import observation
from sf_brax.envs.shape import Floats, Observed

Sides = Sequence[Sequence[Observed]]  # the actor's entries, and the critic's own


def _rows(obs: Any, action: Any, sides: Sides) -> list[Floats]:
    rows = [[np.asarray(observation.entry(obs, x)).ravel() for x in side] for side in sides if side]
    return [*map(np.concatenate, rows), np.ravel(action)]


def _images(env: Any, template: Any, sides: Sides, power: int) -> tuple[list[Floats], ...]:
    """Return the rows before and after mirroring, when they hold 1, 2, 3... to a power."""
    action = np.zeros(env.action_size)
    leaves, tree = jax.tree.flatten((template, action))
    ends = np.cumsum([leaf.size for leaf in leaves])
    numbers = np.split(np.arange(1, ends[-1] + 1, dtype=np.float32) ** power, ends[:-1])
    arrays = [
        jax.device_put(x.reshape(leaf.shape)) for x, leaf in zip(numbers, leaves, strict=True)
    ]
    obs, action = jax.tree.unflatten(tree, arrays)
    before = _rows(obs, action, sides)  # now, since the method may update a dictionary in place
    obs, action = env.mirrored(obs, action)
    return before, _rows(obs, action, sides)


def _probed(env: Any, template: Any, sides: Sides) -> tuple[int, ...]:
    mirror: list[int] = []
    probes = *_images(env, template, sides, 1), *_images(env, template, sides, -1)
    for before, after, other, other_after in zip(*probes, strict=True):
        rows = {number: row for row, number in enumerate(before)}
        if after.shape != before.shape or not rows.keys() >= set(abs(after)):
            raise ValueError("it may only reorder and negate what each network reads")
        sources, signs = np.array([rows[x] for x in abs(after)]), np.sign(after).astype(int)
        if (other_after != signs * other[sources]).any():
            raise ValueError("its order and its signs depend on the values")
        if (signs * after[sources] != before).any():
            raise ValueError("the image of an image must be the original")
        mirror += (signs * (1 + len(mirror) + sources)).tolist()
    return tuple(mirror)


def mirror_of(env: Any, template: Any, sides: Sides) -> tuple[tuple[int, ...], str]:
    """Return `EnvShape.mirror` and `no_mirror`. Only a run that asks for symmetry is refused."""
    if not callable(getattr(env, "mirrored", None)):
        return (), "it has no method mirrored(obs, action)"
    try:
        return _probed(env, template, sides), ""
    except Exception as error:
        return (), f"its mirrored(obs, action) fails with {reference.described(error)}"
