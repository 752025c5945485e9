"""Joint positions `[frame, nq]`, played on a MuJoCo model with no env and no physics."""

import logging
import math
from typing import Any

from sf_brax.tools.viewing.clip import MAX_SECONDS, Clip, Episode, make_clip
from sf_brax.tools.viewing.footage import FPS, SIZE, Footage
from sf_brax.tools.viewing.page import PAGE_FPS, as_page
from sf_brax.tools.viewing.parts import Floats
from sf_brax.tools.viewing.raytrace import traced
from sf_brax.tools.viewing.scene import Extras, Scene

log = logging.getLogger(__name__)


def _clip(model: Any, qpos: Floats, rate: float, fps: int) -> Clip:
    if len(qpos) > MAX_SECONDS * rate:
        log.warning("The replay stops at its limit, %d s.", MAX_SECONDS)
    scene = Scene(model, 1 / rate, Extras())
    frames = scene.kinematics({"qpos": qpos[: math.ceil(MAX_SECONDS * rate)]})
    return make_clip(scene, [Episode(scene.placed(frames))], fps)


def qpos_page(model: Any, qpos: Floats, rate: float, title: str, subtitle: str = "") -> bytes:
    """Return an HTML file that plays `rate` rows of `qpos` a second."""
    return as_page(_clip(model, qpos, rate, min(math.ceil(rate), PAGE_FPS)), title, subtitle)


def qpos_footage(model: Any, qpos: Floats, rate: float, size: int = SIZE) -> Footage:
    """Return frames for `video.as_mp4` or `video.as_gif`, which play `rate` rows a second."""
    return traced(_clip(model, qpos, rate, FPS), size)
