"""The wiring of a task. What its kind adds to that is in a file of the kind's name."""

import io
from collections.abc import Sequence

import mujoco
import numpy as np
import trimesh

from sf_brax.envs.shape import Observed
from sf_brax.errors import UsageError
from sf_brax.robots.assembly import IMU
from sf_brax.tasks import Sensor
from sf_brax.tasks.env import TaskEnv
from sf_brax.tasks.sensing import scan_points
from sf_brax.tools.bundle import of_lift, of_motion, of_recover, of_velocity
from sf_brax.tools.bundle.description import Feature, Wiring
from sf_brax.tools.bundle.matching import Matched

_DIGITS = 12  # decimals, with which a vertex comes back as the same float32
# Each gives the fields of `Wiring` that are its kind's own, or None if the task is of another.
_KINDS = of_velocity.skill_of, of_motion.skill_of, of_recover.skill_of, of_lift.skill_of


def _as_files(spec: mujoco.MjSpec) -> dict[str, bytes]:
    """Move the meshes and the height field out of the model's text."""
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


def _feature(env: TaskEnv, entry: Observed) -> Feature:
    term = {**env.task.observations, **env.task.privileged}[entry.name]
    if not term.sensor:
        raise UsageError(
            f"The actor observes {str(entry)!r}, which has no `sensor`, so run.py cannot build it. "
            f"Give it one of Sensor.{', '.join(Sensor.__members__)}, move it to `privileged`, "
            "train a student without it (docs/tasks.md), or export the policy without --bundle."
        )
    history = env.settings["history"] if term.history and term.group == entry.group else 1
    return Feature(term.sensor, entry.size // history, history, name=entry.name)


def wiring_of(env: TaskEnv, seen: Sequence[Observed]) -> Wiring | None:
    """Return None for a task that is of no kind that run.py knows."""
    if not (own := next(filter(None, (skill_of(env) for skill_of in _KINDS)), None)):
        return None
    robot, course, settings = env.scene.robot, env.scene.course, env.settings
    features = [_feature(env, x) for x in seen]
    spec = env.scene.spec(env.timestep)
    start = np.array(spec.keys[0].qpos)  # the robot's pose, and then the objects'
    if course:
        start[:2], heights = course.starts[len(course.starts) // 2, 0], course.heights
        cells = np.round(start[1::-1] / heights.spacing).astype(int)
        start[2] += heights.values[tuple((np.array(heights.values.shape) - 1) // 2 + cells)]
        spec.keys[0].qpos = start
    scan = {
        "points": scan_points(robot).astype(float).round(6).tolist(),
        "base_height": robot.height,
    }
    scales, matched = robot.column("action_scale"), Matched(robot, settings)
    matched.apply(spec)
    quiet, quiet_latency = matched.quiet()
    calm = {name: x for term in env.terms.values() for name, x in term.calm.items()}
    return Wiring(
        spec=spec,
        assets=_as_files(spec),
        start=start.tolist(),
        imu=IMU if robot.floats else None,
        control_seconds=env.dt,
        features=features,
        action_scales={robot.joints[k].name: scales[k] for k in robot.driven},
        clock={
            "frequency": settings.get("gait.frequency", 1.0),
            "phases": [0.0],
            "phase_when_still": None,
            "stops": bool(settings.get("gait.stops")),
        }
        if env.follows_velocity or any(x.sensor is Sensor.CLOCK for x in features)
        else None,
        height_scan=scan if any(x.sensor is Sensor.HEIGHT_SCAN for x in features) else None,
        locked=robot.locked,
        robot=robot,
        tied=[robot.joints[k].name for k in robot.tied],
        motors=matched.motors(),
        latency=matched.latency(),
        quiet={"noise.level": 0.0} | calm | quiet,
        quiet_latency=quiet_latency,
        **own,
    )
