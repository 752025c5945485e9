"""A two-finger gripper is found from an arm's tree and shapes, never from names."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sf_brax.errors import UsageError, first_few, suggestion
from sf_brax.robots import stance
from sf_brax.robots.assembly import KinematicModel
from sf_brax.robots.outline import DIRECTIONS, outline, points_on
from sf_brax.robots.robot import Robot
from sf_brax.robots.skeleton import BOX, SLIDE, Floats, Link, Shape, chain, joints_to

_LEAST_JOINTS = 4  # of an arm that puts its hand anywhere, pointing down
_TIP = 0.35  # of a finger's length
_MOST_TURN = 0.7  # radians. A hinged finger that opens further only sweeps over the object
_STEPS = 9  # poses, from closed to open
_LEAST_OPENING = 0.005  # metres
_SNAPS = 0.8  # the cosine within which the hand is taken to point along an axis
_THINNEST = 0.15  # of a finger's length. A thinner box would pass into an object, and stick
_HINT = 'Name the two links that touch an object in lift.fingers, such as ["left", "right"].'


@dataclass(frozen=True, eq=False)
class Gripper:
    """Places and directions are those of the file's reference pose."""

    hand: int  # a link
    fingers: tuple[int, int]  # links. The first is the hand itself, if only one jaw moves
    pads: tuple[Shape, Shape]  # a box around each finger
    motors: tuple[int, ...]  # the joints that are driven
    joints: tuple[int, ...]  # those, and the joints that follow them
    poses: Floats  # [step, joint], from closed to open
    gaps: Floats  # between the fingertips, in each of those poses
    frame: Floats  # its columns are along the fingers' closing, sideways, and out of the hand
    tip: Floats  # midway between the open fingers, as far out as they ever reach
    length: float  # from the palm to the tips

    @property
    def opening(self) -> float:
        return float(self.gaps[-1])

    @property
    def strokes(self) -> Floats:
        """Return `[step, motor]`. The first row is closed, and the last is open."""
        return self.poses[:, [self.joints.index(k) for k in self.motors]]


def _unit(vector: Floats) -> Floats:
    return np.asarray(vector / max(float(np.linalg.norm(vector)), 1e-12))


def _below(links: tuple[Link, ...], top: int) -> list[int]:
    """Return a link and all that it carries."""
    return [k for k in range(len(links)) if top in chain(links, k) or not top]


def _own_joints(links: tuple[Link, ...], hand: int, carried: Sequence[int]) -> list[int]:
    inner = joints_to(links, hand)
    return sorted({k for link in carried for k in joints_to(links, link) if k not in inner})


def _approach(robot: Robot, hand: int) -> Floats:
    """The hand points at its fingers, which is mostly along the axis of its own joint."""
    links, wrist = robot.links, robot.joints[joints_to(robot.links, hand)[-1]]
    points = np.vstack([outline(links[k]) for k in _below(links, hand)[1:]])
    if not len(points):
        raise UsageError(
            f"The fingers on {links[hand].name!r} have no collision shapes, so they could hold "
            "nothing. Give them some in the robot's file."
        )
    rough = _unit((points.min(0) + points.max(0)) / 2 - wrist.anchor)
    for axis in (_unit(wrist.axis), *np.eye(3)):
        if abs(axis @ rough) > _SNAPS:
            return np.asarray(axis * np.sign(axis @ rough))
    return rough


def _reach(link: Link, direction: Floats) -> float:
    return float((outline(link) @ direction).max(initial=-np.inf))


def _is_jaw(robot: Robot, end: int) -> bool:
    """A single jaw moves across the hand, which reaches out beside it."""
    link = robot.links[end]
    if len(link.joints) != 1 or link.parent < 1 or not len(outline(link)):
        return False
    joint, approach = link.joints[0], _approach(robot, link.parent)
    root, far = joint.anchor @ approach, _reach(link, approach)
    is_beside = _reach(robot.links[link.parent], approach) - root > 0.7 * (far - root)
    return bool(is_beside and abs(joint.axis @ approach) < 0.3 and np.isfinite(joint.limits).all())


def _no_gripper(robot: Robot) -> UsageError:
    return UsageError(
        f"{robot.file_name} seems to have no gripper: no link after {_LEAST_JOINTS} joints carries "
        "two fingers that move, or a jaw that closes against it, with collision shapes. Add a "
        f"gripper to the file, or write a Task of your own. If it has one: {_HINT}"
    )


def _found_fingers(robot: Robot) -> tuple[int, int]:
    links = robot.links
    children = [[k for k, x in enumerate(links) if x.parent == n] for n in range(len(links))]
    far = [k for k in range(len(links)) if len(joints_to(links, k)) >= _LEAST_JOINTS]
    forks = [k for k in far if len(children[k]) > 1]
    hands = [k for k in forks if not set(chain(links, k)[:-1]) & set(forks)]
    hands = hands or [links[k].parent for k in far if not children[k] and _is_jaw(robot, k)]
    if len(hands) > 1:
        names = first_few([links[k].name for k in hands])
        raise UsageError(f"{robot.file_name} has {len(hands)} hands: {names}. {_HINT}")
    if not hands:
        raise _no_gripper(robot)
    hand, approach = hands[0], _approach(robot, hands[0])
    reaches = {k: _reach(links[k], approach) for k in _below(links, hand)}
    ends = [max(_below(links, k), key=reaches.__getitem__) for k in children[hand]]
    *others, second, first = [hand, *sorted(ends, key=reaches.__getitem__)]
    length = reaches[first] - links[first].joints[0].anchor @ approach
    if others[1:] and reaches[first] - reaches[others[-1]] < 0.1 * abs(length):
        raise UsageError(f"The hand {links[hand].name!r} has more than two fingers. {_HINT}")
    return min(first, second), max(first, second)


def _named_fingers(robot: Robot, names: Sequence[str]) -> tuple[int, int]:
    known = {name: k for k, link in enumerate(robot.links) for name in link.points}
    for name in (name for name in names if name not in known):
        raise UsageError(
            f"lift.fingers names {name!r}, which is no link of the robot.{suggestion(name, known)}"
        )
    first, second = sorted(known[name] for name in names)
    if first == second:
        raise UsageError(f"No joint moves {names[0]!r} against {names[1]!r}. {_HINT}")
    return first, second


def _beyond(link: Link, direction: Floats, level: float) -> Floats:
    """Return points whose hull is that of the link's collision shapes beyond a plane."""
    parts = [np.zeros((0, 3))]
    for points in (points_on(shape) for shape in link.shapes if shape.collides):
        points = points[np.unique((points @ DIRECTIONS.T).argmax(0))]
        heights = points @ direction - level
        inner, outer = heights < 0, heights >= 0
        shares = heights[outer] / (heights[outer] - heights[inner, None])
        cuts = points[outer] + shares[..., None] * (points[inner, None] - points[outer])
        parts += [points[outer], cuts.reshape(-1, 3)]
    return np.vstack(parts)


class _Hand:
    """A hand poses its fingers, while the arm stays in the reference pose."""

    def __init__(self, robot: Robot, hand: int, fingers: tuple[int, int]) -> None:
        self._robot, self.fingers, links = robot, fingers, robot.links
        self.kinematics = KinematicModel(links, robot.ties)
        self.joints = sorted(robot.ties.reached_from(_own_joints(links, hand, fingers)))
        self.motors = [k for k in self.joints if k in robot.driven]
        names = " and ".join(repr(links[k].name) for k in fingers)
        if not all(len(outline(links[k])) for k in fingers):
            raise UsageError(f"The fingers {names} both need collision shapes. {_HINT}")
        if not self.motors:
            raise UsageError(f"No motor moves the fingers {names}. See robot.driven.")
        for joint in (robot.joints[k] for k in self.motors):
            if not np.isfinite(joint.limits).all():
                raise UsageError(f"The finger's joint {joint.name!r} needs limits in the file.")
        self.approach = _approach(robot, hand)
        moving = links[fingers[1]]
        lowest = (np.vstack([outline(moving), moving.joints[0].anchor]) @ self.approach).min()
        self.length = _reach(moving, self.approach) - float(lowest)
        levels = [_reach(links[k], self.approach) - _TIP * self.length for k in fingers]
        self._tips = [
            _beyond(links[k], self.approach, x) for k, x in zip(fingers, levels, strict=True)
        ]

    def posed(self, start: Floats, angles: Floats) -> Floats:
        """Set the motors, and let the other joints follow."""
        pose = start.copy()
        pose[self.motors] = angles
        passive = [k for k in self.joints if k not in self.motors]
        return stance.closed(self.kinematics, pose, [passive, [*passive, *self.motors[1:]]])

    def sweep(self, first: Floats, last: Floats) -> Floats:
        """Return `[step, joint]`. A linkage goes in small steps, lest it fold the other way."""
        pose, poses = np.array(self.kinematics.model.qpos0), []
        for angles in np.linspace(pose[self.motors], first, 4):
            pose = self.posed(pose, angles)
        for angles in np.linspace(first, last, _STEPS):
            poses.append(pose := self.posed(pose, angles))
        return np.array(poses)

    def tips(self, pose: Floats) -> list[Floats]:
        self.kinematics.pose(pose)
        return list(map(self.kinematics.moved, self.fingers, self._tips))

    def span(self, pose: Floats) -> Floats:
        first, second = ((x.min(0) + x.max(0)) / 2 for x in self.tips(pose))
        return np.asarray(second - first)

    def limits(self) -> tuple[Floats, Floats]:
        """Return the motors' limits at which the fingertips are nearest, and the other ones."""
        ranges = np.array([self._robot.joints[k].limits for k in self.motors])
        corners = [np.array(x) for x in itertools.product(*ranges)]
        spans = [np.linalg.norm(self.span(self.sweep(x, x)[0])) for x in corners]
        wide = corners[int(np.argmax(spans))]
        return ranges.sum(1) - wide, wide

    def frame(self, opened: Floats) -> Floats:
        joint = self._robot.links[self.fingers[1]].joints[-1]
        across = joint.axis if joint.kind == SLIDE else np.cross(joint.axis, self.approach)
        across = _unit(across - across @ self.approach * self.approach)
        across *= np.sign(across @ self.span(opened))
        return np.column_stack([across, np.cross(self.approach, across), self.approach])

    def gaps(self, poses: Floats, across: Floats) -> Floats:
        return np.array([(b @ across).min() - (a @ across).max() for a, b in map(self.tips, poses)])

    def turn(self, pose: Floats) -> Floats:
        self.kinematics.pose(pose)
        return self.kinematics.turn(self.fingers[1])

    def pad(self, side: int, closed: Floats, frame: Floats) -> Shape:
        """Return a box with the fingertip's cross-section, and the finger's length."""
        points = self.tips(closed)[side] @ frame
        low, high, finger = points.min(0), points.max(0), self.fingers[side]
        low[2], least = high[2] - self.length, _THINNEST * self.length
        if side:
            high[0] = max(high[0], low[0] + least)
        else:
            low[0] = min(low[0], high[0] - least)
        turn, origin = self.kinematics.turn(finger), self.kinematics.moved(finger, np.zeros(3))
        centre = (frame @ (low + high) / 2 - origin) @ turn
        size, axes = ((high - low) / 2).round(5), (turn.T @ frame).round(6)
        return Shape(BOX, size, centre.round(5), axes, np.array([0.5, 0.5, 0.5, 1]), collides=True)


def _useful_poses(hand: _Hand) -> tuple[Floats, Floats]:
    """Return the poses and the frame. The fingers close until they meet, and turn only so far."""
    poses = hand.sweep(*hand.limits())
    frame = hand.frame(poses[-1])
    steps, gaps = np.arange(_STEPS), np.maximum.accumulate(hand.gaps(poses, frame[:, 0]))
    first = float(np.interp(0, gaps, steps))
    cosines = np.array([(np.trace(hand.turn(poses[0]).T @ hand.turn(x)) - 1) / 2 for x in poses])
    turns = np.arccos(cosines.clip(-1, 1)) + 1e-6 * steps
    last = float(np.interp(np.interp(first, steps, turns) + _MOST_TURN, turns, steps))
    ends = [[np.interp(x, steps, poses[:, k]) for k in hand.motors] for x in (first, last)]
    return hand.sweep(*np.array(ends)), frame


def _free_length(palm: Link, frame: Floats, tip: Floats, opening: float, most: float) -> float:
    """Return how far behind the tips the hand's own shapes come between the open fingers."""
    for depth in np.linspace(0.1, 1, 19) * most:
        across = (_beyond(palm, frame[:, 2], tip @ frame[:, 2] - depth) - tip) @ frame[:, 0]
        if len(across) and across.min() < opening / 4 and across.max() > -opening / 4:
            return float(depth - 0.05 * most)
    return most


def find_gripper(robot: Robot, names: Sequence[str] = ()) -> Gripper:
    """`names` are those of the two fingers, if the user gave them."""
    links, fingers = robot.links, _named_fingers(robot, names) if names else _found_fingers(robot)
    palm = max({0} | set(chain(links, fingers[0])) & set(chain(links, fingers[1])))
    if (count := len(joints_to(links, palm))) < _LEAST_JOINTS:
        raise UsageError(
            f"The hand {links[palm].name!r} is moved by {count} joints, and needs {_LEAST_JOINTS} "
            "to reach down at an object. See lift.fingers and robot.locked."
        )
    hand = _Hand(robot, palm, fingers)
    poses, frame = _useful_poses(hand)
    gaps = hand.gaps(poses, frame[:, 0])
    if gaps[-1] - max(gaps[0], 0) < _LEAST_OPENING:
        if palm in fingers and not names:  # what looked like a jaw is the wrist
            raise _no_gripper(robot)
        raise UsageError(
            f"The gap between {links[fingers[0]].name!r} and {links[fingers[1]].name!r} only goes "
            f"from {gaps[0]:.3f} to {gaps[-1]:.3f} m, so they could hold nothing. {_HINT}"
        )
    first, second = (x @ frame for x in hand.tips(poses[-1]))
    farthest = max((np.vstack(hand.tips(x)) @ frame[:, 2]).max() for x in poses)
    middle = (first[:, 0].max() + second[:, 0].min()) / 2
    tip = frame @ [middle, (second[:, 1].min() + second[:, 1].max()) / 2, farthest]
    return Gripper(
        hand=palm,
        fingers=fingers,
        pads=(hand.pad(0, poses[0], frame), hand.pad(1, poses[0], frame)),
        motors=tuple(hand.motors),
        joints=tuple(hand.joints),
        poses=poses[:, hand.joints].round(6),
        gaps=gaps.round(6),
        frame=frame.round(9),
        tip=tip.round(5),
        length=round(_free_length(links[palm], frame, tip, gaps[-1], hand.length), 4),
    )


