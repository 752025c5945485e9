"""A clip as one HTML file, which loads nothing else."""

import base64
import dataclasses
import html
import json
from importlib import resources
from string import Template

from sf_brax.replay import raytrace
from sf_brax.replay.clip import HALF_ANGLE, SUN, Clip
from sf_brax.replay.scene import Floats


def _packed(values: Floats) -> str:
    return base64.b64encode(values.astype("<f4").tobytes()).decode()


def as_page(clip: Clip, title: str, subtitle: str) -> bytes:
    scene, files = clip.scene, resources.files("sf_brax.replay")
    look = {
        "zenith": raytrace.ZENITH,
        "haze": raytrace.HAZE,
        "darkTile": raytrace.DARK_TILE,
        "lightTile": raytrace.LIGHT_TILE,
        "shadow": raytrace.SHADOW,
        "hazeDistances": raytrace.HAZE_DISTANCES,
        "sun": SUN.tolist(),
        "halfAngle": HALF_ANGLE,
    }
    data = {
        "look": look,
        "view": dataclasses.asdict(scene.view) | {"distance": clip.distance},
        "floor": scene.floor,
        "radii": scene.radii.tolist(),
        "colours": scene.colours.tolist(),
        "fps": clip.fps,
        "episodes": clip.episodes.tolist(),
        "poses": _packed(clip.poses),
        "targets": _packed(clip.targets),
        "returns": _packed(clip.returns),
    }
    page = Template((files / "viewer.html").read_text("utf-8")).substitute(
        title=html.escape(title),
        subtitle=html.escape(subtitle),
        data=json.dumps(data),  # numbers and base64, so nothing in it can end the script
        script=(files / "viewer.js").read_text("utf-8"),
    )
    return page.encode(errors="replace")
