"""Clips for the tests are made in C MuJoCo, on the robot's own file."""

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from sf_brax.clips.loading import robot_and_clips
from tests.robots.models import EXAMPLES, PUP

XYZW, WXYZ = [0, 1, 2, 4, 5, 6, 3], [0, 1, 2, 6, 3, 4, 5]
LEGS = [f"{end}_{side}" for end in ("front", "hind") for side in ("left", "right")]
JOINTS = [f"{leg}_{joint}" for leg in LEGS for joint in ("roll", "pitch", "knee")]
BREADTH_FIRST = [*range(0, 12, 3), *range(1, 12, 3), *range(2, 12, 3)]


def dance():
    """Return the pup's dance as `qpos`, at 50 Hz."""
    rows = np.loadtxt(EXAMPLES / "pup_dance.csv", delimiter=",")
    rows[:, 3:7] /= np.linalg.norm(rows[:, 3:7], axis=1, keepdims=True)
    return np.hstack([rows[:, WXYZ], rows[:, 7:]])


def turned(qpos, turn):
    """Return the motion as a whole, turned about the origin."""
    own = turn * Rotation.from_quat(qpos[:, [4, 5, 6, 3]])
    return np.hstack([turn.apply(qpos[:, :3]), own.as_quat()[:, [3, 0, 1, 2]], qpos[:, 7:]])


def as_csv(path, qpos):
    np.savetxt(path, np.hstack([qpos[:, XYZW], qpos[:, 7:]]), "%.9g", ",")
    return path


def as_npz(path, qpos, fps=50, **more):
    np.savez(path, qpos=qpos, fps=fps, **more)
    return path


def loaded(file, robot=PUP, **settings):
    """A double underscore stands for a dot."""
    dotted = {name.replace("__", "."): x for name, x in settings.items()}
    usual = {"motion.file": str(file), "motion.fps": 50, "control.seconds": 0.02}
    return robot_and_clips(str(robot), usual | dotted)


def own_model(file):
    """Return MuJoCo's model of a file, with a floating base."""
    spec = mujoco.MjSpec.from_file(str(file))
    if file.suffix == ".urdf":
        spec.compiler.fusestatic = False
        spec.worldbody.first_body().add_freejoint()
    return spec.compile()


def bodies(model, qpos):
    """Return each body's positions and quaternions, by name."""
    data, frames = mujoco.MjData(model), []
    for frame in qpos:
        data.qpos = frame
        mujoco.mj_kinematics(model, data)
        frames.append(np.hstack([data.xpos, data.xquat]))
    return {model.body(k).name: np.array(frames)[:, k] for k in range(1, model.nbody)}


def our_bodies(robot, qpos):
    return bodies(robot.original_spec(None, 0.005).compile(), qpos)
