"""A velocity command as line segments: a straight arrow, and an arc for the turn."""

import numpy as np

from sf_brax.tools.viewing.parts import Floats

COLOUR = (0.1, 0.68, 0.3)
_ARC_PIECES, _BARB = 4, 0.07
SEGMENTS = 3 + _ARC_PIECES + 2
_BARBS = np.exp(np.array([1j, -1j]) * 2.6)


def _head(before: Floats, tip: Floats, size: float) -> Floats:
    way = (tip - before) / np.maximum(abs(tip - before), _BARB * size)
    ends = tip[:, None] + _BARB * size * way[:, None] * _BARBS
    return np.stack([np.broadcast_to(tip[:, None], ends.shape), ends], -1)


def segments(commands: Floats, turns: Floats, size: float) -> Floats:
    """Return `[step, segment, 2, 3]`, level and at the origin. `turns` are the base's quaternions.

    Points of the plane are complex numbers. At 1 m/s the arrow is 0.6 of the robot's size.
    """
    w, x, y, z = turns.T
    ahead = np.exp(1j * np.arctan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z))
    tip = 0.6 * size * (commands[:, 0] + 1j * commands[:, 1])
    angles = np.outer(1.5 * commands[:, 2].clip(-2, 2), np.linspace(0, 1, _ARC_PIECES + 1))
    arc = 0.2 * size * np.exp(1j * angles) * (commands[:, 2:] != 0)
    lines = [np.stack([0 * tip, tip], -1)[:, None], _head(0 * tip, tip, size)]
    lines += [np.stack([arc[:, :-1], arc[:, 1:]], -1), _head(arc[:, -2], arc[:, -1], size)]
    flat = np.concatenate(lines, 1) * ahead[:, None, None]
    return np.stack([flat.real, flat.imag, np.zeros(flat.shape)], -1)
