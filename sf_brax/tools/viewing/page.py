"""A clip or a video as one HTML file, which loads nothing else."""

import base64
import dataclasses
import html
import json
from importlib import resources
from string import Template
from typing import Any

from sf_brax.tools.viewing import raytrace
from sf_brax.tools.viewing.clip import HALF_ANGLE, SUN, Clip
from sf_brax.tools.viewing.parts import Floats
from sf_brax.tools.viewing.scene import GHOST_OPACITY

PAGE_FPS = 60  # at most


def _packed(values: Floats) -> str:
    return base64.b64encode(values.astype("<f4").tobytes()).decode()


def _height_field(clip: Clip) -> dict[str, Any] | None:
    if not (near := clip.ground_near()):
        return None
    grid = {"corner": near.corner.tolist(), "spacing": near.spacing.tolist()}
    return grid | {"sides": near.heights.shape[::-1], "heights": _packed(near.heights)}


def _filled(template: str, title: str, subtitle: str, **more: str) -> bytes:
    text = (resources.files("sf_brax.tools.viewing") / template).read_text("utf-8")
    headings = {"title": html.escape(title), "subtitle": html.escape(subtitle)}
    return Template(text).substitute(headings | more).encode(errors="replace")


def video_page(mp4: bytes, title: str, subtitle: str) -> bytes:
    return _filled("film.html", title, subtitle, video=base64.b64encode(mp4).decode())


def as_page(clip: Clip, title: str, subtitle: str) -> bytes:
    scene, files = clip.scene, resources.files("sf_brax.tools.viewing")
    look = {
        "zenith": raytrace.ZENITH,
        "haze": raytrace.HAZE,
        "darkTile": raytrace.DARK_TILE,
        "lightTile": raytrace.LIGHT_TILE,
        "shadow": raytrace.SHADOW,
        "slopeShade": raytrace.SLOPE_SHADE,
        "hazeDistances": raytrace.HAZE_DISTANCES,
        "ghostOpacity": GHOST_OPACITY,
        "sun": SUN.tolist(),
        "halfAngle": HALF_ANGLE,
    }
    data = {
        "look": look,
        "view": dataclasses.asdict(scene.view) | {"distance": clip.distance},
        "floor": scene.floor,
        "relief": _height_field(clip),
        "radii": scene.radii.tolist(),
        "solids": [
            {"corners": s.corners.round(4).tolist(), "faces": s.faces.tolist()}
            for s in scene.solids
        ],
        "fixed": (~scene.framed[len(scene.radii) :: 2]).tolist(),
        "colours": scene.colours.tolist(),
        "ghostly": scene.is_ghost.tolist(),
        "fps": clip.fps,
        "episodes": clip.episodes.tolist(),
        "poses": _packed(clip.poses),
        "targets": _packed(clip.targets),
        "returns": None if clip.returns is None else _packed(clip.returns),
    }
    script = (files / "viewer.js").read_text("utf-8")
    # The data is numbers and base64, so nothing in it can end the script.
    return _filled("viewer.html", title, subtitle, data=json.dumps(data), script=script)
