"""A MuJoCo model's geoms as what can be drawn: capsules, and convex solids."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
from scipy.spatial import ConvexHull, QhullError

Floats = npt.NDArray[np.floating[Any]]
Integers = npt.NDArray[np.integer[Any]]
Flags = npt.NDArray[np.bool_]
Colour = tuple[float, float, float]
PLANE, HEIGHT_FIELD, _SPHERE, _CAPSULE, _ELLIPSOID, _CYLINDER, _BOX, _MESH = range(8)  # mjtGeom
_BODY, _LEFT_SIDE, _FIXED = (0.95, 0.52, 0.16), (0.16, 0.55, 0.85), (0.55, 0.58, 0.64)
_BY_LINK = {"target": (0.88, 0.16, 0.2), "goal": (0.88, 0.16, 0.2), "object": _LEFT_SIDE}
_UNPAINTED, _VISIBLE_GROUPS = (0.5, 0.5, 0.5, 1.0), 3  # MuJoCo's defaults
_MAX_CORNERS, _SIDES = 96, 20
_STAND_IN = 0.02  # metres: a smaller tetrahedron only holds the place of a missing mesh
_BONE = 0.022  # a bone's radius, as a share of the robot's size


@dataclass(frozen=True)
class Solid:
    """A convex shape in the cube from -1 to 1. Its triangles run anticlockwise from outside."""

    corners: Floats  # [corner, 3]
    faces: Integers  # [face, 3]
    neighbours: Integers  # [face, 3]: the face across the edge that starts at each corner

    @classmethod
    def around(cls, points: Floats) -> "Solid":
        if len(points) > _MAX_CORNERS:
            points = points[np.unique((points @ _directions().T).argmax(0))]
        points = points[ConvexHull(points).vertices]
        hull = ConvexHull(points)
        a, b, c = points[hull.simplices.T]
        is_outward = (np.cross(b - a, c - a) * hull.equations[:, :3]).sum(1, keepdims=True) > 0
        faces = np.where(is_outward, hull.simplices, hull.simplices[:, ::-1])
        opposite = np.where(is_outward, hull.neighbors, hull.neighbors[:, ::-1])
        return cls(points, faces, np.roll(opposite, 1, 1))


@dataclass(frozen=True)
class Piece:
    """A shape in its body's frame. `points` are a capsule's ends, or a solid's centre and axes."""

    body: int
    points: Floats
    radius: float  # of a solid: how far it reaches from its centre along any of its axes
    colour: Colour
    solid: Solid | None = None
    mesh_geom: int | None = None  # of which the solid is the hull
    is_ghost: bool = False  # if so, it is translucent and casts no shadow


def rotated(quaternions: Floats, vectors: Floats) -> Floats:
    twice = 2 * np.cross(quaternions[..., 1:], vectors)
    return vectors + quaternions[..., :1] * twice + np.cross(quaternions[..., 1:], twice)


def surface_of(model: Any, piece: Piece) -> tuple[Floats, Integers]:
    """Return a solid's points, in its body's frame, and faces. A mesh is whole, not its hull."""
    assert piece.solid
    if (geom := piece.mesh_geom) is None:
        centre, *tips = piece.points
        return centre + piece.solid.corners @ (tips - centre), piece.solid.faces
    mesh = model.geom_dataid[geom]
    points = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
    return model.geom_pos[geom] + rotated(model.geom_quat[geom], points), faces


def _directions() -> Floats:
    """Spread directions evenly over a sphere, along a spiral."""
    z, turns = np.linspace(-1, 1, _MAX_CORNERS), np.arange(_MAX_CORNERS) * np.pi * (3 - 5**0.5)
    return np.stack([*(np.sqrt(1 - z * z) * [np.cos(turns), np.sin(turns)]), z], 1)


def _surface(model: Any, geom: int) -> Floats:
    """Return points whose hull is the geom, in its own frame."""
    kind, size = model.geom_type[geom], model.geom_size[geom]
    if kind == _MESH:
        mesh = model.geom_dataid[geom]
        start, count = model.mesh_vertadr[mesh], model.mesh_vertnum[mesh]
        return np.array(model.mesh_vert[start : start + count], float)
    if kind == _CYLINDER:
        turns = np.arange(_SIDES) * 2 * np.pi / _SIDES
        rims = [[np.cos(t), np.sin(t), z] for t in turns for z in (-1, 1)]
        return np.asarray(rims * size[[0, 0, 1]])
    if kind in (_SPHERE, _CAPSULE):
        ends = np.sign(_directions()) * [0, 0, size[1] * (kind == _CAPSULE)]
        return np.asarray(ends + _directions() * size[0])
    cube = np.array(list(np.ndindex(2, 2, 2))) * 2.0 - 1
    return np.asarray((_directions() if kind == _ELLIPSOID else cube) * size)


def _part(model: Any, geom: int, colour: Colour, may_resize: bool) -> Piece | None:
    """A round geom that may be resized becomes a solid, as a capsule's radius is fixed."""
    kind, size, body = model.geom_type[geom], model.geom_size[geom], int(model.geom_bodyid[geom])
    if kind in (_SPHERE, _CAPSULE) and not may_resize:
        points, radius = np.outer([-1, 1], [0, 0, size[1] * (kind == _CAPSULE)]), size[0]
        solid = None
    else:
        surface = _surface(model, geom)
        centre, half = (surface.max(0) + surface.min(0)) / 2, np.ptp(surface, axis=0) / 2
        points, radius = centre + np.vstack([np.zeros(3), np.diag(half)]), half.max()
        try:
            solid = Solid.around((surface - centre) / np.maximum(half, 1e-9))
        except QhullError:  # a flat mesh
            return None
        if len(surface) == 4 and radius < _STAND_IN and not may_resize:
            return None
    points = model.geom_pos[geom] + rotated(model.geom_quat[geom], points)
    return Piece(body, points, float(radius), colour, solid, geom if kind == _MESH else None)


def _colour_of_body(model: Any, body: int) -> Colour:
    name = model.body(body).name
    if not is_moving(model, body):
        return _FIXED
    is_left = name.startswith("left_") or name.endswith("_left")
    return _BY_LINK.get(name, _LEFT_SIDE if is_left else _BODY)


def is_moving(model: Any, body: int) -> bool:
    return bool(model.body_weldid[body] > 0 or model.body_mocapid[model.body_rootid[body]] >= 0)


def _paint(model: Any, geom: int) -> Floats:
    has_material = model.geom_matid[geom] >= 0 and tuple(model.geom_rgba[geom]) == _UNPAINTED
    return np.array(
        model.mat_rgba[model.geom_matid[geom]] if has_material else model.geom_rgba[geom]
    )


def _bones(model: Any, body: int, size: float) -> list[Piece]:
    """Draw bones from the body's origin to its children's, or else through its centre of mass."""
    ends = list(model.body_pos[model.body_parentid == body]) or [2 * model.body_ipos[body]]
    colour = _colour_of_body(model, body)
    return [Piece(body, np.stack([np.zeros(3), end]), _BONE * size, colour) for end in ends]


def parts_of(model: Any, size: float, painted: bool, objects: Collection[int] = ()) -> list[Piece]:
    """List the pieces, capsules first. `painted` keeps the model's colours; `size` is the robot's.

    A robot's or an object's body shows its visible geoms, or else those for collisions. If most of
    a robot's bodies have none visible, as when its meshes are left out, bones join them up.
    """
    parts: list[Piece] = []
    hidden: dict[int, list[Piece]] = {body: [] for body in range(model.nbody)}
    for geom in np.flatnonzero((model.geom_type >= _SPHERE) & (model.geom_type <= _MESH)).tolist():
        body, paint = int(model.geom_bodyid[geom]), _paint(model, geom)
        is_visible = model.geom_group[geom] < _VISIBLE_GROUPS
        colour = _colour_of_body(model, body)
        if painted and is_visible and tuple(paint) != _UNPAINTED:
            colour = tuple(paint[:3].tolist())
        is_object = model.body_rootid[body] in objects
        if paint[3] > 0 and (part := _part(model, geom, colour, is_object)):
            (parts if is_visible else hidden[body]).append(part)
    seen = {part.body for part in parts}
    for root in sorted({*model.body_rootid[model.body_weldid > 0].tolist(), *objects}):
        bodies = np.flatnonzero(model.body_rootid == root).tolist()
        is_bare = 2 * len(seen.intersection(bodies)) < len(bodies) and root not in objects
        for body in bodies:
            parts += [] if body in seen else hidden[body]
            parts += _bones(model, body, size) if is_bare else []
    return sorted(parts, key=lambda part: part.solid is not None)
