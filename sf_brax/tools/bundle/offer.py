"""Which runs can have a bundle. It loads no env."""

from pathlib import Path

from sf_brax import extras
from sf_brax.config.env_settings import EnvSettings
from sf_brax.envs.registry import source_of
from sf_brax.errors import UsageError
from sf_brax.policy.trained import Trained

WIRED = ("Go1Joystick", "G1Joystick", "T1Joystick")  # how those of Playground's names start


class Undescribed(UsageError):
    def __init__(self, env: str) -> None:
        super().__init__(
            f"A bundle says where each observation comes from, and {env} has no such description. "
            "Playground's Go1, G1 and T1 joysticks have one, and so has a task that follows a "
            "velocity: train --env velocity:ROBOT, and add your own terms with "
            "sf_brax.tasks.velocity(ROBOT).plus(...). Or export the policy without --bundle."
        )


def check_offer(env: EnvSettings) -> None:
    """Refuses all that it can tell from the settings."""
    if not (env.env.startswith(WIRED) or source_of(env.env).is_users_code):
        raise Undescribed(env.env)
    if env.action_repeat > 1:
        raise UsageError("run.py acts in every control step, and this run has --action_repeat.")
    extras.require("bundle", "A bundle")


def write_if_offered(trained: Trained, folder: Path) -> bool:
    """False for an env that has no description. Any other trouble is raised."""
    try:
        check_offer(trained.config.env)
        from sf_brax.tools.bundle.writing import write_bundle

        write_bundle(trained, folder)
    except Undescribed:
        return False
    return True
