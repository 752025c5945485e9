"""A clip is a motion of one robot, with a frame for each control step."""

from typing import NamedTuple

from sf_brax.robots.skeleton import Floats


class Clip(NamedTuple):
    """The last frame of a clip that loops is its first, displaced and turned about the vertical.

    Its wheels have also rolled on.
    """

    name: str  # the file's stem, or "STEM, mirrored"
    qpos: Floats  # `[frame, nq]`, laid out as `Robot.home()`. The quaternion's sign is continuous
    loops: bool
