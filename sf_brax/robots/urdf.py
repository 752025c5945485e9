"""This module turns a URDF, as its maker ships it, into one that MuJoCo can read."""

import io
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import mujoco
import numpy as np

from sf_brax.errors import UsageError
from sf_brax.robots.settings import RobotSettings

_INERTIA = ("ixx", "ixy", "ixz", "ixy", "iyy", "iyz", "ixz", "iyz", "izz")
_NEGLIGIBLE = 1e-4  # of the robot's mass: makers give their dummy links any inertia
_LEAST_GYRATION = 1e-6  # square metres
_COMPILER = {
    "discardvisual": "false",
    "fusestatic": "false",
    "strippath": "false",
    "inertiafromgeom": "false",
    "balanceinertia": "true",  # what is more than rounding has been refused by then
}


def _numbers(element: Element | None, name: str, default: str, link: str) -> list[float]:
    text = default if element is None else element.get(name, default)
    try:
        return [float(word) for word in text.split() or [text]]
    except ValueError:
        raise UsageError(
            f"The link {link!r} has {name}={text!r}, which is not a number. Correct the file."
        ) from None


def _mass(link: Element) -> float:
    return _numbers(link.find("inertial/mass"), "value", "0", link.get("name", ""))[0]


def _check_inertia(link: Element, total: float, mend: bool, changes: list[str]) -> None:
    if (inertial := link.find("inertial")) is None:
        return
    name, mass, tensor = link.get("name", ""), _mass(link), inertial.find("inertia")
    if not 0 <= mass < np.inf:
        raise UsageError(f"The link {name!r} has a mass of {mass:g} kg. Correct the file.")
    matrix = np.array([_numbers(tensor, key, "0", name)[0] for key in _INERTIA]).reshape(3, 3)
    low, middle, high = moments = np.linalg.eigvalsh(np.nan_to_num(matrix, posinf=0, neginf=0))
    is_sound = np.isfinite(matrix).all() and low > 0 and low + middle >= 0.99 * high
    if is_sound:
        return
    moment = max(mass * _LEAST_GYRATION, 1e-12)
    if mass > _NEGLIGIBLE * total and matrix.any():  # all zeros is a point mass
        if not mend:
            raise UsageError(
                f"The link {name!r} has an inertia that no body can have: its principal moments "
                f"are {low:.3g}, {middle:.3g} and {high:.3g}. Correct the file, or set "
                "robot.mend_inertia to true, which gives it their mean about every axis."
            )
        changes.append(f"The impossible inertia of {name} is now a ball's")
        moment = max(float(abs(moments).mean()), moment)
    if tensor is None:
        tensor = ElementTree.SubElement(inertial, "inertia")
    tensor.attrib = {key: repr(moment) if key[1] == key[2] else "0" for key in _INERTIA}


def _places(name: str, urdf: Path, mesh_folder: str) -> Iterator[Path]:
    """A package's folder is usually above the URDF, often under another name."""
    scheme, _, rest = name.replace("\\", "/").rpartition("://")
    parts = Path(rest).parts
    if mesh_folder:
        folder = urdf.parent / Path(mesh_folder).expanduser()
        yield from (folder.joinpath(*parts[k:]) for k in range(len(parts)))
    if scheme in ("", "file"):
        yield urdf.parent / rest
    for start in range(Path(rest).is_absolute(), max(len(parts) - 1, 1)):
        yield from (folder.joinpath(*parts[start:]) for folder in urdf.parents)


def _converted(path: Path, scale: list[float], as_hull: bool) -> bytes:
    """Convert a mesh to an OBJ file. trimesh reads STL, COLLADA, OBJ, PLY and glTF."""
    import trimesh

    logging.getLogger("trimesh").setLevel(logging.CRITICAL)
    options: Any = {"skip_materials": True} if path.suffix.lower() == ".obj" else {}
    mesh: Any = trimesh.load_scene(path, process=False, **options).to_mesh()
    mesh = trimesh.Trimesh(mesh.vertices, mesh.faces, process=not as_hull)
    mesh.apply_scale(scale)
    if len(mesh.vertices) < 4:
        raise ValueError("it has no triangles")
    (mesh.convex_hull if as_hull else mesh).export(
        file := io.BytesIO(), "obj", include_normals=False
    )
    return file.getvalue()


class _Meshes:
    def __init__(self, urdf: Path, mesh_folder: str) -> None:
        self._urdf, self._folder = urdf, mesh_folder
        self._names: dict[tuple[Any, ...], str] = {}
        self.assets: dict[str, bytes] = {}

    def convert(self, mesh: Element, link: str, as_hull: bool) -> None:
        named = mesh.get("filename", "")
        path = next(filter(Path.is_file, _places(named, self._urdf, self._folder)), None)
        if path is None:
            raise UsageError(
                f"The collision mesh of the link {link!r} is missing: {named}. Set "
                "robot.mesh_folder to the folder that holds it, or its package."
            )
        scale = (_numbers(mesh, "scale", "1", link) * 3)[:3]
        if (key := (path, *scale, as_hull)) not in self._names:
            try:
                data = _converted(path, scale, as_hull)
            except Exception as error:
                cause = str(error).partition("\n")[0] or type(error).__name__
                raise UsageError(
                    f"Cannot read {path}, the collision mesh of the link {link!r}: {cause}. Export "
                    "it again, or set robot.mesh_folder to a folder with a sound copy."
                ) from None
            self._names[key] = f"mesh{len(self._names)}.obj"
            self.assets[self._names[key]] = data
        mesh.attrib = {"filename": self._names[key]}


def _convert_meshes(link: Element, meshes: _Meshes, visuals: bool) -> None:
    name = link.get("name", "")
    for shape in [*link.findall("collision"), *link.findall("visual")]:
        shape.attrib.pop("name", None)  # makers repeat them, which MuJoCo refuses
        mesh = shape.find("geometry/mesh")
        if shape.tag == "visual" and not visuals:
            link.remove(shape)
        elif mesh is not None:
            try:
                meshes.convert(mesh, name, as_hull=shape.tag == "collision")
            except UsageError:
                if shape.tag == "collision":
                    raise
                link.remove(shape)


def read_urdf(
    root: Element, path: Path, settings: RobotSettings, visuals: bool, changes: list[str]
) -> tuple[mujoco.MjSpec, list[str]]:
    """Return the spec, and the joints that only follow others. `changes` notes what was altered."""
    if any("xacro" in element.tag for element in root.iter()):
        raise UsageError(f"{path} has xacro macros. Expand them first: xacro {path} > robot.urdf")
    links, meshes = root.findall("link"), _Meshes(path, settings.mesh_folder)
    total = float(np.nansum([_mass(link) for link in links]))
    for link in links:
        _check_inertia(link, total, settings.mend_inertia, changes)
        _convert_meshes(link, meshes, visuals)
    followers = []
    for joint in root.findall("joint"):
        if (mimic := joint.find("mimic")) is not None:
            joint.remove(mimic)
            followers += [joint.get("name", "")] * (joint.get("type") != "fixed")
    for element in [x for x in root if x.tag not in ("link", "joint", "material")]:
        root.remove(element)
    ElementTree.SubElement(ElementTree.SubElement(root, "mujoco"), "compiler", _COMPILER)
    spec = mujoco.MjSpec.from_string(ElementTree.tostring(root, "unicode"))
    spec.assets = meshes.assets
    for mesh in spec.meshes:
        mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL  # an open one has no volume
    return spec, followers
