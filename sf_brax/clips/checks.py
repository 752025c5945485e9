"""These checks refuse a motion that the robot cannot make on flat ground, and mend small faults."""

import numpy as np
import numpy.typing as npt

from sf_brax.clips.kinematics import ball_centres
from sf_brax.clips.take import BadClip, Take
from sf_brax.robots.robot import Robot
from sf_brax.robots.shapes import Ball
from sf_brax.robots.skeleton import Floats

SHORTEST = 0.2  # seconds
_UNIT = 0.05  # by which a quaternion's length may differ from 1
_FAR_BEYOND, _NOTED_BEYOND = 0.5, 0.05  # radians past a limit
_JOINT_SPEED, _ROOT_SPEED = 50.0, 15.0  # rad/s and m/s
_GLITCHES = 0.05  # the share of frames that may be far beyond a limit, or too fast
_LEAST_OFFSET, MOST_OFFSET, _DEEP, _ALOFT = 0.01, 0.2, 0.2, 0.2  # lengths of the leg
_PLANTED = 30  # the percentile of the soles' height that is the ground. A runner is often aloft
_LONGEST_FLIGHT = 2.0  # seconds
_SETTLING = 0.1  # seconds, within which a retargeter's solver has caught up with the motion
_JUMP_OF_ROOT, _JUMP_OF_JOINT = 2.5, 15.0  # lengths of the leg, and radians, in a second
_CHECKS_A_SECOND, _MOST_CHECKS = 50, 20_000  # frames whose height is measured


def check_numbers(take: Take) -> None:
    if (seconds := max(len(take.angles) - 1, 0) / take.fps) < SHORTEST:
        raise BadClip(
            f"has {len(take.angles)} frames, which last {seconds:.2f} s, and needs {SHORTEST} s. "
            "Use a longer one, or correct motion.fps."
        )
    is_finite = np.isfinite(take.angles).all(1) & np.isfinite(take.poses).all((1, 2))
    if not is_finite.all():
        raise BadClip(
            f"has NaN or an infinity in frame {is_finite.argmin() + 1}. Cut or fill those frames."
        )
    lengths = np.linalg.norm(take.poses[..., 3:], axis=2)
    if (errors := abs(lengths - 1).min(1)).max() > _UNIT:
        raise BadClip(
            f"has no quaternion after the root's position: in frame {errors.argmax() + 1}, those "
            f"four numbers have the length {lengths[errors.argmax(), 0]:.3g}. Convert Euler angles "
            "to a quaternion, and remove any column of times or frames before the position."
        )


def balls_of(robot: Robot) -> list[Ball]:
    """Return the balls that outline a robot. The soles are first."""
    joints = [Ball(k, x.origin, 0.0) for k, x in enumerate(robot.links) if k]
    return [*robot.soles, *robot.trunk, *robot.limbs, *joints]


def clearances(robot: Robot, qpos: Floats) -> tuple[Floats, Floats]:
    """Return the height of the lowest sole in each frame, and that of the lowest other part."""
    balls = balls_of(robot)
    heights = ball_centres(robot, qpos, balls)[..., 2] - [x.radius for x in balls]
    return heights[:, : len(robot.soles)].min(1), heights[:, len(robot.soles) :].min(1)


def within_limits(robot: Robot, qpos: Floats) -> Floats:
    """A passive joint's limit is often a stiff spring's or a backlash's, and is left alone."""
    limits = np.full((qpos.shape[1], 2), [-np.inf, np.inf])
    limits[7 + np.array(robot.actuated)] = [robot.joints[k].limits for k in robot.actuated]
    return np.asarray(qpos.clip(*limits.T))


def _check_limits(robot: Robot, qpos: Floats, fps: float, notes: list[str]) -> None:
    beyond = abs(qpos - within_limits(robot, qpos))[:, 7:]
    is_far = beyond > _FAR_BEYOND
    is_refused = is_far.any(1).mean() > _GLITCHES
    k = int((is_far.sum(0) if is_refused else beyond.max(0)).argmax())
    joint, frame = robot.joints[k], int(beyond[:, k].argmax())
    if is_refused:
        raise BadClip(
            f"puts {joint.name} at {qpos[frame, 7 + k]:.2f} after {frame / fps:.1f} s, far outside "
            f"its limits, {joint.limits[0]:.2f} to {joint.limits[1]:.2f}. If the joints have "
            "another order, list it in motion.joints. Otherwise retarget it to this robot."
        )
    if beyond.max() > _NOTED_BEYOND:
        notes.append(f"is kept within the limits, which {joint.name} passes by {beyond.max():.2f}")


def _check_speeds(robot: Robot, qpos: Floats, fps: float, notes: list[str]) -> None:
    moves = np.diff(qpos, axis=0) * fps
    joints = [k for k in robot.actuated if k not in robot.wheels]
    speeds = {"the root": (np.linalg.norm(moves[:, :3], axis=1), _ROOT_SPEED, "m/s")}
    speeds |= {robot.joints[k].name: (abs(moves[:, 7 + k]), _JOINT_SPEED, "rad/s") for k in joints}
    name = max(speeds, key=lambda x: speeds[x][0].max() / speeds[x][1])
    speed, most, unit = speeds[name]
    peak = f"moves {name} at {speed.max():.0f} {unit} after {speed.argmax() / fps:.1f} s"
    if np.any([x > limit for x, limit, _ in speeds.values()], axis=0).mean() > _GLITCHES:
        raise BadClip(
            f"{peak}, and is often as fast. Check that its rate is {fps:g} Hz (motion.fps)."
        )
    if speeds["the root"][0].max() > 3 * _ROOT_SPEED:
        raise BadClip(f"{peak}, as if two clips were joined. Save each in a file of its own.")
    if speed.max() > most:
        notes.append(f"{peak}, which no robot can follow")


def _unsettled_frames(robot: Robot, qpos: Floats, fps: float) -> int:
    """Count the first frames that jump into the motion. A robot that starts as they do falls."""
    frames, joints = round(_SETTLING * fps), [k for k in robot.actuated if k not in robot.wheels]
    if not frames or len(qpos) - frames <= max(SHORTEST * fps, 2 * frames + 1):
        return 0
    speeds = np.diff(qpos[: 2 * frames + 2], axis=0) * fps
    excess = abs(speeds - np.median(speeds, 0))[:frames]
    of_root = np.hypot(*excess[:, :2].T) / (_JUMP_OF_ROOT * robot.leg_length)
    jumps = np.maximum(of_root, excess[:, 7 + np.array(joints)].max(1) / _JUMP_OF_JOINT)
    return int(np.flatnonzero(jumps > 1 / 3)[-1]) + 1 if jumps[0] > 1 else 0


def longest_run(flags: npt.NDArray[np.bool_]) -> tuple[int, int]:
    """Return the start and the length of the longest run of true flags."""
    edges = np.flatnonzero(np.diff(flags, prepend=0, append=0)).reshape(-1, 2)
    start, end = max(edges.tolist(), key=lambda x: x[1] - x[0], default=(0, 0))
    return start, end - start


def _ground_level(robot: Robot, qpos: Floats, fps: float) -> float:
    """Return the height at which the clip has its ground."""
    stride = max(int(fps / _CHECKS_A_SECOND), len(qpos) // _MOST_CHECKS, 1)
    (soles, others), leg = clearances(robot, qpos[::stride]), robot.leg_length
    lowest, is_on_feet = np.minimum(soles, others), soles <= others
    level = float(np.percentile(soles[is_on_feet] if is_on_feet.mean() > 0.2 else lowest, _PLANTED))
    start, length = longest_run(lowest - min(level, 0) > _ALOFT * leg)
    seconds = stride / fps
    if abs(level) > MOST_OFFSET * leg and (level < 0 or lowest.min() > _ALOFT * leg):
        raise BadClip(
            f"has the robot {abs(level) * 100:.0f} cm {'above' if level > 0 else 'in'} the ground. "
            f"The root's height is counted from the ground, and is {robot.height:.2f} m when this "
            "robot stands. Correct the heights, or retarget it to this robot."
        )
    if length * seconds > _LONGEST_FLIGHT or level > MOST_OFFSET * leg:
        raise BadClip(
            f"has the robot above the ground for {length * seconds:.1f} s, from "
            f"{start * seconds:.1f} s on. The ground is flat, with nothing to climb or sit on: cut "
            "that part, or correct motion.fps."
        )
    if (lowest - level < -_DEEP * leg).mean() > 2 * _GLITCHES:
        raise BadClip(
            f"has the robot {(level - lowest.min()) * 100:.0f} cm in the ground after "
            f"{lowest.argmin() * seconds:.1f} s. The ground is flat: cut or retarget that part."
        )
    return level if abs(level) > _LEAST_OFFSET * leg else 0.0


def checked(robot: Robot, qpos: Floats, take: Take, notes: list[str]) -> Floats:
    """Return the frames within the limits and on the ground. Each note goes on from a name."""
    _check_limits(robot, qpos, take.fps, notes)
    _check_speeds(robot, qpos, take.fps, notes)
    if not take.is_ours and (unsettled := _unsettled_frames(robot, qpos, take.fps)):
        notes.append(f"jumps into its motion, so it starts with frame {unsettled + 1}")
        qpos = qpos[unsettled:]
    mended = within_limits(robot, qpos)
    level = _ground_level(robot, mended, take.fps)
    if level and not take.is_ours:  # in our own recordings, feet sink as far as they will again
        mended[:, 2] -= level
        way = "lowered" if level > 0 else "raised"
        notes.append(f"is {way} by {abs(level) * 100:.1f} cm, to stand on the ground")
    return mended
