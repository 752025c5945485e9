"""An MJCF file is stripped to its robot, so that it loads without textures and visual meshes."""

from pathlib import Path
from typing import Any

import mujoco

from sf_brax.errors import UsageError
from sf_brax.robots.settings import RobotSettings

_MESH = mujoco.mjtGeom.mjGEOM_MESH


def _mesh_name(mesh: Any) -> str:
    return str(mesh.name or Path(mesh.file).stem)


def _locate(spec: mujoco.MjSpec, path: Path, mesh_folder: str) -> dict[str, str]:
    """Point each mesh at its file. Return the files that are missing, by mesh."""
    missing = {}
    for mesh in (mesh for mesh in spec.meshes if mesh.file):
        places = [path.parent / spec.meshdir / mesh.file, path.parent / mesh.file]
        if mesh_folder:
            folder = path.parent / Path(mesh_folder).expanduser()
            places = [folder / mesh.file, folder / Path(mesh.file).name, *places]
        mesh.name = _mesh_name(mesh)
        if found := next(filter(Path.is_file, places), None):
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
            geom.contype = int(geom.type != _MESH)


def _weighs(geom: Any) -> bool:
    return not geom.parent.explicitinertial and geom.density > 0 and geom.mass != 0


def read_mjcf(
    path: Path, settings: RobotSettings, visuals: bool, changes: list[str]
) -> mujoco.MjSpec:
    """Return the file's robot, and note in `changes` what was altered."""
    spec = mujoco.MjSpec.from_file(str(path))
    colours = {material.name: material.rgba.copy() for material in spec.materials}
    for geom in list(spec.worldbody.geoms):
        spec.delete(geom)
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
    return spec
