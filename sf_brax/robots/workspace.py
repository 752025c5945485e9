"""An arm's workspace is a box over the table, all through which its hand can point down."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sf_brax.errors import UsageError
from sf_brax.robots.chain import Chain
from sf_brax.robots.gripper import Gripper
from sf_brax.robots.robot import Robot
from sf_brax.robots.skeleton import SLIDE, Floats, joints_to

LEAST_LIFT = 0.05  # metres. A goal is further from the table than success allows an object to be
# These are shares of the reach.
_DISTANCES = (0.5, 0.42, 0.58, 0.34, 0.66)  # of the box's middle from the base, the best first
_HALF_WIDTH, _HEIGHT, _SPEED = 0.14, 0.28, 0.4
_MISS = 0.005
_SCALES = (1.0, 0.75, 0.5)  # of the box
_YAW, _YAW_SPEED = 1.0, 1.5  # radians either way, and rad/s
_JOINT_SPEED = 3.0  # rad/s
_TILT_ON_TABLE, _TILT_ABOVE = np.cos(np.radians([10, 40]))
_HEADINGS = np.array([[1.0, 0], [0, -1], [0, 1], [-1, 0]])
_SEEDS, _TRIED = 48, 6  # poses from which the ready one is sought, and how many are then tried


class Workspace(NamedTuple):
    """A box is `[2, 3]`: its lowest corner, and its highest. An aim is a place and a yaw."""

    table: float  # its height
    places: Floats  # the box in which an object's middle starts
    goals: Floats
    ready: Floats  # the aim of the ready pose
    low: Floats  # the limits of the aim
    high: Floats
    speeds: Floats  # of the aim


def _random_poses(chain: Chain, count: int) -> Floats:
    low, high = np.maximum(chain.low, -np.pi), np.minimum(chain.high, np.pi)
    return np.random.RandomState(0).uniform(low, high, (count, len(low)))


def chain_of(robot: Robot, gripper: Gripper, depth: float) -> Chain:
    """Return the arm, whose grasp point lies this far behind the fingertips."""
    numbers = joints_to(robot.links, gripper.hand)
    joints = [robot.joints[k] for k in numbers]
    for k in (k for k in numbers if k not in robot.driven or k in robot.tied):
        raise UsageError(
            f"The arm's joint {robot.joints[k].name!r} has no motor of its own, or is tied to "
            "another. Each joint before the hand needs one. See robot.driven and robot.locked."
        )
    low, high = np.array([joint.limits for joint in joints]).T
    margin = 0.01 * np.minimum(high - low, np.pi)
    chain = Chain(
        anchors=np.array([joint.anchor for joint in joints]),
        axes=np.array([joint.axis / np.linalg.norm(joint.axis) for joint in joints]),
        slides=np.array([joint.kind == SLIDE for joint in joints]),
        zeros=np.array([joint.reference for joint in joints]),
        low=np.maximum(low + margin, -100),
        high=np.minimum(high - margin, 100),
        speeds=np.minimum(0.8 * robot.column("speed_limit")[numbers], _JOINT_SPEED),
        ready=robot.column("pose")[numbers],
        point=gripper.tip - depth * gripper.frame[:, 2],
        frame=gripper.frame,
        reach=0.0,
    )
    points = chain.hand(_random_poses(chain, 2000))[0] - chain.anchors[0]
    return chain._replace(reach=round(float(np.linalg.norm(points[:, :2], axis=1).max()), 2))


def _moved(chain: Chain, angles: Floats, first: Floats, last: Floats, steps: int) -> Floats:
    """Move the aim along a line, and let the arm settle at its end."""
    for share in np.linspace(0, 1.5, steps).clip(0, 1):
        angles = chain.towards(angles, first + share * (last - first), 0.15)
    return angles


def _is_there(chain: Chain, angles: Floats, aims: Floats, cosine: Floats, table: float) -> Floats:
    point, rotation, anchors, _ = chain.walk(angles)
    is_near = np.linalg.norm(point - aims[..., :3], axis=-1) < _MISS * chain.reach
    is_clear = (anchors[..., 2:, 2] > table + 0.05 * chain.reach).all(-1)
    return np.asarray(is_near & is_clear & (-rotation[..., 2, 2] > cosine))


def _ready_poses(chain: Chain, place: Floats, table: float) -> Iterator[tuple[Floats, Floats]]:
    """Yield poses and their aims. The best is near the file's, far from limits, and elbow up."""
    seeds = np.vstack([np.tile(chain.ready, (4, 1)), _random_poses(chain, _SEEDS - 4)])
    aims = np.column_stack([np.tile(place, (_SEEDS, 1)), np.arange(_SEEDS) % 4 * np.pi / 2])
    middle, half = (chain.low + chain.high) / 2, (chain.high - chain.low) / 2
    poses = _moved(chain._replace(ready=(chain.ready + 3 * middle) / 4), seeds, aims, aims, 120)
    _, rotation, anchors, _ = chain.walk(poses)
    aims[:, 3] = np.arctan2(rotation[:, 1, 0], rotation[:, 0, 0])
    costs = (((poses - chain.ready) / np.pi) ** 2 + ((poses - middle) / half) ** 4).sum(1)
    costs += 3 * (1 + rotation[:, 2, 2]) - 3 * anchors[..., 2].mean(1) / chain.reach
    is_good = _is_there(chain, poses, aims, _TILT_ABOVE, table)
    ranked = np.argsort(costs.round(3), kind="stable")
    for k in ranked[np.flatnonzero(is_good[ranked])][:_TRIED]:
        yield poses[k].round(3), aims[k].round(3)


def _is_reached(chain: Chain, space: Workspace) -> bool:
    """Drive the arm from its ready pose to each corner, as the policy would."""
    corners = [itertools.product(*box.T) for box in (space.places, space.goals)]
    on_table, above = (np.unique(list(x), axis=0) for x in corners)
    yaws = space.ready[3] + np.array([-np.pi / 4, np.pi / 4])
    aims = [[*place, yaw] for place in on_table for yaw in yaws]
    cosines = np.array([_TILT_ON_TABLE] * len(aims) + [_TILT_ABOVE] * len(above))
    ends = np.array(aims + [[*place, space.ready[3]] for place in above])
    angles = _moved(chain, np.tile(chain.ready, (len(ends), 1)), space.ready, ends, 24)
    return bool(_is_there(chain, angles, ends, cosines, space.table).all())


def _middles(chain: Chain) -> Floats:
    """Return places for the box: first on the side where the file's pose has the hand."""
    base = chain.anchors[0, :2]
    ahead = _HEADINGS @ (chain.hand(chain.ready)[0][:2] - base) / chain.reach
    heading = _HEADINGS[ahead.argmax() if ahead.max() > 0.2 else 0]
    headings = [heading, *(x for x in _HEADINGS if (x != heading).any())]
    return np.array([base + chain.reach * x * each for each in headings for x in _DISTANCES])


def find_workspace(
    chain: Chain, size: float, table: float, lowest: float, middle: Sequence[float] = ()
) -> tuple[Chain, Workspace]:
    """Return the chain with its ready pose, and the workspace for an object of this size.

    The grasp point stays `lowest` above the table. `middle` is the box's, if the user gave it.
    """
    middles = np.array([middle]) if middle else _middles(chain).round(2)
    rest, reach = table + size / 2, chain.reach
    sides = np.array_split(middles, max(len(middles) // len(_DISTANCES), 1))
    for scale, (x, y) in ((s, at) for side in sides for s in _SCALES for at in side):
        half, height = scale * _HALF_WIDTH * reach, max(scale * _HEIGHT * reach, 1.6 * LEAST_LIFT)
        places = np.array([[x - half, y - half, rest], [x + half, y + half, rest]]).round(4)
        goals = (places + np.outer([LEAST_LIFT, height], [0, 0, 1])).round(4)
        above = np.array([x, y, rest + max(height / 2, 2 * size)])
        for pose, ready in _ready_poses(chain, above, table):
            low = np.array([*places[0, :2] - size, table + lowest, ready[3] - _YAW])
            high = np.append(np.maximum(goals[1], above) + size, ready[3] + _YAW)
            speeds = np.array([*[_SPEED * reach] * 3, _YAW_SPEED])
            space = Workspace(table, places, goals, ready, low.round(4), high.round(4), speeds)
            if _is_reached(posed := chain._replace(ready=pose), space):
                return posed, space
    where = f"around {list(middle)}" if middle else "anywhere"
    raise UsageError(
        f"The hand cannot point down at a table at the height {table:g} m {where}, within the "
        f"joints' limits and its reach of {reach:g} m. See lift.table, lift.place and "
        "robot.orientation."
    )
