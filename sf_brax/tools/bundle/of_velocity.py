"""The wiring of a task that follows a velocity."""

from typing import Any

from sf_brax.errors import UsageError
from sf_brax.policy.commands import AXES
from sf_brax.tasks.actions import JointTargets
from sf_brax.tasks.env import TaskEnv


def skill_of(env: TaskEnv) -> dict[str, Any] | None:
    if not env.follows_velocity:
        return None
    if env.scene.objects or type(env.task.action) is not JointTargets:
        raise UsageError(
            "A walker's run.py knows no objects, and no action but the joints' targets."
        )
    return {
        "commands": {axis: env.settings[f"commands.{axis}"] for axis in AXES},
        "gait_lift": env.settings.get("gait.lift"),
    }
