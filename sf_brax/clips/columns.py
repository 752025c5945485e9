"""This module decides which joint each column of a take is, and which body is its root."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from sf_brax.clips.kinematics import ball_centres, rotations, with_root
from sf_brax.clips.settings import BREADTH_FIRST
from sf_brax.clips.take import BadClip, Take
from sf_brax.errors import first_few
from sf_brax.robots.original import Original
from sf_brax.robots.robot import Robot
from sf_brax.robots.settings import RobotSettings
from sf_brax.robots.shapes import Ball
from sf_brax.robots.skeleton import BALL, Floats, Reader, find_base, joints_to

Order = tuple[str, ...]  # the joint of each column
DEPTH_FIRST = "the order of the robot's file"
_SAMPLES = 12  # frames, in which bodies are compared
_SAME_BODIES = 0.05  # their mean distance, in lengths of the leg


@dataclass(frozen=True)
class Layout:
    """A layout knows how others write a robot's state: by its file, and not by our model."""

    robot: Robot
    orders: Mapping[str, Sequence[Order]]  # by their kind, each for several sets of joints
    walking: Order  # the joints of our model, with the light ones locked
    turn: Rotation  # from the frame of the file's base to that of ours

    def qpos(self, root: Floats, angles: Floats, order: Order, is_ours: bool = False) -> Floats:
        """Return frames of our model. A joint that has no column is in its pose."""
        qpos = np.tile(self.robot.home(), (len(root), 1))
        qpos[:, :7] = root
        for k, joint in enumerate(self.robot.joints):
            if joint.name in order:
                qpos[:, 7 + k] = angles[:, order.index(joint.name)]
        if is_ours:
            return qpos
        turns = rotations(qpos) * self.turn.inv()
        return with_root(qpos, qpos[:, :3] + turns.apply(origin_shift(self.robot)), turns)

    def fitting(self, columns: int) -> dict[str, Order]:
        """Return an order of each kind that has so many columns."""
        fits = {k: [x for x in each if len(x) == columns] for k, each in self.orders.items()}
        return {kind: each[0] for kind, each in fits.items() if each}


def origin_shift(robot: Robot) -> Floats:
    """Return where our base's origin is from the file's."""
    base = robot.links[0]
    return np.asarray(base.origin - base.points.get(base.name, base.origin))


def layout_of(
    robot: Robot, original: Original, settings: RobotSettings, light: Sequence[str]
) -> Layout:
    model = original.model
    reader = Reader(model, settings, True, {})
    joints, base = reader.joints, find_base(model, settings, True)

    def depth(name: str) -> int:
        dof, count = model.jnt_dofadr[joints[name]], 0
        while dof >= 0:
            dof, count = model.dof_parentid[dof], count + 1
        return count

    ours = tuple(x.name for x in robot.joints)
    passive = set(ours) - {ours[k] for k in robot.actuated}
    widths = {x: 4 if model.jnt_type[k] == BALL else 1 for x, k in joints.items()}
    in_qpos = tuple(x for x in joints for _ in range(widths[x]))
    hinges = tuple(x for x in joints if widths[x] == 1)
    motors = tuple(x for x in hinges if x not in passive)
    sets = [in_qpos, hinges, motors, tuple(x for x in motors if x not in original.held)]
    orders = {
        DEPTH_FIRST: sets,
        BREADTH_FIRST: [tuple(sorted(x, key=depth)) for x in sets],
        "the order of the robot's actuators": [tuple(x for x in original.drives if x in joints)],
    }
    turn = Rotation.from_matrix(reader.turn @ reader.data.xmat[base].reshape(3, 3))
    return Layout(robot, orders, tuple(x for x in ours if x not in light), turn)


def _by_name(layout: Layout, names: Sequence[str], columns: int) -> Order:
    def stem(name: str) -> str:
        letters = re.sub(r"[\W_]", "", name.rpartition("/")[2].lower())
        return letters.removesuffix("dof").removesuffix("joint")

    robot = layout.robot
    if len(names) != columns:
        raise BadClip(f"has {columns} columns of joints, and {len(names)} names. Give each one.")
    known = [*(x.name for x in robot.joints), *robot.locked]
    stems = {stem(x): x for x in known}
    order = tuple(x if x in known else stems.get(stem(x), x) for x in names)
    if twice := sorted({x for x in order if x in known and order.count(x) > 1}):
        raise BadClip(f"has two columns for {first_few(twice)}. Give each joint one.")
    of_legs = {k for leg in robot.legs for k in joints_to(robot.links, leg.foot)}
    needed = [robot.joints[k].name for k in robot.actuated if k in of_legs]
    if lacking := [x for x in needed if x not in order]:
        others = [x for x in order if x not in known]
        raise BadClip(
            f"lacks the legs' joints {first_few(lacking)}"
            f"{f', and has {first_few(others)}, which the robot lacks' * bool(others)}. If it is "
            "for this robot, list the robot's name for each of its columns in motion.joints."
        )
    return order


def _orders(layout: Layout, take: Take, given: Order | str) -> dict[str, Order]:
    """Return the orders that the take may have, by kind. The likeliest is first."""
    columns, joints = take.angles.shape[1], {x.name for x in layout.robot.joints}
    listed = given if isinstance(given, tuple) else ()
    if take.names:
        try:
            return {"": _by_name(layout, take.names, columns)}
        except BadClip:
            if not listed:
                raise
    if listed:
        return {"": _by_name(layout, listed, columns)}
    if take.is_ours:
        whole = tuple(x.name for x in layout.robot.joints)
        kinds = {"locked": layout.walking, "whole": whole}
        orders = {kind: x for kind, x in kinds.items() if len(x) == columns}
    else:
        orders = layout.fitting(columns)
    if not orders:
        raise BadClip(
            f"has {columns} columns of joints after the 7 of the root, and the robot has "
            f"{len(joints | set(layout.robot.locked))} joints. Use the robot's file that it was "
            "made for, or name the joint of each column in motion.joints."
        )
    if given == BREADTH_FIRST and BREADTH_FIRST in orders:
        return {BREADTH_FIRST: orders[BREADTH_FIRST]} | orders
    return orders


def _by_bodies(layout: Layout, take: Take, orders: Sequence[Order]) -> tuple[int, Order]:
    """Return the root and the order with which our links come nearest to the take's bodies."""
    robot, frames = layout.robot, np.linspace(0, len(take.angles) - 1, _SAMPLES).astype(int)
    poses, misses = take.poses[frames].astype(float), {}
    origins = [Ball(k, x.points.get(x.name, x.origin), 0.0) for k, x in enumerate(robot.links)]
    roots = np.flatnonzero((np.linalg.norm(poses[..., 3:], axis=2) > 0.5).all(0)).tolist()
    for order in orders:
        angles = np.tile(take.angles[frames], (len(roots), 1))
        qpos = layout.qpos(poses[:, roots].swapaxes(0, 1).reshape(-1, 7), angles, order)
        places = ball_centres(robot, qpos, origins).reshape(len(roots), _SAMPLES, -1, 1, 3)
        for root, ours in zip(roots, places, strict=True):
            distances = np.linalg.norm(ours - poses[:, None, :, :3], axis=3).mean(0)
            misses[root, order] = min(distances.min(0).mean(), distances.min(1).mean())
    best = min(misses, key=misses.__getitem__)
    if misses[best] > _SAME_BODIES * robot.leg_length:
        raise BadClip(
            f"has bodies that are {misses[best] * 100:.0f} cm from where its joints put this "
            "robot's. It is for another robot, or its joints have an order of their own: list "
            "them in motion.joints."
        )
    return best


def root_and_orders(
    layout: Layout, take: Take, given: Order | str
) -> tuple[Floats, dict[str, Order]]:
    """Return the root's poses, and the columns' order followed by others that they might have."""
    orders = _orders(layout, take, given)
    if take.poses.shape[1] == 1:
        return take.poses[:, 0].astype(float), orders
    root, order = _by_bodies(layout, take, list(orders.values()))
    return take.poses[:, root].astype(float), {"": order}
