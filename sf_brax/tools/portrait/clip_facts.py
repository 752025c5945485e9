"""What a clip asks of its robot, as plain data and as a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sf_brax.clips.checks import clearances, longest_run
from sf_brax.clips.clip import Clip
from sf_brax.clips.kinematics import rotations
from sf_brax.robots.robot import Robot

_ALOFT, _TOUCHING = 0.04, 0.01  # heights, in lengths of the leg
_COLUMNS = {
    "seconds": "seconds",
    "distance": "path, m",
    "top_speed": "top m/s",
    "top_joint_speed": "top rad/s",
    "most_tilt": "tilt, deg",
    "longest_flight": "flight, s",
    "body_on_ground": "body on ground, s",
}


def facts(robot: Robot, clip: Clip, step_seconds: float) -> dict[str, Any]:
    """The body is on the ground while any part but the feet is."""
    moves = np.diff(clip.qpos, axis=0)
    strides = np.linalg.norm(moves[:, :2], axis=1)
    soles, others = (x / robot.leg_length for x in clearances(robot, clip.qpos))
    upright = rotations(clip.qpos).as_matrix()[:, 2, 2].min()
    figures = {
        "seconds": len(moves) * step_seconds,
        "distance": strides.sum(),
        "top_speed": strides.max(initial=0) / step_seconds,
        "top_joint_speed": abs(moves[:, 7 + np.array(robot.driven)]).max(initial=0) / step_seconds,
        "most_tilt": np.degrees(np.arccos(np.clip(upright, -1, 1))),
        "longest_flight": longest_run(np.minimum(soles, others) > _ALOFT)[1] * step_seconds,
        "body_on_ground": (others < _TOUCHING).sum() * step_seconds,
    }
    rounded = {name: round(float(x), 2) for name, x in figures.items()}
    return {"name": clip.name, "frames": len(clip.qpos), "loops": clip.loops} | rounded


def table(clips: Sequence[Mapping[str, Any]]) -> str:
    width = max(len("clip"), *(len(x["name"]) for x in clips))
    rows = [["clip".ljust(width), *_COLUMNS.values()]]
    for clip in clips:
        cells = [f"{clip[name]:{len(heading)}.2f}" for name, heading in _COLUMNS.items()]
        rows.append([clip["name"].ljust(width), *cells])
    return "\n".join(f"  {'  '.join(row)}" for row in rows)
