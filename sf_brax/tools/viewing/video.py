"""Footage as the bytes of an MP4 or GIF file."""

import io
import itertools
import logging

import av
import numpy as np
from PIL import Image

from sf_brax.tools.viewing.footage import Footage

log = logging.getLogger(__name__)
_GIF_COLOURS = 224
_GIF_PIXELS = 500_000_000  # of all frames, which Pillow holds in memory


def as_mp4(footage: Footage) -> bytes:
    """Encode H.264 in 4:2:0, which browsers play. It needs even sizes, so stretch odd ones."""
    with av.open(file := io.BytesIO(), "w", format="mp4") as container:
        stream = container.add_stream("libx264", footage.fps, {"crf": "21", "preset": "veryfast"})
        codec = stream.codec_context
        codec.width, codec.height = (side + side % 2 for side in footage.size)
        codec.pix_fmt = "yuv420p"
        for image in footage.images():
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    return file.getvalue()


def as_gif(footage: Footage) -> bytes:
    """If they can, all frames share the first one's palette, so that flat areas do not flicker."""
    count = min(footage.count, _GIF_PIXELS // (footage.size[0] * footage.size[1]))
    if count < footage.count:
        log.warning("A GIF of this size is cut after %d frames. An MP4 has no such limit.", count)
    images = map(Image.fromarray, itertools.islice(footage.images(), count))
    if footage.keeps_colours:
        first = next(images).quantize(_GIF_COLOURS, Image.Quantize.MAXCOVERAGE)
        rest = (image.quantize(palette=first, dither=Image.Dither.NONE) for image in images)
    else:
        rest = (image.quantize(_GIF_COLOURS) for image in images)
        first = next(rest)
    # A GIF counts in hundredths of a second. Rounding the times, not the steps, keeps the speed.
    times = np.rint(np.arange(count + 1) * 100 / footage.fps).astype(int) * 10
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
