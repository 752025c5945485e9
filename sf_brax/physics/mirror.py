"""A robot's left-right symmetry: its reflection in its base's x-z plane."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

_FREE, _SLIDE = 0, 2  # MuJoCo's kinds of joint
_ACROSS = np.array([1, -1, 1])
_NEAR = 0.03  # of the robot's size: makers' models are seldom exact
_PARALLEL = 0.995
_ALONG = 0.8  # the share of an offset along a joint's axis that is overlooked


class Asymmetric(ValueError):
    """This error names a part that has no mirror image."""


@dataclass(frozen=True)
class Swap:
    """A signed permutation: entry `k` of the image is `signs[k] * x[sources[k]]`."""

    sources: tuple[int, ...]
    signs: tuple[int, ...]

    @classmethod
    def flipping(cls, *signs: int) -> Swap:
        return cls(tuple(range(len(signs))), signs)

    @classmethod
    def joined(cls, *parts: Swap) -> Swap:
        """Return the swap for arrays laid end to end."""
        sources: list[int] = []
        for part in parts:
            sources += [len(sources) + k for k in part.sources]
        return cls(tuple(sources), tuple(sign for part in parts for sign in part.signs))

    def of_each(self, inner: Swap) -> Swap:
        """Return the swap for an array with what `inner` mirrors for each of our entries."""
        size = len(inner.sources)
        sources = tuple(size * outer + k for outer in self.sources for k in inner.sources)
        return Swap(sources, tuple(a * b for a in self.signs for b in inner.signs))

    def __call__(self, x: Any) -> Any:
        return x[..., np.array(self.sources, int)] * np.array(self.signs, np.int8)


SCALAR = Swap.flipping(1)
VECTOR = Swap.flipping(1, -1, 1)  # a position, a velocity or a force
SPIN = Swap.flipping(-1, 1, -1)  # an angular velocity or a torque
COMMAND = Swap.flipping(1, -1, -1)  # forwards, to the left, and turning left


def _at_rest(model: Any) -> Any:
    """Return the model's data in its reference pose, with its base at the origin."""
    import mujoco

    data = mujoco.MjData(model)
    if model.njnt and model.jnt_type[0] == _FREE:
        data.qpos[:7] = 0, 0, 0, 1, 0, 0, 0
    mujoco.mj_kinematics(model, data)
    return data


def paired(places: Any, fits: Any, names: Sequence[str], size: float) -> tuple[int, ...]:
    """Pair each place with the nearest to its reflection among those that `fits` allows."""
    gaps = np.linalg.norm(places[:, None] * _ACROSS - places, axis=2)
    gaps = np.where(fits, gaps, np.inf)
    partners = gaps.argmin(1)
    for k, partner in enumerate(partners):
        if gaps[k, partner] > _NEAR * size or partners[partner] != k:
            raise Asymmetric(f"{names[k]} has no mirror image")
    return tuple(map(int, partners))


def joint_swap(model: Any, among: Sequence[int] | None = None) -> Swap:
    """Mirror the hinges and slides after a free joint: positions, velocities and torques alike.

    `among` picks some of them, counted from the first, and the others then need no image.
    """
    data, joints = _at_rest(model), np.flatnonzero(model.jnt_type != _FREE)
    joints = joints if among is None else joints[list(among)]
    axes, slides = data.xaxis[joints], model.jnt_type[joints] == _SLIDE
    alignment = np.where(slides[:, None], axes * _ACROSS, -axes * _ACROSS) @ axes.T
    depths = np.zeros(model.nv)
    for dof, parent in enumerate(model.dof_parentid):
        depths[dof] = 1 + depths[parent] if parent >= 0 else 0
    depths = depths[model.jnt_dofadr[joints]]
    fits = (abs(alignment) > _PARALLEL) & (depths[:, None] == depths) & (slides[:, None] == slides)
    names = [f"the joint {model.joint(k).name or k}" for k in joints]
    places = data.xanchor[joints]
    if among is not None:  # it hardly matters where along its axis a joint is placed
        places = places - _ALONG * axes * (places * axes).sum(1, keepdims=True)
    partners = paired(places, fits, names, np.ptp(data.xpos[1:], axis=0).max())
    return Swap(partners, tuple(int(np.sign(alignment[k, x])) for k, x in enumerate(partners)))


def geom_swap(model: Any, geoms: Sequence[int]) -> Swap:
    """Return the swap of one number for each of these geoms, such as the feet."""
    data, names = _at_rest(model), [f"the geom {model.geom(k).name or k}" for k in geoms]
    size = np.ptp(data.xpos[1:], axis=0).max()
    return Swap(paired(data.geom_xpos[list(geoms)], True, names, size), (1,) * len(geoms))
