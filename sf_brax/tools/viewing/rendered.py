"""The replay of a Gymnasium env, which draws itself."""

import contextlib
import math
import os
import zlib
from collections.abc import Iterator

import numpy as np
import torch

from sf_brax.envs.sources.gymnasium import making
from sf_brax.envs.sources.gymnasium.batch import GymnasiumEnvs
from sf_brax.envs.spec import EnvSpec
from sf_brax.envs.specify import env_spec
from sf_brax.errors import UsageError
from sf_brax.tools.viewing.footage import Footage, Picture
from sf_brax.tools.viewing.recording import Length, Playback
from sf_brax.tools.viewing.survey import NothingToDraw

_MODE, _STEPS_PER_SECOND = "rgb_array", 30


def _picture(spec: EnvSpec, env: making.Env) -> Picture:
    with making.explaining(f"{spec}: render()"):
        picture = np.asarray(env.render())
    if picture.ndim != 3 or picture.shape[2] not in (3, 4) or picture.dtype != np.uint8:
        raise UsageError(
            f"{spec}: render() must give a uint8 array [height, width, 3], not "
            f"{picture.dtype} {list(picture.shape)}."
        )
    return picture[..., :3]


class Rendered:
    """An env that draws itself. It raises `NothingToDraw` unless a trial picture comes out."""

    def __init__(self, spec: EnvSpec) -> None:
        for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # pygame then needs no devices
            os.environ.setdefault(driver, "dummy")
        with contextlib.closing(making.make(spec)) as env:
            metadata = env.metadata
        if _MODE not in metadata.get("render_modes", ()):
            raise NothingToDraw(spec, f"its metadata has no render mode {_MODE!r}")
        try:
            with contextlib.closing(making.make(spec, render_mode=_MODE)) as env:
                with making.explaining(f"{spec}: reset()"):
                    env.reset(seed=0)
                _picture(spec, env)
        except UsageError as error:
            raise NothingToDraw(spec, str(error).removeprefix(f"{spec}: ").rstrip(".")) from error
        self.step_seconds = spec.action_repeat / (metadata.get("render_fps") or _STEPS_PER_SECOND)

    def film(self, playback: Playback, length: Length, fps: int, width: int | None) -> Footage:
        """Film in real time, skipping or repeating steps. No `width` keeps the env's own size."""
        from PIL import Image

        settings, cpu = playback.trained.config.env, torch.device("cpu")
        envs = GymnasiumEnvs(env_spec(settings), 1, settings.episode_length, cpu, render_mode=_MODE)
        frames: list[bytes] = []  # packed, since minutes of them would not fit in memory
        size = (0, 0)

        def keep(steps: int) -> None:
            nonlocal size
            due = math.ceil(min((steps + 1) * self.step_seconds, length.seconds) * fps - 1e-3)
            if due > len(frames) or not frames:
                image = Image.fromarray(_picture(env_spec(settings), envs.envs[0]))
                if not frames:
                    scale = (width or image.width) / image.width
                    size = round(image.width * scale), max(round(image.height * scale), 1)
                packed = zlib.compress(image.resize(size).tobytes(), 1)
                frames.extend([packed] * max(due - len(frames), 1))

        def images() -> Iterator[Picture]:
            for packed in frames:
                yield np.frombuffer(zlib.decompress(packed), np.uint8).reshape(*size[::-1], 3)

        with contextlib.closing(envs):
            playback.play(envs, self.step_seconds, length, keep)
        return Footage(images, len(frames), fps, size, keeps_colours=False)
