"""Robots that follow a velocity command, known by their words of state.

Such an env keeps forward speed, sideways speed and yaw rate in `info["command"]`, and its model
starts with a free joint.
"""

from collections.abc import Sequence
from dataclasses import dataclass

_COMMAND = "env.info['command']"
_JOINTS = (("data.qpos", "data.qvel"), ("pipeline_state.qpos", "pipeline_state.qvel"))
_JOINTS_IN_BRAX = ("pipeline_state.q", "pipeline_state.qd")


def rows_of(fields: Sequence[str], array: str) -> list[int]:
    return [row for row, name in enumerate(fields) if name.startswith(f"{array}[")]


def joint_rows(fields: Sequence[str]) -> tuple[list[int], list[int]]:
    """Return the rows of the joints' positions and velocities, or none if the state has none."""
    for names in (*_JOINTS, _JOINTS_IN_BRAX):
        positions, velocities = (rows_of(fields, f"env.{name}") for name in names)
        if positions and velocities:
            return positions, velocities
    return [], []


@dataclass(frozen=True)
class VelocityRows:
    command: list[int]
    turn: list[int]  # the base's quaternion
    linear: list[int]  # in the world's frame
    angular: list[int]  # in the base's

    @classmethod
    def among(cls, fields: Sequence[str]) -> "VelocityRows | None":
        command, (positions, velocities) = rows_of(fields, _COMMAND), joint_rows(fields)
        is_free = len(positions) > 6 and fields[positions[6]].endswith("[6]") and velocities[5:]
        if len(command) != 3 or not is_free:
            return None
        return cls(command, positions[3:7], velocities[:3], velocities[3:6])
