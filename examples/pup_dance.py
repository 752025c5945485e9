"""Write pup_dance.csv: `python examples/pup_dance.py`.

The trunk and the paws move smoothly between key poses, and inverse kinematics gives the joints.
"""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

FPS, SECONDS = 50, 6.6
THIGH = SHIN = 0.15
PAW_RADIUS, HIP_WIDTH, HEIGHT = 0.018, 0.04, 0.23
# The legs are in the order of pup.urdf: front left, front right, hind left and hind right.
HIPS = np.array([[0.14, 0.06, 0], [0.14, -0.06, 0], [-0.14, 0.06, 0], [-0.14, -0.06, 0]])
STRIDE, STEP_HEIGHT, STEP_SECONDS, FIRST_STEP = 0.06, 0.035, 0.25, 3.7
TIMES = np.arange(round(FPS * SECONDS) + 1) / FPS


def rise(start: float, end: float) -> np.ndarray:
    """Go from 0 to 1 between two times."""
    return (1 - np.cos(np.pi * np.clip((TIMES - start) / (end - start), 0, 1))) / 2


def pulse(start: float, end: float) -> np.ndarray:
    """Go from 0 to 1 and back."""
    middle = (start + end) / 2
    return rise(start, middle) - rise(middle, end)


def leg_angles(paw: np.ndarray, side: float) -> list[np.ndarray]:
    """Return the roll, the pitch and the knee for a paw's places, as seen from its hip."""
    x, y, z = paw.T
    depth = np.sqrt(y**2 + z**2 - HIP_WIDTH**2)
    roll = np.arctan2(y, -z) - np.arctan2(side * HIP_WIDTH, depth)
    knee = -np.arccos((x**2 + depth**2 - THIGH**2 - SHIN**2) / (2 * THIGH * SHIN))
    return [roll, np.arctan2(-x, depth) - knee / 2, knee]


def dance() -> np.ndarray:
    """Return a row for each frame: the trunk's position, its xyzw quaternion and the joints."""
    bow = pulse(0.1, 1.3)
    sway = pulse(1.2, 2.0) - pulse(1.8, 2.6)
    twist = pulse(2.5, 3.2) - pulse(3.0, 3.7)
    lean = rise(4.8, 5.2) - rise(6.1, 6.5)  # onto the three paws that stay down
    wave = pulse(5.15, 6.15)
    ahead = 2 * STRIDE * rise(FIRST_STEP - 0.1, FIRST_STEP + 4 * STEP_SECONDS + 0.1)

    place = np.stack([ahead - 0.04 * lean, 0.025 * sway - 0.03 * lean, HEIGHT - 0.03 * bow], 1)
    angles = np.stack([-0.2 * sway, 0.28 * bow - 0.08 * lean, 0.3 * twist], 1)
    turn = Rotation.from_euler("xyz", angles)

    paws = np.tile(HIPS * [1, 1 + HIP_WIDTH / HIPS[0, 1], 0], (len(TIMES), 1, 1))
    paws += [-0.02, 0, PAW_RADIUS]
    for step, pair in enumerate([[0, 3], [1, 2]] * 2):  # a trot
        start = FIRST_STEP + step * STEP_SECONDS
        paws[:, pair, 0] += STRIDE * rise(start, start + STEP_SECONDS)[:, None]
        paws[:, pair, 2] += STEP_HEIGHT * pulse(start, start + STEP_SECONDS)[:, None]
    paws[:, 0] += wave[:, None] * [0.09, 0, 0.11]

    joints = []
    for leg, hip in enumerate(HIPS):
        joints += leg_angles(turn.inv().apply(paws[:, leg] - place) - hip, np.sign(hip[1]))
    return np.column_stack([place, turn.as_quat(), *joints])


if __name__ == "__main__":
    np.savetxt(Path(__file__).with_suffix(".csv"), dance().round(4) + 0.0, "%g", ",")
