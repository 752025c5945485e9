"""A scene is what a MuJoCo model looks like, with whatever shows a command.

A pose is an array of pairs of points, `[pair, 2, 3]`, in the world's frame. First come the ends of
each capsule; a sphere's coincide. Each solid follows with two pairs: its centre, and the tips of
its three axes.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sf_brax.tools.viewing import arrow
from sf_brax.tools.viewing.parts import Floats, Piece, is_moving, parts_of, rotated
from sf_brax.tools.viewing.view import View, ground_of, robot_size, view_of

GHOST_OPACITY = 0.4
_GHOST_COLOUR = (0.25, 0.85, 0.45)
_ARROW_RADIUS, _MARKER_RADIUS = 0.009, 0.02  # as shares of the robot's size


@dataclass(frozen=True)
class Extras:
    """What a scene shows beside the robot."""

    arrow: bool = False  # of a velocity command
    ghost: bool = False  # a translucent copy of the robot
    marker: bool = False  # of a point
    objects: tuple[int, ...] = ()  # the model's root bodies that are no part of the robot


class Frames(NamedTuple):
    """Where the bodies are at each step: the model's, then any ghost's, and then any marker."""

    origins: Floats  # [step, body, 3]
    turns: Floats  # [step, body, 4]
    scales: Floats  # [step, body, 3]
    arrow: Floats | None = None  # [step, segment, 2, 3]

    @classmethod
    def rigid(cls, origins: Floats, turns: Floats) -> "Frames":
        return cls(origins, turns, np.ones_like(origins))

    def followed_by(self, more: "Frames") -> "Frames":
        origins, turns, scales = map(np.hstack, zip(self[:3], more[:3], strict=True))
        return Frames(origins, turns, scales, self.arrow)


def kinematics(model: Any, steps: Mapping[str, Floats]) -> Frames:
    """Return the frames of the model's bodies, for fields of `MjData` at each step."""
    import mujoco

    data, frames = mujoco.MjData(model), []
    for values in zip(*steps.values(), strict=True):
        for name, value in zip(steps, values, strict=True):
            getattr(data, name)[: len(value)] = value  # a ghost's qpos leaves out the objects
        mujoco.mj_kinematics(model, data)
        frames.append(np.hstack([data.xpos, data.xquat]))
    return Frames.rigid(*np.split(np.array(frames), [3], -1))


def _marker(body: int, size: float) -> list[Piece]:
    """A marker is a translucent ball, with a cross that shows even when an object covers it."""
    radius = _MARKER_RADIUS * size
    ball = Piece(body, np.zeros((2, 3)), radius, _GHOST_COLOUR, is_ghost=True)
    bars = [np.outer([-3.5 * radius, 3.5 * radius], axis) for axis in np.eye(3)]
    return [ball, *(Piece(body, ends, radius / 10, arrow.COLOUR) for ends in bars)]


class Scene:
    def __init__(
        self, model: Any, step_seconds: float, extras: Extras, brax_view: View | None = None
    ) -> None:
        """A model of Brax's has a view that was chosen for it, and gets our colours."""
        import mujoco

        self.model, self.step_seconds, self.extras = model, step_seconds, extras
        mujoco.mj_kinematics(model, data := mujoco.MjData(model))
        is_object = np.isin(model.body_rootid, extras.objects)
        self.is_robot = (model.body_weldid > 0) & ~is_object  # of each of the model's bodies
        self.size = size = robot_size(model, data, self.is_robot)
        self.view = brax_view or view_of(model, data, size, is_object)
        lowest = np.inf if brax_view else data.xpos[self.is_robot, 2].min() - size
        self.floor, self.height_field = ground_of(model, data, float(lowest))
        # The arrow floats above the first body, and the robot's top.
        self._lift = data.xipos[self.is_robot, 2].max() - data.xipos[1, 2] + size / 4

        self.pieces = self._pieces(painted=not brax_view)
        line = Piece(1, np.zeros((2, 3)), _ARROW_RADIUS * size, arrow.COLOUR)
        parts = [line] * arrow.SEGMENTS * extras.arrow + self.pieces
        self.radii: Floats = np.array([part.radius for part in parts if not part.solid])
        self.solids = [part.solid for part in parts if part.solid]
        self.colours: Floats = np.array([part.colour for part in parts])  # capsules, then solids
        self.is_ghost = np.array([part.is_ghost for part in parts])
        pairs = [part for part in parts for _ in range(len(part.points) // 2)]
        self._points = np.concatenate([part.points for part in parts]).reshape(-1, 2, 3)
        self._bodies = np.array([part.body for part in pairs])

        is_added = self._bodies >= model.nbody
        own = np.where(is_added, 0, self._bodies)
        moves = np.array([is_moving(model, body) for body in own])
        is_mount = np.isin(model.body_rootid[own], model.body_rootid[self.is_robot])
        # What the camera keeps in view: these pairs, and this far around each.
        self.framed = moves | is_mount | is_added | bool(brax_view)
        self.reaches: Floats = np.array([part.radius for part in pairs])[self.framed]
        self._may_stray = (is_added | is_object[own])[self.framed]

    def _pieces(self, painted: bool) -> list[Piece]:
        model, extras = self.model, self.extras
        pieces = parts_of(model, self.size, painted, extras.objects)
        if extras.ghost:
            looks: dict[str, Any] = {"colour": _GHOST_COLOUR, "is_ghost": True}
            pieces += [
                dataclasses.replace(piece, body=model.nbody + piece.body, **looks)
                for piece in pieces
                if self.is_robot[piece.body]
            ]
        if extras.marker:
            pieces += _marker(model.nbody * (1 + extras.ghost), self.size)
        return sorted(pieces, key=lambda piece: piece.solid is not None)

    def kinematics(self, steps: Mapping[str, Floats]) -> Frames:
        return kinematics(self.model, steps)

    def with_arrow(self, frames: Frames, commands: Floats) -> Frames:
        turns = frames.turns[:, 1]
        above = frames.origins[:, 1] + rotated(turns, self.model.body_ipos[1]) + [0, 0, self._lift]
        lines = above[:, None, None] + arrow.segments(commands, turns, self.size)
        return frames._replace(arrow=lines)

    def placed(self, frames: Frames) -> Floats:
        """Return the poses for these frames, `[step, pair, 2, 3]`."""
        origins, turns, scales = (x[:, self._bodies, None] for x in frames[:3])
        poses = origins + rotated(turns, scales * self._points)
        if frames.arrow is not None:
            poses[:, : arrow.SEGMENTS] = frames.arrow
        return poses

    def in_view(self, poses: Floats) -> Floats:
        """Return the framed pairs. What strays far from the robot counts as near its edge."""
        framed = poses[:, self.framed]
        middle = framed[:, ~self._may_stray].mean((1, 2), keepdims=True)
        strays = framed[:, self._may_stray]
        framed[:, self._may_stray] = strays.clip(middle - self.size, middle + self.size)
        return framed
