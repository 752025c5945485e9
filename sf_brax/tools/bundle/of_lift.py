"""The wiring of an arm that lifts an object, which has the arm's kinematics."""

from typing import Any

import numpy as np

#TMP from sf_brax.tasks import lifting
from sf_brax.tasks.env import TaskEnv
HandTargets = None #TMP

_ROOM = 0.1  # of the reach: the object may be this far from where the hand can go
_STALE_SECONDS = 0.15  # A tracker may be this much later than the latest in training.


def skill_of(env: TaskEnv) -> dict[str, Any] | None:
    action, command = env.task.action, env.task.command
    if type(action) is not HandTargets or getattr(command, "draw", None) is not lifting.draw_goal:
        return None
    chain, gripper, space = (env.scene.assets[x] for x in ("chain", "gripper", "workspace"))
    names = [env.scene.robot.joints[k].name for k in env.scene.robot.driven]
    arm, fingers = names[: len(chain.axes)], names[len(chain.axes) :]
    room = _ROOM * chain.reach
    skill = {
        "kind": "lift",
        "object": lifting.CUBE,
        "object_range": [(space.low[:3] - room).tolist(), (space.high[:3] + room).tolist()],
        "stale_tracker_seconds": max(env.settings["random.tracker_delay"]) + _STALE_SECONDS,
        "gravity_compensation": bool(env.scene.assets["gravity_compensation"]),
        "ramps_targets": True,
        "arm": arm,
        "fingers": dict(zip(fingers, gripper.strokes[[0, -1]].T.tolist(), strict=True)),
        "aim": {x: getattr(space, x).tolist() for x in ("ready", "low", "high", "speeds")},
        "chain": {name: np.asarray(x).tolist() for name, x in chain._asdict().items()},
    }
    return {"skill": skill, "commands": dict(zip("xyz", space.goals.T.tolist(), strict=True))}
