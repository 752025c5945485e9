"""The wiring of a task that follows a velocity."""

import io
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
import trimesh

from sf_brax.envs.shape import Observed
from sf_brax.errors import UsageError
from sf_brax.policy.commands import AXES
from sf_brax.robots.assembly import IMU
from sf_brax.tasks.env import TaskEnv
from sf_brax.tasks.sensing import scan_points
from sf_brax.tools.bundle.description import SIGNALS, Feature, Wiring

_DIGITS = 12  # decimals, with which a vertex comes back as the same float32
_QUIET: dict[str, Any] = {
    **dict.fromkeys(("noise.level", "random.centre", "random.push"), 0.0),
    **{f"random.{name}": [1.0, 1.0] for name in ("mass", "gains", "friction")},
    **{f"random.{name}": [0.0, 0.0] for name in ("payload", "delay")},
    "commands.seconds": 1e9,
}


def _as_files(spec: mujoco.MjSpec) -> dict[str, bytes]:
    """Moves the meshes and the height field out of the model's text."""
    assets = {}
    for mesh in spec.meshes:
        points, faces = (np.reshape(x, (-1, 3)) for x in (mesh.uservert, mesh.userface))
        surface = trimesh.Trimesh(points, faces, process=False)
        surface.export(file := io.BytesIO(), "obj", digits=_DIGITS)
        mesh.file, mesh.uservert, mesh.userface = f"{mesh.name}.obj", [], []
        assets[mesh.file] = file.getvalue()
    for field in spec.hfields:
        sides = np.array([field.nrow, field.ncol], "<i4")
        field.file = f"{field.name}.bin"
        assets[field.file] = sides.tobytes() + np.array(field.userdata, "<f4").tobytes()
        field.nrow, field.ncol, field.userdata = 0, 0, []
    return assets


def _reading(env: TaskEnv, entry: Observed) -> Feature:
    if entry.name not in SIGNALS:
        raise UsageError(
            f"The actor observes {str(entry)!r}, which run.py cannot build. It knows "
            f"{', '.join(SIGNALS)}. Move the entry to `privileged`, or train a student without "
            "it (--teacher), or export the policy alone, without --bundle."
        )
    term = env.observer.entries.get(entry.group, {}).get(entry.name)
    history = env.settings["history"] if term and term.history else 1
    return Feature(entry.name, entry.size // history, history)


def wiring_of(env: TaskEnv, seen: Sequence[Observed]) -> Wiring:
    robot, settings, start = env.robot, env.settings, env.robot.home()
    readings, spec = [_reading(env, entry) for entry in seen], env.original_spec()
    if env.course:
        start[:2] = env.course.starts[len(env.course.starts) // 2, 0]
        row, column = (np.array(env.course.heights.values.shape) - 1) // 2 + np.round(
            start[1::-1] / env.course.heights.spacing
        ).astype(int)
        start[2] += env.course.heights.values[row, column]
        spec.keys[0].qpos = start
    scan = {
        "points": scan_points(robot).astype(float).round(6).tolist(),
        "base_height": robot.height,
    }
    scales = robot.column("action_scale")
    return Wiring(
        spec=spec,
        assets=_as_files(spec),
        start=start.tolist(),
        imu=IMU,
        control_seconds=env.dt,
        readings=readings,
        action_scales={robot.joints[k].name: scales[k] for k in robot.driven},
        commands=[settings[f"commands.{axis}"] for axis in AXES],
        clock={"frequency": settings["gait.frequency"], "phases": [0.0], "phase_when_still": None},
        height_scan=scan if any(x.source == "height_scan" for x in readings) else None,
        locked=robot.locked,
        quiet=_QUIET,
    )
