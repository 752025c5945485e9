"""A clip as the bytes of an MP4 or GIF file."""

import dataclasses
import io
import logging
from collections.abc import Iterator

import av
import numpy as np
import numpy.typing as npt
from PIL import Image

from sf_brax.replay.clip import Clip
from sf_brax.replay.raytrace import Tracer

log = logging.getLogger(__name__)
_GIF_COLOURS = 224
_GIF_PIXELS = 500_000_000  # of all frames, which Pillow holds in memory


def _images(clip: Clip, size: int) -> Iterator[npt.NDArray[np.uint8]]:
    return map(Tracer(clip.scene, clip.distance, size).draw, clip.poses, clip.targets)


def as_mp4(clip: Clip, size: int) -> bytes:
    """H.264 in 4:2:0, which browsers play. That needs an even size."""
    size += size % 2
    with av.open(file := io.BytesIO(), "w", format="mp4") as container:
        stream = container.add_stream("libx264", clip.fps, {"crf": "21", "preset": "veryfast"})
        stream.width, stream.height, stream.pix_fmt = size, size, "yuv420p"
        for image in _images(clip, size):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    return file.getvalue()


def as_gif(clip: Clip, size: int) -> bytes:
    """All frames share the first one's palette, so that flat areas do not flicker."""
    if len(clip.poses) > (most := _GIF_PIXELS // size**2):
        log.warning("A GIF of this size is cut after %d frames. An MP4 has no such limit.", most)
        clip = dataclasses.replace(clip, poses=clip.poses[:most])
    images = map(Image.fromarray, _images(clip, size))
    first = next(images).quantize(_GIF_COLOURS, Image.Quantize.MAXCOVERAGE)
    rest = (image.quantize(palette=first, dither=Image.Dither.NONE) for image in images)
    # A GIF counts in hundredths of a second. Rounding the times, not the steps, keeps the speed.
    times = np.rint(np.arange(len(clip.poses) + 1) * 100 / clip.fps).astype(int) * 10
    durations = np.diff(times).tolist()
    first.save(
        file := io.BytesIO(),
        "GIF",
        save_all=True,
        append_images=rest,
        duration=durations if len(durations) > 1 else durations[0],
        loop=0,
    )
    return file.getvalue()
