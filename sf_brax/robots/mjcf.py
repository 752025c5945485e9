"""An MJCF file is stripped to its robot, so that it loads without textures and visual meshes."""

from pathlib import Path
from typing import Any
from xml.sax.saxutils import quoteattr

import mujoco
import numpy as np

from sf_brax.errors import UsageError
from sf_brax.robots import meshes
from sf_brax.robots.drives import drives_of
from sf_brax.robots.markup import parsed
from sf_brax.robots.original import Original, compiled
from sf_brax.robots.settings import RobotSettings
from sf_brax.robots.skeleton import MESH, SPHERE

_HUGE = 10_000_000  # bytes, where MuJoCo stops reading STL files


def _mesh_name(mesh: Any) -> str:
    return str(mesh.name or Path(mesh.file).stem)


def _locate(spec: mujoco.MjSpec, path: Path, mesh_folder: str) -> dict[str, str]:
    """Point each mesh at its file. Return the files that are missing, by mesh."""
    missing = {}
    for mesh in (mesh for mesh in spec.meshes if mesh.file):
        file, own = (Path(x.replace("\\", "/")) for x in (mesh.file, mesh.compiler.meshdir))
        places = [path.parent / own / file, path.parent / file, path.parent / own / file.name]
        if mesh_folder:
            folder = path.parent / Path(mesh_folder).expanduser()
            places = [folder / file, folder / file.name, *places]
        mesh.name = _mesh_name(mesh)
        if found := meshes.first_file(places):
            mesh.file = str(found)
        else:
            missing[mesh.name] = mesh.file
    return missing


def _mark_colliding(spec: mujoco.MjSpec, changes: list[str]) -> None:
    """Mark the geoms that collide, so that `contype` alone says which do."""
    paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    for geom in spec.geoms:
        geom.contype = int(bool(geom.contype or geom.conaffinity or geom.name in paired))
    if not any(geom.contype for geom in spec.geoms):
        changes.append("No shape collides in the file, so all do that are not meshes")
        for geom in spec.geoms:
            geom.contype = int(int(geom.type) != MESH)


def _weighs(geom: Any) -> bool:
    return not geom.parent.explicitinertial and geom.density > 0 and geom.mass != 0


def _thin_huge_meshes(spec: mujoco.MjSpec) -> None:
    """A mesh that only collides counts by its convex hull."""
    whole = {geom.meshname for geom in spec.geoms if _weighs(geom) or not geom.contype}
    for mesh in (x for x in spec.meshes if x.file and x.name not in whole):
        if (file := Path(mesh.file)).stat().st_size > _HUGE and file.suffix.lower() != ".msh":
            vertices = np.asarray(meshes.read_mesh(file)[0].vertices)
            mesh.file, mesh.uservert = "", meshes.extreme_points(vertices).ravel()


def _refuse_circles(path: Path, above: tuple[Path, ...] = ()) -> None:
    """MuJoCo crashes on a model that has itself as an asset."""
    if (path := path.resolve()) in above:
        raise UsageError(f"{path} includes itself, by way of {above[-1]}. Remove that reference.")
    for element in parsed(path)[0].iter("include", "model"):
        places = [x.parent / element.get("file", "") for x in (path, *above)]
        found = next(filter(Path.is_file, places), None)
        if found and (element.tag == "include" or found.suffix == ".xml"):
            _refuse_circles(found, (*above, path))


def _opened(path: Path) -> mujoco.MjSpec:
    _refuse_circles(path)
    if path.suffix == ".xml":
        return mujoco.MjSpec.from_file(str(path))
    # MuJoCo knows a format by its suffix, but includes a file of any name.
    return mujoco.MjSpec.from_string(f"<mujoco><include file={quoteattr(str(path))}/></mujoco>")


def _is_floor(geom: Any) -> bool:
    turns = geom.quat[1:3], geom.alt.euler[:2], geom.alt.zaxis[:2], geom.alt.axisangle[3:]
    is_level = not np.any(np.concatenate(turns)) and abs(geom.pos[2]) < 1e-3
    return bool(geom.type == mujoco.mjtGeom.mjGEOM_PLANE and is_level)


def _strip_world(spec: mujoco.MjSpec, keeps_solids: bool) -> dict[str, str]:
    """Delete the world's own geoms. Return why, by name, but for the floor that each task has."""
    paired, unread = {x for pair in spec.pairs for x in (pair.geomname1, pair.geomname2)}, {}
    for number, geom in enumerate(list(spec.worldbody.geoms)):
        name, why = geom.name or f"geom{number}", ""
        if int(geom.type) not in range(SPHERE, MESH + 1):
            why = "the only ground is the task's"
        elif not (geom.contype or geom.conaffinity or geom.name in paired):
            why = "it does not collide"
        elif keeps_solids:
            geom.name = name
            continue
        if not _is_floor(geom):
            unread[name] = why
        spec.delete(geom)
    return unread


def read_mjcf(
    path: Path,
    settings: RobotSettings,
    visuals: bool,
    has_first_rules: bool,
    with_world: bool = False,
) -> Original:
    """The geoms of the world itself are read only `with_world`."""
    spec, changes = _opened(path), list[str]()
    colours = {material.name: material.rgba.copy() for material in spec.materials}
    unread = _strip_world(spec, with_world)
    _mark_colliding(spec, changes)
    missing = _locate(spec, path, settings.mesh_folder)
    for geom in spec.geoms:
        geom.rgba, geom.material = colours.get(geom.material, geom.rgba), ""
        is_needed = geom.contype or _weighs(geom)
        if geom.meshname in missing and is_needed:
            raise UsageError(
                f"The {'collision mesh' if geom.contype else 'mesh that gives the mass'} of the "
                f"body {geom.parent.name!r} is missing: {missing[geom.meshname]}. Set "
                "robot.mesh_folder to the folder that holds it."
            )
        if geom.meshname in missing or not (is_needed or visuals):
            spec.delete(geom)
    for site in spec.sites:
        site.material = ""
    used = {geom.meshname for geom in spec.geoms}
    unused = [mesh for mesh in spec.meshes if _mesh_name(mesh) not in used]
    scenery = spec.sensors, spec.pairs, spec.tuples, spec.skins, spec.lights, spec.cameras
    for elements in (*scenery, unused, spec.hfields, spec.materials, spec.textures):
        for element in elements:
            spec.delete(element)
    for mesh in spec.meshes:
        mesh.material = ""
    spec.compiler.fusestatic = spec.compiler.discardvisual = False
    spec.strippath = False
    if not has_first_rules:
        _thin_huge_meshes(spec)
    model = compiled(spec, settings.mend_inertia)
    drives = drives_of(model, changes)
    return Original(model, drives, tuple(changes), unread=unread)
