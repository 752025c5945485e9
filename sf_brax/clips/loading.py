"""A robot's file and the user's clips give a robot that drives what they move, and its clips."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sf_brax.clips import shaping
from sf_brax.clips.checks import check_numbers, checked
from sf_brax.clips.clip import Clip
from sf_brax.clips.columns import Layout, layout_of, origin_shift, root_and_orders
from sf_brax.clips.files import blaming, paths_of, read_takes
from sf_brax.clips.kinematics import rotations, with_chains_closed
from sf_brax.clips.mistakes import check_mistakes
from sf_brax.clips.settings import ClipSettings, clip_settings
from sf_brax.clips.take import Take
from sf_brax.errors import UsageError, first_few
from sf_brax.physics.mirror import Asymmetric
from sf_brax.robots import roles
from sf_brax.robots.assembly import KinematicModel
from sf_brax.robots.files import located, read_original
from sf_brax.robots.inference import load_robot
from sf_brax.robots.robot import Robot
from sf_brax.robots.settings import RobotSettings, by_joint, robot_settings
from sf_brax.robots.sides import find_sides
from sf_brax.robots.skeleton import SLIDE, Floats, find_base, joints_below

_STILL, _LIGHTLY = 0.05, 0.3  # radians, by which a joint must move to be driven, and a light one
_MOSTLY = 98  # the percentile of a clip's frames that must stay within that, for a light joint
_MOST_NOTES = 8


def files_named(settings: Mapping[str, Any]) -> list[str]:
    """Return the clips' files. A path that does not exist is returned as it is."""
    file = clip_settings(settings).file
    return [str(x) for x in paths_of(file)] if file else []


def _whole_layout(file: str, settings: RobotSettings) -> Layout:
    """Load the robot with its light joints free, unless it then has too many."""
    original = read_original(located(file), settings, visuals=False)
    joints = joints_below(original.model, find_base(original.model, settings, True))
    is_freed = settings.locked is None and len(joints) <= roles.MAX_JOINTS
    robot = load_robot(
        file, dataclasses.replace(settings, locked=()) if is_freed else settings, True
    )
    kinematics = KinematicModel(robot.links, robot.ties)
    needed = [*robot.driven, *roles.bearing_joints(kinematics, robot.legs)]
    light = roles.light_joints(kinematics, robot.actuated, needed) if is_freed else []
    return layout_of(robot, original, settings, light)


def _lost(robot: Robot, columns: Mapping[str, Floats]) -> list[str]:
    """Return the joints whose motion our model cannot make. A ball joint's is solved for."""
    known = {*robot.motors, *(x.name.rpartition("_")[0] for x in robot.joints if x.is_of_ball)}
    moves = {k: abs(x - robot.locked.get(k, 0)) for k, x in columns.items() if k not in known}
    return [name for name, x in moves.items() if np.percentile(x, _MOSTLY) > _LIGHTLY]


def _frames(
    layout: Layout, take: Take, settings: ClipSettings, seconds: float, notes: list[str]
) -> Floats:
    """Return a take's checked frames on the whole robot, one for each control step."""
    check_numbers(take)
    robot, (root, orders) = layout.robot, root_and_orders(layout, take, settings.joints)
    order = next(iter(orders.values()))
    if not take.is_ours:
        check_mistakes(layout, root, take.angles, orders, take.fps)
    qpos = layout.qpos(root, take.angles, order, take.is_ours)
    endless = 7 + np.array(shaping.endless_joints(robot), int)
    is_wrapped = abs(qpos[:, endless]).max(0, initial=0) < 2 * np.pi + 1e-3
    qpos[:, endless[is_wrapped]] = np.unwrap(qpos[:, endless[is_wrapped]], axis=0)
    if not set(robot.tied) <= {k for k, x in enumerate(robot.joints) if x.name in order}:
        qpos = with_chains_closed(robot, qpos)
    if lost := _lost(robot, dict(zip(order, take.angles.T, strict=True))):
        notes.append(f"moves {first_few(lost)}, which the robot lacks or has locked")
    return shaping.resampled(checked(robot, qpos, take, notes), take.fps * seconds, settings.loop)


def _with_images(
    robot: Robot, motions: Mapping[str, Floats], settings: RobotSettings
) -> dict[str, Floats]:
    kinematics = KinematicModel(robot.links, robot.ties)
    kinematics.pose(robot.column("pose"))
    joints = list(robot.driven) if settings.driven else robot.actuated
    try:
        swap, _ = find_sides(kinematics, robot.legs, joints, settings.mirror)
    except Asymmetric as cause:
        raise UsageError(
            f"motion.mirror needs a symmetric robot, and {cause}. Pair its joints in robot.mirror, "
            "or leave that one out of robot.driven."
        ) from None
    images = {
        f"{k}, mirrored": shaping.mirrored(robot, x, joints, swap) for k, x in motions.items()
    }
    return {**motions, **images}


def _roles(
    layout: Layout, motions: Sequence[Floats], settings: RobotSettings
) -> tuple[RobotSettings, list[str]]:
    """Return settings that drive the joints which move, and those that move and are not driven."""
    robot, names = layout.robot, list(layout.robot.motors)
    moved, pose, given = [], {}, by_joint("pose", settings.pose, [*names, *robot.locked])
    for k in robot.actuated:
        angles = [x[:, 7 + k] for x in motions]
        unit = robot.leg_length if robot.joints[k].kind == SLIDE else 1.0
        rest, least, share = robot.motors[names[k]].pose, _STILL, 100
        if names[k] not in layout.walking:
            rest = given.get(names[k], float(np.median(np.concatenate(angles))))
            pose[names[k]], least, share = rest, _LIGHTLY, _MOSTLY
        if max(np.percentile(abs(x - rest), share) for x in angles) > least * unit:
            moved.append(k)
    driven = robot.driven if settings.driven else sorted({*robot.driven, *moved})
    pose = {name: x for name, x in pose.items() if names.index(name) not in driven}
    settings = dataclasses.replace(
        settings, driven=tuple(names[k] for k in driven), pose={**settings.pose, **pose}
    )
    return settings, [names[k] for k in moved if k not in driven]


def _on(robot: Robot, whole: Robot, qpos: Floats, loops: bool) -> Floats:
    """Return the whole robot's frames for one that locks or holds some of its joints."""
    frames, names = np.tile(robot.home(), (len(qpos), 1)), list(whole.motors)
    frames[:, :7] = qpos[:, :7]
    frames[:, :3] += rotations(qpos).apply(origin_shift(robot) - origin_shift(whole))
    for k, joint in enumerate(robot.joints):
        if k in robot.driven or k not in robot.actuated:
            frames[:, 7 + k] = qpos[:, 7 + names.index(joint.name)]
    return with_chains_closed(robot, shaping.looped(robot, frames) if loops else frames)


def robot_and_clips(robot_file: str, settings: Mapping[str, Any]) -> tuple[Robot, tuple[Clip, ...]]:
    """`settings` are dotted: `robot.*`, `control.seconds`, and those of `clips.settings`."""
    wanted, choices, changes = clip_settings(settings), robot_settings(settings), list[str]()
    takes = read_takes(wanted, changes)
    layout, motions, remarks = _whole_layout(robot_file, choices), {}, []
    for name, take in takes.items():
        notes: list[str] = []
        with blaming(name):
            motions[name] = _frames(layout, take, wanted, settings["control.seconds"], notes)
        remarks += [f"The clip {name} {note}" for note in notes]
    changes += remarks[:_MOST_NOTES]
    if more := remarks[_MOST_NOTES:]:
        changes.append(f"{len(more)} more such remarks on clips are not shown")
    if wanted.mirror:
        motions = _with_images(layout.robot, motions, choices)
    choices, ignored = _roles(layout, list(motions.values()), choices)
    if ignored:
        changes.append(f"The clips move {first_few(ignored)}, which stay still (robot.driven)")
    robot, clips = load_robot(robot_file, choices, walks=True), []
    for name, qpos in motions.items():
        with blaming(name):
            clips.append(Clip(name, _on(robot, layout.robot, qpos, wanted.loop), wanted.loop))
    return dataclasses.replace(robot, changes=(*robot.changes, *changes)), tuple(clips)
