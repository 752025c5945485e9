"""A studio has MuJoCo's renderer draw a clip, with the robot's own meshes.

Each of the scene's parts is a geom of a model that is made for this alone, and is put in its place
for each frame.
"""

import glob
import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from sf_brax.errors import Failed, UsageError
from sf_brax.processes.service import Service
from sf_brax.tools.viewing import raytrace
from sf_brax.tools.viewing.clip import HALF_ANGLE, SUN, Clip
from sf_brax.tools.viewing.footage import Footage, Picture
from sf_brax.tools.viewing.parts import Floats, Piece, surface_of
from sf_brax.tools.viewing.scene import GHOST_OPACITY

_PATIENCE = 60.0  # seconds
_UP = np.array([0.0, 0.0, 1.0])


def _has_graphics_card() -> bool:
    return sys.platform == "darwin" or any(map(glob.glob, ("/dev/dri/render*", "/dev/nvidia?")))


def opengl_for(renderer: str) -> Service | None:
    """`auto` wants a graphics card: in software, OpenGL is many times slower than our tracer."""
    if renderer == "tracer" or (renderer == "auto" and not _has_graphics_card()):
        return None
    service = Service("sf_brax.tools.viewing.opengl:OpenGl")
    try:
        if service.call("is_accelerated", seconds=_PATIENCE) or renderer == "mujoco":
            return service
    except Failed as cause:
        if renderer == "mujoco":
            service.close()
            raise UsageError(
                f"MuJoCo's renderer cannot start. {cause} Install an EGL driver, set MUJOCO_GL, "
                "or pass --renderer=tracer, which needs none."
            ) from None
    service.close()
    return None


def _add_mesh(spec: Any, clip: Clip, piece: Piece) -> str:
    """Add a solid's surface in its own frame, unless its twin has. A ghost's parts are twins."""
    import mujoco

    if not spec.mesh(name := str(id(piece.solid))):
        (points, faces), (centre, *tips) = surface_of(clip.scene.model, piece), piece.points
        inside = (points - centre) @ np.linalg.pinv(tips - centre)
        mesh = spec.add_mesh(name=name, uservert=inside.ravel(), userface=np.ravel(faces))
        mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
    return name


def _add_ground(spec: Any, clip: Clip) -> None:
    import mujoco

    kinds, patterns, scene = mujoco.mjtTexture, mujoco.mjtBuiltin, clip.scene
    sky = {"rgb1": raytrace.ZENITH, "rgb2": raytrace.HAZE, "width": 64, "height": 384}
    spec.add_texture(type=kinds.mjTEXTURE_SKYBOX, builtin=patterns.mjBUILTIN_GRADIENT, **sky)
    tiles = {"rgb1": raytrace.DARK_TILE, "rgb2": raytrace.LIGHT_TILE, "width": 256, "height": 256}
    chequered = {"type": kinds.mjTEXTURE_2D, "builtin": patterns.mjBUILTIN_CHECKER}
    spec.add_texture(name="tiles", **chequered, **tiles)
    material = spec.add_material(name="tiles", texuniform=True, texrepeat=[1 / scene.view.tile] * 2)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "tiles"
    material.specular = 0
    flat = {"type": mujoco.mjtGeom.mjGEOM_PLANE, "size": [0, 0, 1], "material": "tiles"}
    spec.worldbody.add_geom(pos=[0, 0, scene.floor - 1e-3 * bool(scene.height_field)], **flat)
    if near := clip.ground_near():
        (rows, columns), heights = near.heights.shape, near.heights
        half, relief = near.spacing * [columns - 1, rows - 1] / 2, max(np.ptp(heights), 1e-6)
        field = spec.add_hfield(name="ground", nrow=rows, ncol=columns, size=[*half, relief, 1])
        field.userdata = heights.ravel()
        uneven = {"type": mujoco.mjtGeom.mjGEOM_HFIELD, "hfieldname": "ground", "material": "tiles"}
        spec.worldbody.add_geom(pos=[*(near.corner + half), heights.min()], **uneven)


def _model_for(clip: Clip, size: int) -> Any:
    """Its first geoms are the scene's capsules, and then its solids."""
    import mujoco

    spec, scene, kinds = mujoco.MjSpec(), clip.scene, mujoco.mjtGeom
    spec.default.geom.contype = spec.default.geom.conaffinity = 0
    shapes = [{"type": kinds.mjGEOM_CAPSULE, "size": [radius, 1, 0]} for radius in scene.radii]
    meshes = [_add_mesh(spec, clip, piece) for piece in scene.pieces if piece.solid]
    shapes += [{"type": kinds.mjGEOM_MESH, "meshname": name} for name in meshes]
    for shape, colour, is_ghost in zip(shapes, scene.colours, scene.is_ghost, strict=True):
        spec.worldbody.add_geom(rgba=[*colour, GHOST_OPACITY if is_ghost else 1], **shape)
    _add_ground(spec, clip)
    sun = spec.worldbody.add_light(dir=-SUN, diffuse=[0.5] * 3, specular=[0.2] * 3)
    sun.type = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL
    spec.stat.extent, visual = clip.distance, spec.visual
    visual.global_.offwidth = visual.global_.offheight = size
    visual.global_.fovy, visual.quality.shadowsize = 2 * math.degrees(HALF_ANGLE), 2048
    visual.headlight.ambient, visual.headlight.diffuse = [0.4] * 3, [0.3] * 3
    visual.rgba.haze = [*raytrace.HAZE, 1]
    return spec.compile()


def _placing(model: Any, capsules: int, pose: Floats) -> dict[str, Floats]:
    """Return the geoms' arrays for a pose. A solid's matrix also stretches it."""
    from scipy.spatial.transform import Rotation

    ends, frames = pose[:capsules], pose[capsules:].reshape(-1, 4, 3)
    lengths = np.linalg.norm(along := ends[:, 1] - ends[:, 0], axis=1)
    z = np.where(lengths[:, None] > 1e-9, along / np.maximum(lengths, 1e-9)[:, None], _UP)
    x = np.cross(np.eye(3)[abs(z).argmin(1)], z)
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    # MuJoCo has moved each mesh to its own centre and principal axes.
    solids, axes = slice(capsules, capsules + len(frames)), (frames[:, 1:] - frames[:, :1]).mT
    turns = [Rotation.from_quat(np.roll(q, -1)).as_matrix() for q in model.geom_quat[solids]]
    centres = frames[:, 0] + np.einsum("nij,nj->ni", axes, model.geom_pos[solids])
    matrices = [np.stack([x, np.cross(z, x), z], -1), axes @ np.reshape(turns, (-1, 3, 3))]
    return {
        "geom_xpos": np.concatenate([ends.mean(1), centres]),
        "geom_xmat": np.concatenate(matrices).reshape(-1, 9),
        "geom_size": np.column_stack([model.geom_size[:capsules, 0], lengths / 2, 0 * lengths]),
    }


def rendered(clip: Clip, size: int, opengl: Service) -> Footage:
    model, view = _model_for(clip, size), clip.scene.view
    camera = {"azimuth": 90 + view.azimuth, "elevation": -view.elevation, "distance": clip.distance}

    def images() -> Iterator[Picture]:
        opengl.call("open", model, size)
        for pose, target in zip(clip.poses, clip.targets, strict=True):
            arrays = _placing(model, len(clip.scene.radii), pose)
            arrays["light_xpos"] = (target + SUN * clip.distance)[None]
            yield opengl.call("draw", arrays, camera | {"lookat": target})

    return Footage(images, len(clip.poses), clip.fps, (size, size))
