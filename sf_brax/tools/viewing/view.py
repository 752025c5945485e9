"""The angle from which an env is seen, and the ground beneath it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sf_brax.tools.viewing.height_field import HeightField
from sf_brax.tools.viewing.parts import HEIGHT_FIELD, PLANE, Flags

_FREE, _SLIDE, _HINGE = 0, 2, 3  # mjtJoint
_FLOOR_IF_NONE = -0.7  # below a pole that hangs down
_TILES = (0.02, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 5.0)


@dataclass(frozen=True)
class View:
    """A camera's angles, in degrees. At an azimuth of 0 the x axis points to the right."""

    azimuth: float = 18.0
    elevation: float = 11.0
    follows: bool = True
    tile: float = 0.5  # the side of the floor's squares, in metres


BRAX_VIEWS = {
    "ant": View(25, 28, tile=1.0),
    "halfcheetah": View(tile=1.0),  # at its speed, smaller squares would seem to run backwards
    "hopper": View(),
    "humanoid": View(35, 11, tile=1.0),
    "humanoidstandup": View(35, 18),
    "inverted_double_pendulum": View(follows=False),
    "inverted_pendulum": View(follows=False),
    "pusher": View(115, 35, follows=False, tile=0.25),
    "reacher": View(0, 62, follows=False, tile=0.1),
    "swimmer": View(10, 50, tile=1.0),
    "walker2d": View(),
}


def robot_size(model: Any, data: Any, is_robot: Flags) -> float:
    """Return the diagonal of a box around these bodies, for `data` after `mj_kinematics`."""
    geoms = is_robot[model.geom_bodyid]
    reach = model.geom_rbound[geoms, None] / 2
    points = np.vstack([data.xpos[is_robot], *(data.geom_xpos[geoms] + s * reach for s in (-1, 1))])
    return max(float(np.linalg.norm(np.ptp(points, axis=0))), 0.05)


def view_of(model: Any, data: Any, size: float, is_object: Flags) -> View:
    """Follow a robot that can travel, and look down on one that moves in a level plane."""
    own = ~is_object[model.jnt_bodyid]
    roots, axes = model.body_rootid[model.jnt_bodyid[own]], np.abs(data.xaxis[own])
    kinds, upright = model.jnt_type[own], axes[:, 2]
    is_loose = (kinds == _FREE) | ((kinds == _SLIDE) & (model.jnt_limited[own] == 0))
    follows = bool(is_loose[roots == np.bincount(roots).argmax()].any())
    tile = min(_TILES, key=lambda side: abs(math.log(2.5 * side / size)))
    if np.where(kinds == _HINGE, upright > 0.99, (kinds == _SLIDE) & (upright < 0.01)).all():
        return View(10, 55, follows, tile)
    is_planar = np.where(kinds == _HINGE, axes[:, 1] > 0.99, kinds == _SLIDE).all()
    return View(follows=follows, tile=tile) if is_planar else View(35, 18, follows, tile)


def ground_of(model: Any, data: Any, lowest: float) -> tuple[float, HeightField | None]:
    """Find the floor: a height field's lowest, or a level plane, or else below `lowest`."""
    is_level = data.geom_xmat[:, 8] > 0.999
    for geom in np.flatnonzero(is_level & (model.geom_type == HEIGHT_FIELD))[:1]:
        field, place = model.hfield(model.geom_dataid[geom]), data.geom_xpos[geom]
        heights = place[2] + field.size[2] * np.array(field.data)
        spacing = 2 * field.size[:2] / np.maximum(np.array(heights.shape[::-1]) - 1, 1)
        return float(heights.min()), HeightField(heights, place[:2] - field.size[:2], spacing)
    planes = data.geom_xpos[is_level & (model.geom_type == PLANE), 2]
    return float(next(iter(planes), min(_FLOOR_IF_NONE, lowest))), None
