"""The wiring of an arm that lifts an object, which has the arm's kinematics."""

from typing import Any

import numpy as np

from sf_brax.tasks import lifting
from sf_brax.tasks.env import TaskEnv
from sf_brax.tasks.hand_targets import HandTargets
from sf_brax.tasks.scene import GRAVITY_COMPENSATION

_ROOM = 0.1  # of the reach: the object may be this far from where the hand can go
_STALE_SECONDS = 0.15  # A tracker may be this much later than the latest in training.


def skill_of(env: TaskEnv) -> dict[str, Any] | None:
    action, command = env.task.action, env.task.command
    if type(action) is not HandTargets or getattr(command, "draw", None) is not lifting.draw_goal:
        return None
    chain, gripper, space = (env.scene.assets[x] for x in ("chain", "gripper", "workspace"))
    names = [env.scene.robot.joints[k].name for k in env.scene.robot.driven]
    arm, fingers = names[: len(chain.axes)], names[len(chain.axes) :]
    room, delays = _ROOM * chain.reach, env.settings["random.tracker_delay"]
    skill = {
        "kind": "lift",
        "object": lifting.CUBE,
        "object_size": 2 * float(env.scene.objects[lifting.CUBE].link.shapes[0].size[0]),
        "object_places": space.places.tolist(),
        "object_range": [(space.low[:3] - room).tolist(), (space.high[:3] + room).tolist()],
        "stale_tracker_seconds": max(delays) + _STALE_SECONDS,
        "succeeds_within": lifting.SUCCEEDS_WITHIN,
        "gravity_compensation": bool(env.scene.assets[GRAVITY_COMPENSATION]),
        "ramps_targets": True,
        "arm": arm,
        "fingers": dict(zip(fingers, gripper.strokes[[0, -1]].T.tolist(), strict=True)),
        "aim": {x: getattr(space, x).tolist() for x in ("ready", "low", "high", "speeds")},
        "chain": {name: np.asarray(x).tolist() for name, x in chain._asdict().items()},
    }
    goals = dict(zip("xyz", space.goals.T.tolist(), strict=True))
    return {"skill": skill, "commands": goals, "tracker_delay": float(np.mean(delays))}
