"""This module names the usual mistakes in a clip: it undoes each, and sees if the motion gains.

No pose is wrong in itself, as a robot may lie or stand on its hands. But in a real motion the
joints are within their limits, and some part rests on the ground without sliding.
"""

import json
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
from scipy.spatial.transform import Rotation

from sf_brax.clips.checks import MOST_OFFSET, balls_of, within_limits
from sf_brax.clips.columns import DEPTH_FIRST, Layout, Order
from sf_brax.clips.kinematics import ball_centres, rotations, with_root
from sf_brax.clips.settings import BREADTH_FIRST
from sf_brax.clips.take import BadClip
from sf_brax.robots.motors import GRAVITY
from sf_brax.robots.skeleton import Floats

_SAMPLES = 100  # pairs of frames
_PLAUSIBLE, _ALIKE = 0.06, 0.005  # a misfit that needs no explanation, and a difference of none
_EXPLAINED, _GAIN = 0.4, 0.5  # the most misfit that a correction may leave, and the largest share
_UPRIGHT = 0.5  # the cosine of the largest tilt
_FAR = 3  # times the standing height, from which the root may be in other units
_UNITS = (("centimetres", 100), ("millimetres", 1000))
_Y_UP = Rotation.from_euler("x", 90, degrees=True)


class _Reading(NamedTuple):
    root: Floats
    angles: Floats
    order: Order


def _misfit(layout: Layout, reading: _Reading, fps: float, offset: float = MOST_OFFSET) -> float:
    """Add the angles past the limits, the gap to the ground and the sliding, without units.

    The ground may be off by `offset`, in lengths of the leg.
    """
    robot, balls = layout.robot, balls_of(layout.robot)
    qpos = layout.qpos(*reading)
    beyond = abs(qpos - within_limits(robot, qpos)).max(1).mean()
    first, second = np.split(ball_centres(robot, qpos, balls), 2)
    heights = first[..., 2] - [x.radius for x in balls]
    lowest = heights.min(1)
    is_low = heights < lowest[:, None] + 0.05 * robot.leg_length
    speeds = np.where(is_low, np.linalg.norm(second - first, axis=2) * fps, np.inf).min(1)
    sliding = 0.0 if robot.wheels else np.median(speeds) / np.sqrt(GRAVITY * robot.leg_length)
    gaps = lowest / robot.leg_length
    return float(
        beyond + np.median(abs(gaps - np.clip(np.median(gaps), -offset, offset))) + sliding
    )


def _is_upright(layout: Layout, reading: _Reading) -> npt.NDArray[np.bool_]:
    return np.asarray(rotations(layout.qpos(*reading)).as_matrix()[:, 2, 2] > _UPRIGHT)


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
    if kind == DEPTH_FIRST:
        return f"has its joints in {kind}. Leave out motion.joints."
    return f"has its joints in {kind}. Set motion.joints to {json.dumps(order)}."


def _corrections(
    reading: _Reading, orders: dict[str, Order], height: float
) -> Iterator[tuple[str, _Reading]]:
    """Yield the reading with one mistake undone, after that mistake's message."""
    for message, root in _turns(reading.root):
        yield message, reading._replace(root=root)
    is_far = np.median(abs(reading.root[:, 2])) > _FAR * height
    for unit, factor in _UNITS if is_far else ():
        scaled = np.hstack([reading.root[:, :3] / factor, reading.root[:, 3:]])
        message = f"has its positions in {unit}. Divide them by {factor}, to get metres."
        for also, root in [("", scaled), *_turns(scaled)]:
            yield message + f" It also {also}" * bool(also), reading._replace(root=root)
    for kind, order in orders.items():
        if order != reading.order:
            yield _reordering(kind, order), reading._replace(order=order)


def _check_radians(layout: Layout, reading: _Reading) -> None:
    robot, qpos = layout.robot, layout.qpos(*reading)
    limited = [7 + k for k in robot.actuated if np.isfinite(robot.joints[k].limits).all()]
    if limited and np.median(abs(qpos[:, limited]).max(1)) > 2 * np.pi:
        raise BadClip("has its angles in degrees. Multiply them by pi / 180, to get radians.")


def check_mistakes(
    layout: Layout, root: Floats, angles: Floats, orders: dict[str, Order], fps: float
) -> None:
    """The first of the `orders` is the one in which the take is read."""
    firsts = np.unique(np.linspace(0, len(root) - 2, _SAMPLES).astype(int))
    frames = np.concatenate([firsts, firsts + 1])
    reading = _Reading(root[frames], angles[frames], next(iter(orders.values())))
    _check_radians(layout, reading)
    misfit, is_down = _misfit(layout, reading, fps), not _is_upright(layout, reading).any()
    if misfit < _PLAUSIBLE and not is_down:
        return
    corrections = _corrections(reading, orders, layout.robot.height)
    ranked = [(_misfit(layout, x, fps), text, x) for text, x in corrections]
    left, message, corrected = min(ranked, key=lambda x: x[0])
    before, after = (_misfit(layout, x, fps, np.inf) for x in (reading, corrected))
    is_as_steady = after < before + _ALIKE  # or it has only come nearer to the ground, by chance
    fits_better = misfit > _PLAUSIBLE and left < min(_EXPLAINED, _GAIN * misfit) and is_as_steady
    stands_up = is_down and left < _PLAUSIBLE and _is_upright(layout, corrected).all()
    if fits_better or stands_up:
        raise BadClip(message)
