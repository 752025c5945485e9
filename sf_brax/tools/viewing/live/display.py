"""A scene's parts in viser's 3D view. The world moves under the camera, which so follows."""

from typing import Any

import numpy as np
import trimesh

from sf_brax.tools.viewing import arrow
from sf_brax.tools.viewing.parts import Floats, Piece, surface_of
from sf_brax.tools.viewing.scene import GHOST_OPACITY, Frames, Scene

_GROUND = (176, 186, 199)
_MOST_POINTS = 1100  # along a side of a height field
_STEADYING = 0.1  # of the way to the robot, at each picture


def _surface(scene: Scene, piece: Piece) -> tuple[Floats, Any]:
    if piece.solid:
        return surface_of(scene.model, piece)
    ball = trimesh.creation.icosphere(2, piece.radius).vertices
    hull = trimesh.convex.convex_hull(np.vstack([end + ball for end in piece.points]))
    return hull.vertices, hull.faces


def _add_piece(view: Any, name: str, scene: Scene, piece: Piece) -> Any:
    looks = {"color": tuple(round(255 * x) for x in piece.colour)}
    ghostly = {"opacity": GHOST_OPACITY, "cast_shadow": False} if piece.is_ghost else {}
    surface = _surface(scene, piece)
    return view.add_mesh_simple(name, *surface, flat_shading=bool(piece.solid), **looks, **ghostly)


def _add_ground(view: Any, scene: Scene) -> None:
    if not (field := scene.height_field):
        view.add_grid("/world/ground", infinite_grid=True, position=(0, 0, scene.floor))
        return
    stride = -(-max(field.heights.shape) // _MOST_POINTS)
    heights = field.heights[::stride, ::stride]
    places = np.stack(np.meshgrid(*map(np.arange, heights.shape[::-1])), -1)
    points = np.dstack([field.corner + places * stride * field.spacing, heights]).reshape(-1, 3)
    row = heights.shape[1]
    firsts = np.arange(heights.size).reshape(-1, row)[:-1, :-1].reshape(-1, 1, 1)
    faces = (firsts + np.array([[0, 1, row + 1], [0, row + 1, row]])).reshape(-1, 3)
    looks = {"color": _GROUND, "flat_shading": True, "cast_shadow": False}
    view.add_mesh_simple("/world/ground", points, faces, **looks)


class Display:
    def __init__(self, server: Any, scene: Scene) -> None:
        self._server, self._scene, view = server, scene, server.scene
        self._world, self._centre = view.add_frame("/world", show_axes=False), None
        self._bodies = {
            body: view.add_frame(f"/world/{body}", show_axes=False)
            for body in sorted({piece.body for piece in scene.pieces})
        }
        self._meshes = [
            _add_piece(view, f"/world/{piece.body}/{number}", scene, piece)
            for number, piece in enumerate(scene.pieces)
        ]
        _add_ground(view, scene)
        lines = np.zeros((arrow.SEGMENTS, 2, 3))
        colour = tuple(round(255 * x) for x in arrow.COLOUR)
        self._arrow = view.add_line_segments("/world/command", lines, colour)
        server.initial_camera.position = np.array([1.0, -1.6, 0.7]) * scene.size
        server.initial_camera.look_at = 0, 0, 0

    def show(self, frames: Frames) -> None:
        """Show the first step of these frames."""
        origins, turns, scales = (x[0] for x in frames[:3])
        shown = self._scene.in_view(self._scene.placed(frames))
        middle = (shown.min((0, 1, 2)) + shown.max((0, 1, 2))) / 2
        if self._centre is None or np.linalg.norm(middle - self._centre) > 2 * self._scene.size:
            self._centre = middle
        elif self._scene.view.follows:
            self._centre = self._centre + _STEADYING * (middle - self._centre)
        with self._server.atomic():
            self._world.position = -self._centre
            for body, frame in self._bodies.items():
                frame.position, frame.wxyz = origins[body], turns[body]
            for piece, mesh in zip(self._scene.pieces, self._meshes, strict=True):
                if piece.body in self._scene.extras.objects:
                    mesh.scale = tuple(scales[piece.body].tolist())
            if frames.arrow is not None:
                self._arrow.points = frames.arrow[0]
