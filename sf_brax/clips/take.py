"""A take is a motion as its file has it, before it is fitted to a robot."""

from dataclasses import dataclass

from sf_brax.errors import UsageError
from sf_brax.robots.skeleton import Floats

MAX_SECONDS = 3600.0  # of all files together
FROM_XYZW = [0, 1, 2, 6, 3, 4, 5]  # the columns of a root whose quaternion ends with w


class BadClip(UsageError):
    """Its text goes on from the name of the clip, as in "has no frames."."""


@dataclass(frozen=True)
class Take:
    """A pose is a position and a wxyz quaternion."""

    poses: Floats  # `[frame, body, 7]`, of the root alone or of bodies in any order
    angles: Floats  # `[frame, column]`
    names: tuple[str, ...] = ()  # of the columns
    fps: float = 0.0  # 0 if the file does not state it
    part: str = ""  # tells apart the takes of one file
    is_ours: bool = False  # it was recorded on our model, whose base has a frame of its own


def check_length(seconds: float) -> None:
    """`seconds` are those of all the clips so far."""
    if seconds > MAX_SECONDS:
        raise BadClip(
            f"brings the clips to {seconds / 60:,.1f} minutes, and they may last "
            f"{MAX_SECONDS / 60:.0f} in all. Use fewer or shorter ones, or correct motion.fps."
        )
