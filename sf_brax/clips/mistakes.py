"""This module names the usual mistakes in a clip: it undoes each, and sees if the motion gains.

No pose is wrong in itself, as a robot may lie or stand on its hands. But in a real motion the
joints are within their limits, and some part rests on the ground without sliding.
"""

import json
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from sf_brax.clips.checks import balls_of, within_limits
from sf_brax.clips.columns import DEPTH_FIRST, Layout, Order
from sf_brax.clips.kinematics import ball_centres, rotations, with_root
from sf_brax.clips.settings import BREADTH_FIRST
from sf_brax.clips.take import BadClip
from sf_brax.robots.motors import GRAVITY
from sf_brax.robots.skeleton import Floats

_SAMPLES = 100  # pairs of frames
_PLAUSIBLE = 0.06  # a misfit that needs no explanation
_EXPLAINED, _GAIN = 0.4, 0.5  # the most that a mistake leaves of it, and of its share
_Y_UP = Rotation.from_euler("x", 90, degrees=True)


class _Reading(NamedTuple):
    root: Floats
    angles: Floats
    order: Order


def _misfit(layout: Layout, reading: _Reading, fps: float) -> float:
    """Add the angles past the limits, the gap to the ground and the sliding, without units."""
    robot, balls = layout.robot, balls_of(layout.robot)
    qpos = layout.qpos(*reading)
    beyond = abs(qpos - within_limits(robot, qpos)).max(1).mean()
    first, second = np.split(ball_centres(robot, qpos, balls), 2)
    heights = first[..., 2] - [x.radius for x in balls]
    lowest = heights.min(1)
    is_low = heights < lowest[:, None] + 0.05 * robot.leg_length
    speeds = np.where(is_low, np.linalg.norm(second - first, axis=2) * fps, np.inf).min(1)
    sliding = 0.0 if robot.wheels else np.median(speeds) / np.sqrt(GRAVITY * robot.leg_length)
    return float(beyond + np.median(abs(lowest)) / robot.leg_length + sliding)


def _turns(root: Floats) -> list[tuple[str, Floats]]:
    """Return the root with each mistake in its axes undone, after the mistake's message."""
    upright, turned = _Y_UP.apply(root[:, :3]), _Y_UP * rotations(root)
    swapped = (
        "has its quaternion in the wrong order. CSV files and pickles have xyzw, and .npz files "
        "wxyz. Reorder it, or name the columns of a CSV file in a header, as in qw,qx,qy,qz."
    )
    y_up = "has y up. Turn the root's position and quaternion by 90 degrees about x, so that z is."
    return [
        (swapped, root[:, [0, 1, 2, 4, 5, 6, 3]]),
        (swapped, root[:, [0, 1, 2, 6, 3, 4, 5]]),
        (y_up, with_root(root, upright, turned)),
        (y_up, with_root(root, upright, turned * _Y_UP.inv())),
        (y_up, np.hstack([upright, root[:, 3:]])),
    ]


def _reordering(kind: str, order: Order) -> str:
    if kind == BREADTH_FIRST:
        return f'has its joints breadth first, as Isaac Lab does. Set motion.joints to "{kind}".'
    fix = "Leave out motion.joints" if kind == DEPTH_FIRST else "Set motion.joints to"
    return f"has its joints in {kind}. {fix}{f' {json.dumps(order)}' * (kind != DEPTH_FIRST)}."


def _corrections(reading: _Reading, orders: dict[str, Order]) -> Iterator[tuple[str, _Reading]]:
    """Yield the reading with one mistake undone, after that mistake's message."""
    for message, root in _turns(reading.root):
        yield message, reading._replace(root=root)
    for kind, order in orders.items():
        if order != reading.order:
            yield _reordering(kind, order), reading._replace(order=order)


def _check_units(layout: Layout, reading: _Reading) -> None:
    robot, qpos = layout.robot, layout.qpos(*reading)
    limited = [7 + k for k in robot.actuated if np.isfinite(robot.joints[k].limits).all()]
    if limited and np.median(abs(qpos[:, limited]).max(1)) > 2 * np.pi:
        raise BadClip("has its angles in degrees. Multiply them by pi / 180, to get radians.")
    heights = np.median(abs(reading.root[:, 1:3]), axis=0) / robot.height  # y may be up
    if heights[1] > 10 and not 0.1 < heights[0] < 2 or heights[1] > 30:
        unit, factor = ("millimetres", 1000) if heights[1] > 250 else ("centimetres", 100)
        raise BadClip(f"seems to have its positions in {unit}. Divide them by {factor}.")


def check_mistakes(
    layout: Layout, root: Floats, angles: Floats, orders: dict[str, Order], fps: float
) -> None:
    """The first of the `orders` is the one in which the take is read."""
    firsts = np.unique(np.linspace(0, len(root) - 2, _SAMPLES).astype(int))
    frames = np.concatenate([firsts, firsts + 1])
    reading = _Reading(root[frames], angles[frames], next(iter(orders.values())))
    _check_units(layout, reading)
    if (misfit := _misfit(layout, reading, fps)) < _PLAUSIBLE:
        return
    left, message = min(
        (_misfit(layout, x, fps), text) for text, x in _corrections(reading, orders)
    )
    if left < min(_EXPLAINED, _GAIN * misfit):
        raise BadClip(message)
