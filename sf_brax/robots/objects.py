"""Objects are the rigid things beside a robot. They come from MJCF files, meshes and primitives."""

import dataclasses
import fnmatch
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np

from sf_brax.errors import UsageError, first_few
from sf_brax.robots import assembly, meshes
from sf_brax.robots.skeleton import (
    FREE,
    MESH,
    SPHERE,
    Floats,
    Link,
    bodies_below,
    lumped,
    name_of,
    quaternion,
    shape_of,
)
from sf_brax.robots.ties import CONNECT, WELD

PRIMITIVES = {"sphere": 1, "capsule": 2, "cylinder": 2, "box": 3, "ellipsoid": 3}  # their sizes
MAX_OBJECTS = 32
LEFT_OUT = "Left out, as no part of the robot: "
COLOUR = (0.16, 0.45, 0.85, 1)
_SURFACE = ("friction", "condim", "priority", "solref", "solimp", "margin", "gap")
_MESH_SIZES = (2e-3, 20.0)  # metres


@dataclass(frozen=True, eq=False)
class Rigid:
    """A rigid object is a link without joints, in a frame of its own."""

    link: Link
    position: Floats
    rotation: Floats
    is_free: bool
    surfaces: tuple[Mapping[str, Any], ...]  # of each shape, by MuJoCo's names

    def turned(self, turn: Floats) -> "Rigid":
        position, rotation = turn @ self.position, turn @ self.rotation
        return dataclasses.replace(self, position=position, rotation=rotation)


class Found(NamedTuple):
    """This is what a file holds beside any robot."""

    objects: dict[str, Rigid]
    unusable: dict[str, str]  # why, by name


def add_object(spec: mujoco.MjSpec, rigid: Rigid) -> None:
    """It touches the ground, the robot and the other objects."""
    link, turn = rigid.link, quaternion(rigid.rotation)
    body = spec.worldbody.add_body(name=link.name, pos=rigid.position, quat=turn)
    if rigid.is_free:
        moments, axes = np.linalg.eigh(link.inertia)
        body.explicitinertial, body.mass, body.ipos = True, link.mass, link.centre
        body.inertia, body.iquat = moments, quaternion(axes * np.linalg.det(axes))
        body.add_freejoint()
        spec.keys[0].qpos = np.r_[spec.keys[0].qpos, rigid.position, turn]
    for shape, surface in zip(link.shapes, rigid.surfaces, strict=True):
        assembly.add_shape(spec, link, shape, contype=1, conaffinity=1)
        for name, value in surface.items():
            setattr(body.geoms[-1], name, value)


class _File:
    def __init__(self, model: mujoco.MjModel) -> None:
        self._model, self._data = model, mujoco.MjData(model)
        mujoco.mj_kinematics(model, self._data)
        self.found = Found({}, {})

    def _add(self, name: str, bodies: list[int], geoms: Sequence[int], frame: Any) -> None:
        model, data = self._model, self._data
        solid = [k for k in geoms if model.geom_contype[k] and model.geom_type[k] >= SPHERE]
        if name in self.found.objects:
            name = f"{name}_body"  # a geom of the world has that name
        if not solid or len(solid) < model.geom_contype[list(geoms)].astype(bool).sum():
            self.found.unusable[name] = "no primitive or mesh of it collides"
            return
        position, rotation = np.array(frame.xpos), np.array(frame.xmat).reshape(3, 3)

        def place(point: Floats) -> Floats:
            return np.asarray((point - position) @ rotation)

        sites = np.flatnonzero(np.isin(model.site_bodyid, bodies))
        points = {name_of(model.site(k), "site"): place(data.site_xpos[k]) for k in sites}
        shapes = tuple(shape_of(model, data, k, place, rotation.T) for k in solid)
        weight = lumped(model, data, bodies, place, rotation.T)
        link = Link(name, -1, np.zeros(3), *weight, (), shapes, {name: np.zeros(3), **points})
        surfaces = tuple(
            {x: getattr(model, f"geom_{x}")[k].copy() for x in _SURFACE} for k in solid
        )
        is_free = bool(model.body_dofnum[bodies].sum())
        self.found.objects[name] = Rigid(link, position, rotation, is_free, surfaces)

    def add_geom(self, geom: int) -> None:
        name, frame = name_of(self._model.geom(geom), "geom"), self._data.geom(geom)
        self._add(name, [], [geom], frame)

    def add_tree(self, root: int) -> None:
        model, bodies = self._model, bodies_below(self._model, root)
        name, kinds = name_of(model.body(root), "body"), model.jnt_type
        geoms = np.flatnonzero(np.isin(model.geom_bodyid, bodies)).tolist()
        if (kinds[np.isin(model.jnt_bodyid, bodies)] != FREE).any():
            self.found.unusable[name] = "it has joints"
        else:
            self._add(name, bodies, geoms, self._data.body(root))

    def add_ties(self, robot: Sequence[int]) -> None:
        """Those that reach the robot are named as it is read."""
        model, ties = self._model, {}
        for k in np.flatnonzero(
            np.isin(model.eq_type, (CONNECT, WELD)) & model.eq_active0
        ).tolist():
            ends = [model.eq_obj1id[k], model.eq_obj2id[k]]
            on_sites = model.eq_objtype[k] == mujoco.mjtObj.mjOBJ_SITE.value
            ties[name_of(model.equality(k), "equality")] = (
                model.site_bodyid[ends] if on_sites else ends
            )
        for k in range(model.ntendon):
            wraps = model.tendon_adr[k] + np.arange(model.tendon_num[k])
            sites = model.wrap_objid[
                wraps[model.wrap_type[wraps] == mujoco.mjtWrap.mjWRAP_SITE.value]
            ]
            ties[name_of(model.tendon(k), "tendon")] = model.site_bodyid[sites]
        for name, bodies in ties.items():
            if len(bodies) and not set(bodies) & set(robot):
                self.found.unusable[name] = "objects cannot be tied"


def objects_in(model: mujoco.MjModel, robot: Sequence[int] = ()) -> Found:
    """Each geom of the world and each tree is an object, but for the robot's bodies."""
    file = _File(model)
    for geom in np.flatnonzero(model.geom_bodyid == 0).tolist():
        file.add_geom(geom)
    for root in sorted({*model.body_rootid[1:].tolist()} - {*model.body_rootid[list(robot)]}):
        file.add_tree(root)
    file.add_ties(robot)
    return file.found


def left_out(names: Sequence[str]) -> str:
    return f"{LEFT_OUT}{first_few(names)} (scene.keep)"


def chosen(found: Found, patterns: Sequence[str]) -> tuple[dict[str, Rigid], list[str]]:
    """Return the objects that the patterns name, and a note on each of the others."""
    kept = {
        name: rigid
        for name, rigid in found.objects.items()
        if any(name == x or fnmatch.fnmatchcase(name, x) for x in patterns)
    }
    notes = [f"Left out, as {why}: {name}" for name, why in found.unusable.items()]
    if others := [name for name in found.objects if name not in kept]:
        notes.append(left_out(others))
    return kept, notes


def _hull(path: Path, scale: Sequence[float], name: str) -> Floats:
    try:
        mesh, unit = meshes.read_mesh(path)
    except Exception as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise UsageError(f"Cannot read {path}, the mesh of the object {name!r}: {cause}.") from None
    points = np.asarray(mesh.vertices) * unit * np.array(scale or 1.0)
    if not _MESH_SIZES[0] < (size := np.ptp(points, axis=0).max()) < _MESH_SIZES[1]:
        raise UsageError(
            f"The object {name!r} is {size:.3g} m across. Its size scales the mesh: for one in "
            "millimetres, that is [0.001]."
        )
    return meshes.extreme_points(points) if len(points) > meshes.MAX_VERTICES else points


def made(
    name: str, shape: str | Path, size: Sequence[float], mass: float | None, **surface: Any
) -> Rigid:
    """Return an object at the origin. `shape` is a primitive's name, or the file of a mesh."""
    spec = mujoco.MjSpec()
    body = spec.worldbody.add_body(name=name)
    geom = body.add_geom(rgba=COLOUR, **surface)
    if isinstance(shape, Path):
        import trimesh

        hull = trimesh.convex.convex_hull(_hull(shape, size, name))
        mesh = spec.add_mesh(name=name, uservert=hull.vertices.ravel(), userface=hull.faces.ravel())
        geom.type, geom.meshname = mujoco.mjtGeom(MESH), mesh.name
    else:
        geom.type = getattr(mujoco.mjtGeom, f"mjGEOM_{shape.upper()}")
        geom.size[: len(size)] = size
    if mass:
        geom.mass = mass
        body.add_freejoint()
    try:
        return objects_in(spec.compile()).objects[name]
    except ValueError as error:
        raise UsageError(f"Cannot make the object {name!r}: {error}") from None
