"""A recorder films a policy in any env: from its model, or by Gymnasium's own pictures."""

import functools
import math
from collections.abc import Callable

from sf_brax.envs.registry import source_of
from sf_brax.envs.source import PythonSource
from sf_brax.envs.specify import env_spec
from sf_brax.processes.service import Service
from sf_brax.tools.viewing.clip import Episode, make_clip
from sf_brax.tools.viewing.env_scene import EnvScene
from sf_brax.tools.viewing.footage import FPS, SIZE, Footage
from sf_brax.tools.viewing.page import PAGE_FPS, as_page, video_page
from sf_brax.tools.viewing.raytrace import traced
from sf_brax.tools.viewing.recording import Length, Playback, record
from sf_brax.tools.viewing.rendered import Rendered
from sf_brax.tools.viewing.studio import rendered


class ReplayRecorder:
    """A recorder raises `NothingToDraw` at once if that is so, and plays only when it must."""

    def __init__(self, playback: Playback, length: Length, opengl: Service | None = None) -> None:
        """With `opengl`, MuJoCo's renderer draws the footage of a model."""
        self._playback, self._length, spec = playback, length, env_spec(playback.trained.config.env)
        self._opengl, draws_itself = opengl, isinstance(source_of(spec.name), PythonSource)
        self._source = Rendered(spec) if draws_itself else EnvScene(spec, in_detail=bool(opengl))
        self._played: Callable[[EnvScene], list[Episode]] = functools.cache(
            lambda scene: record(playback, scene, length)
        )

    def footage(
        self, fps: int = FPS, size: int | None = None, frames: int | None = None
    ) -> Footage:
        if isinstance(source := self._source, Rendered):
            return source.film(self._playback, self._length, fps, size)
        clip, size = make_clip(source, self._played(source), fps, frames), size or SIZE
        return rendered(clip, size, self._opengl) if self._opengl else traced(clip, size)

    def page(self) -> bytes:
        trained = self._playback.trained
        config, frames = trained.config, trained.found.contents.env_steps
        headings = config.run.experiment, f"{env_spec(config.env)}, after {frames:,} frames"
        if isinstance(source := self._source, Rendered):
            from sf_brax.tools.viewing.video import as_mp4

            return video_page(as_mp4(self.footage()), *headings)
        fps = min(math.ceil(1 / source.step_seconds), PAGE_FPS)
        return as_page(make_clip(source, self._played(source), fps), *headings)
