"""A tape holds a task's clips as one table, with a row for each control step.

Each clip lies between a lead-in from standing and a lead-out back to it, so a policy also learns
how a controller starts and ends it. A row says how far the root has moved, and not where it is. So
any row can follow another of the same pose, which joins the clips into a ring, and closes loops.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from sf_brax.clips.clip import Clip
from sf_brax.clips.kinematics import rotations
from sf_brax.robots.assembly import KinematicModel, bare_spec
from sf_brax.robots.robot import Robot
from sf_brax.robots.roles import bearing_joints
from sf_brax.robots.skeleton import Floats

_STAND_SECONDS, _LEAST_BLEND_SECONDS = 0.5, 0.8
_BLEND_SPEED = 1.5  # rad/s, of the joint that has furthest to go, on average
_COAST_SECONDS = 0.15  # a clip's speeds at its ends build up and die away in this time
_AHEAD_SECONDS = 0.16
_LARGEST_LEAD = 0.1  # seconds


class Row(NamedTuple):
    """The columns of the tape, for one row or for many. A frame that only yaws is its heading."""

    moved: Any  # since the row before: ahead and to the left in that row's heading, and the yaw
    tilt: Any  # the root's quaternion in its heading
    root: Any  # its height, and in its own frame gravity's direction and its two velocities
    angles: Any  # of all joints
    speeds: Any
    targets: Any  # for the driven joints' motors, in the step that leads to this row
    links: Any  # the rows `next`, `again` and `ahead`, 1 in a clip's last, and the tape's length

    @property
    def height(self) -> Any:
        return self.root[..., 0]

    @property
    def gravity(self) -> Any:
        return self.root[..., 1:4]

    @property
    def linear_velocity(self) -> Any:
        return self.root[..., 4:7]

    @property
    def angular_velocity(self) -> Any:
        return self.root[..., 7:]


NEXT, AGAIN, AHEAD, IS_LAST, LENGTH = range(5)  # `AGAIN` is `NEXT`, unless it repeats a loop


class Track(NamedTuple):
    """These are a clip's rows on the tape."""

    name: str
    start: int  # the robot stands here, and the lead-in follows
    first: int
    last: int
    end: int  # it stands again, and the next track's start follows
    loops: bool  # whether the row after `first` may follow `last`


@dataclass(frozen=True)
class Tape:
    table: Any  # float32 `[row, column]`
    widths: tuple[int, ...]  # of `Row`'s fields
    tracks: tuple[Track, ...]

    def as_assets(self) -> dict[str, Any]:
        tracks = tuple(map(tuple, self.tracks))
        return {"tape": self.table, "widths": self.widths, "tracks": tracks}

    @classmethod
    def of(cls, assets: Mapping[str, Any]) -> "Tape":
        return cls(assets["tape"], assets["widths"], tuple(Track(*x) for x in assets["tracks"]))

    def split(self, numbers: Any) -> Row:
        """Name the columns of any of the table's rows."""
        ends = np.cumsum([0, *self.widths])
        return Row(*(numbers[..., a:b] for a, b in itertools.pairwise(ends)))


def _yaws(qpos: Floats) -> Floats:
    """Unlike the direction of the x axis, this yaw is defined for a robot that lies down."""
    return np.asarray(2 * np.arctan2(qpos[..., 6], qpos[..., 3]))


def _about_z(angles: Floats) -> Any:
    return Rotation.from_rotvec(np.multiply.outer(angles, [0, 0, 1]))


def _blend(robot: Robot, edge: Floats, inner: Floats, seconds: float) -> Floats:
    """Return frames that lead from a clip's `edge` to standing. `inner` is the frame beside it."""
    stand, wheels = robot.home(), np.array(robot.wheels, int) + 7
    coasted = edge + (edge - inner) * _COAST_SECONDS / seconds
    stand[:2], stand[wheels] = coasted[:2], coasted[wheels]
    stand[3:7] = _about_z(_yaws(edge)).as_quat()[[3, 0, 1, 2]]
    span = max(abs(stand - edge)[7:].max() / _BLEND_SPEED, _LEAST_BLEND_SECONDS)
    times = seconds * np.arange(1, round((span + _STAND_SECONDS) / seconds))[:, None]
    share = np.minimum(times / span, 1)
    coasting = coasted + (edge - coasted) * np.exp(-times / _COAST_SECONDS)
    frames = coasting + (stand - coasting) * share**2 * (3 - 2 * share)
    frames[:, 3:7] /= np.linalg.norm(frames[:, 3:7], axis=1, keepdims=True)
    return np.asarray(frames)


def free_joints(robot: Robot) -> list[int]:
    """Return the driven joints that do not carry the robot, such as those of its arms."""
    bearing = bearing_joints(KinematicModel(robot.links, robot.ties), robot.legs)
    return [k for k in robot.driven if k not in bearing]


def _weights(robot: Robot, qpos: Floats) -> Floats:
    """Return the torques with which the free joints hold what hangs on them."""
    model, torques = bare_spec(robot.links, floats=True).compile(), np.zeros(qpos[:, 1:].shape)
    data, free = mujoco.MjData(model), np.isin(range(len(robot.joints)), free_joints(robot))
    for data.qpos, torque in zip(qpos, torques, strict=True) if free.any() else ():
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_rne(model, data, 0, torque)
    return np.asarray(torques[:, 6:] * free)


def _targets(robot: Robot, qpos: Floats, speeds: Floats) -> Floats:
    """A servo lags by kd / kp seconds and sags under a weight, and its target makes up for both."""
    kp = robot.column("kp").clip(1e-9)
    lead = np.minimum(robot.column("kd") / kp, _LARGEST_LEAD)
    angles = qpos[:, 7:] + lead * speeds + _weights(robot, qpos) / kp
    is_wheel = np.isin(range(len(robot.joints)), robot.wheels)
    return np.where(is_wheel, speeds, angles)[:, list(robot.driven)]


def _rows(robot: Robot, qpos: Floats, seconds: float) -> Row:
    """Describe frames that begin and end at rest. Their links are left empty."""
    turns, yaws, rates = rotations(qpos), _yaws(qpos), np.gradient(qpos, seconds, axis=0)
    before, after = (np.clip(np.arange(len(qpos)) + k, 0, len(qpos) - 1) for k in (-1, 1))
    steps = _about_z(-yaws[before]).apply(qpos[:, :3] - qpos[before, :3])
    turned = (yaws - yaws[before] + np.pi) % (2 * np.pi) - np.pi
    spins = (turns[before].inv() * turns[after]).as_rotvec() / (2 * seconds)
    own = [turns.apply(x, inverse=True) for x in ([0, 0, -1], rates[:, :3])]
    return Row(
        moved=np.column_stack([steps[:, :2], turned]),
        tilt=(_about_z(-yaws) * turns).as_quat()[:, [3, 0, 1, 2]],
        root=np.column_stack([qpos[:, 2], *own, spins]),
        angles=qpos[:, 7:],
        speeds=rates[:, 7:],
        targets=_targets(robot, qpos, rates[:, 7:]),
        links=np.zeros((len(qpos), 0)),
    )


def _links(tracks: Sequence[Track], seconds: float) -> Floats:
    rows = np.arange(length := tracks[-1].end + 1)
    following = (rows + 1) % length
    again, ahead = following.copy(), rows
    for track in (track for track in tracks if track.loops):
        again[track.last] = track.first + 1
    for _ in range(max(round(_AHEAD_SECONDS / seconds), 1)):
        ahead = again[ahead]
    is_last = np.isin(rows, [track.last for track in tracks])
    return np.column_stack([following, again, ahead, is_last, np.full(length, length)])


def tape_of(robot: Robot, clips: Sequence[Clip], seconds: float) -> Tape:
    """`seconds` is the clips' period, and the control step's."""
    parts, tracks, start = [], [], 0
    for name, qpos, loops in clips:
        lead_in = _blend(robot, qpos[0], qpos[1], seconds)[::-1]
        frames = np.vstack([lead_in, qpos, _blend(robot, qpos[-1], qpos[-2], seconds)])
        first, end = start + len(lead_in), start + len(frames) - 1
        parts.append(_rows(robot, frames, seconds))
        tracks.append(Track(name, start, first, first + len(qpos) - 1, end, loops))
        start = end + 1
    whole = Row(*map(np.vstack, zip(*parts, strict=True)))._replace(links=_links(tracks, seconds))
    table = np.hstack(whole, dtype=np.float32)
    return Tape(table, tuple(column.shape[1] for column in whole), tuple(tracks))
