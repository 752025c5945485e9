"""Which runs can have a bundle. No env is loaded until one is to be written."""

import json
from pathlib import Path
from typing import Any

from sf_brax import extras
from sf_brax.envs import watched_files
from sf_brax.envs.arguments import dotted
from sf_brax.envs.registry import source_of
from sf_brax.envs.specify import env_spec
from sf_brax.errors import UsageError, first_few
from sf_brax.policy.trained import Trained
from sf_brax.runs import config_file, env_code, env_record, task_files
from sf_brax.tasks.kinds import KINDS
from sf_brax.tools.bundle.stress.players import on_all_cores

WIRED = ("Go1Joystick", "G1Joystick", "T1Joystick")  # how those of Playground's names start
_BUILT_IN = ", ".join(f"{kind}:ROBOT" for kind in KINDS)


class Undescribed(UsageError):
    def __init__(self, env: str) -> None:
        super().__init__(
            f"A bundle says where each observation comes from, and {env} has no such description. "
            f"Playground's Go1, G1 and T1 joysticks have one, and so have the tasks {_BUILT_IN}, "
            "also with terms of your own, as in sf_brax.tasks.velocity(ROBOT).plus(...), if they "
            "keep their action and their command. Or export the policy without --bundle."
        )


def _check_kwargs(trained: Trained) -> None:
    """A bundle states what training had, so no typed kwarg may change what it states."""
    env, saved = trained.config.env, config_file.read(trained.config.folder)
    then = dotted(
        task_files.kwargs_of(env.task, (saved.values if saved else {}).get("env_kwargs", "{}"))
    )
    for name, value in dotted(json.loads(env.env_kwargs)).items():
        if then.get(name) != value and not name.startswith("terrain."):
            raise UsageError(
                f"A bundle describes what the policy was trained on, and that was not {name}="
                f"{json.dumps(value)}. Leave that out of --env_kwargs."
            )


def _check_files(trained: Trained) -> None:
    """Whatever the run has no record of comes from the user's files, which must be as they were."""
    run, spec = trained.config.folder, env_spec(trained.config.env)
    is_code = (watched_files.entry_file(spec) or "").endswith(".py")
    if not is_code and spec.task and spec.task.wiring:
        return
    try:
        changed = env_code.changed_files(run, spec, trained.found.contents.env_steps)
    except ValueError:
        changed = None
    risk = "so a bundle might observe or drive other things than the policy did"
    resume = "train on for a while, which records the files as they are now"
    if changed is None:
        raise UsageError(
            f"{run} has no record of its env's files, {risk}. If they are right, {resume}."
        )
    if changed:
        raise UsageError(
            f"These have changed since the policy was trained, {risk}: {first_few(changed)}. "
            f"Put back their copies from {run / env_record.FOLDER}, or {resume}."
        )


def check_offer(trained: Trained) -> None:
    """Refuse a bundle for any cause that the settings and the run's records show."""
    env = trained.config.env
    if not (env.env.startswith(WIRED) or source_of(env.env).is_users_code):
        raise Undescribed(env.env)
    if env.action_repeat > 1:
        raise UsageError("run.py acts in every control step, and this run has --action_repeat.")
    _check_kwargs(trained)
    if source_of(env.env).is_users_code:
        if env.task is None:
            raise Undescribed(env.env)
        _check_files(trained)
    extras.require("bundle", "A bundle")


def write_bundle(
    trained: Trained, folder: Path, stress_episodes: int = 1, recovery: Trained | None = None
) -> None:
    """Write a bundle that is offered. The stress table's players start up beside our imports."""
    with on_all_cores(are_needed=stress_episodes > 0) as players:
        source_of(trained.config.env.env).import_libraries()
        from sf_brax.tools.bundle import writing

        writing.write_bundle(trained, folder, stress_episodes, recovery, players)


def stress(trained: Trained, episodes: int, seed: int) -> dict[str, Any]:
    with on_all_cores() as players:
        source_of(trained.config.env.env).import_libraries()
        from sf_brax.tools.bundle import writing

        return writing.stress(trained, episodes, seed, players)


def write_if_offered(trained: Trained, folder: Path) -> bool:
    """Write the bundle, or return false if the env has no description. Other trouble is raised."""
    try:
        check_offer(trained)
        write_bundle(trained, folder)
    except Undescribed:
        return False
    return True
