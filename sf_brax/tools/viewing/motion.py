"""Frames of `qpos` are played on a model, with no physics and no policy."""

from collections.abc import Sequence
from typing import Any

from sf_brax.tools.viewing.clip import Clip, Episode, make_clip
from sf_brax.tools.viewing.parts import Floats
from sf_brax.tools.viewing.raytrace import traced
from sf_brax.tools.viewing.scene import Extras, Scene

MAX_SECONDS = 120  # of all motions together
_SIZE, _FPS = 480, 25


def replay(model: Any, motions: Sequence[Floats], step_seconds: float) -> Clip:
    """The motions follow each other, as episodes do."""
    scene, played = Scene(model, step_seconds, Extras()), []
    steps_left = round(MAX_SECONDS / step_seconds)
    for qpos in motions:
        if steps_left > 0:
            played.append(Episode(scene.placed(scene.kinematics({"qpos": qpos[:steps_left]}))))
        steps_left -= len(qpos)
    return make_clip(scene, played, _FPS)


def as_video(clip: Clip, is_gif: bool) -> bytes:
    from sf_brax.tools.viewing.video import as_gif, as_mp4  # which need an extra

    return (as_gif if is_gif else as_mp4)(traced(clip, _SIZE))
