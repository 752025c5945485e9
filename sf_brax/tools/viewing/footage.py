"""A video's frames, which are made only as they are encoded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

Picture = npt.NDArray[np.uint8]  # [row, column, rgb]
SIZE, FPS = 480, 30  # unless others are asked for


@dataclass(frozen=True)
class Footage:
    images: Callable[[], Iterator[Picture]]
    count: int
    fps: int
    size: tuple[int, int]  # width and height
    keeps_colours: bool = True  # whether the first frame has the colours of all
