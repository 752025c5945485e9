"""Measure a trained policy: `python -m sf_brax.evaluate --env Go1JoystickFlatTerrain`."""

import contextlib
import dataclasses
import io
import json
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sf_brax.config.env_settings import IN_MUJOCO, PHYSICS
from sf_brax.config.option import option, settings_of
from sf_brax.envs.libraries import quiet_mujoco
from sf_brax.envs.registry import source_of
from sf_brax.envs.source import JaxSource
from sf_brax.errors import UsageError
from sf_brax.hardware.devices import use_gpu
from sf_brax.policy.trained import Trained
from sf_brax.tools import scorecard
from sf_brax.tools.bundle.offer import Undescribed, check_offer, stress
from sf_brax.tools.bundle.stress.text import stress_text
from sf_brax.tools.inspection.report import plain
from sf_brax.tools.policy_command import (
    CommandChoice,
    chosen_policy,
    output_path,
    run_command,
    write_output,
)

if TYPE_CHECKING:
    from sf_brax.policy.measuring import Measured

__all__ = ["main"]
log = logging.getLogger("sf_brax.evaluate")
_DESCRIPTION = """Play a run's policy for many seeded episodes, and report its return, its falls,
the env's metrics, a task's success, and how well it follows a velocity command. A motion clip is
played from its first frame to its last. The settings come from the run's config.json;
sf_brax.train's env flags, such as --env_kwargs or --episode_length, replace them."""
_TRAJECTORIES_VERSION = 2
_STRESS_EPISODES, _MOST_STRESS_EPISODES = 4, 64  # in each row


@dataclass(frozen=True, kw_only=True)
class EvaluationSettings:
    """Evaluating"""

    max_num_episodes: int = option(64, "Episodes, each by an agent of its own", low=1, high=4096)
    seed: int = option(0, "Seeds the envs and the actions", low=0)
    eval_deterministic: bool = option(True, "Take the mean action instead of sampling")
    physics: str | None = option(
        None,
        "mujoco is C MuJoCo, with its solver run to convergence (default: the run's)",
        choices=(*PHYSICS, IN_MUJOCO),
    )
    device: str = option("auto", "auto takes a GPU if there is one", choices=("auto", "cpu", "gpu"))
    stress: bool = option(
        False,
        "Instead, try a robot's controller in C MuJoCo under latency, weak motors, pushes and "
        f"more, with {_STRESS_EPISODES} episodes in each row unless --max_num_episodes is given",
    )
    json: bool = option(False, "Print one JSON object instead of a table")
    save_trajectories: str | None = option(None, "Write every step of each episode to an .npz file")


def _on_mujoco(trained: Trained) -> Trained:
    env = trained.config.env
    if not isinstance(source_of(env.env), JaxSource):
        raise UsageError(f"--physics={IN_MUJOCO} needs an env on MJX, and {env.env} steps itself.")
    pipeline = "mjx" if env.pipeline == "warp" else env.pipeline
    engine = "auto" if env.env_engine == "fused" else env.env_engine
    changes = {"physics": IN_MUJOCO, "env_engine": engine, "pipeline": pipeline}
    return dataclasses.replace(trained, config=trained.config.with_values(changes))


def _save(measured: "Measured", trained: Trained, path: Path) -> None:
    """With its rate and its joints' names, the file can serve as a motion clip."""
    arrays: dict[str, Any] = measured.trajectories | {"fell": measured.fell}
    if measured.step_seconds:
        arrays["fps"] = 1 / measured.step_seconds
    if (task := trained.config.env.task) and task.wiring:
        arrays["joint_names"] = list(task.wiring["joints"])
    np.savez_compressed(file := io.BytesIO(), version=_TRAJECTORIES_VERSION, **arrays)
    write_output(path, file.getvalue())
    log.info("Trajectories saved to %s", path)


def _about(trained: Trained) -> dict[str, Any]:
    return {
        "env": trained.config.env.env,
        "physics": trained.config.env.physics,
        "command": list(trained.command) or None,
        "checkpoint": str(trained.found.path),
        "env_steps": trained.found.contents.env_steps,
    }


def _stress(typed: Mapping[str, Any], settings: EvaluationSettings) -> None:
    for flag, is_given in {
        "--save_trajectories": settings.save_trajectories is not None,
        "--device=gpu": settings.device == "gpu",
        "--eval_deterministic=False": not settings.eval_deterministic,
        f"--physics={settings.physics}": settings.physics not in (None, IN_MUJOCO),
    }.items():
        if is_given:
            raise UsageError(f"--stress runs a bundle's controller in C MuJoCo. Leave out {flag}.")
    if (episodes := typed.get("max_num_episodes", _STRESS_EPISODES)) > _MOST_STRESS_EPISODES:
        raise UsageError(
            f"--stress plays --max_num_episodes in each row, and at most {_MOST_STRESS_EPISODES}."
        )
    trained = chosen_policy(typed)
    try:
        check_offer(trained)
        table = stress(trained, episodes, settings.seed)
    except Undescribed:
        raise UsageError(
            "--stress needs a run that has a bundle: one of a built-in task, or of "
            f"Playground's Go1, G1 and T1 joysticks. This run is of {trained.config.env.env}."
        ) from None
    values = table | _about(trained) | {"physics": IN_MUJOCO}
    print(json.dumps(plain(values), indent=2) if settings.json else stress_text(table))


def _evaluate(typed: Mapping[str, Any]) -> None:
    settings, path = settings_of(EvaluationSettings, typed), None
    if settings.stress:
        _stress(typed, settings)
        return
    if settings.save_trajectories is not None:
        named = Path(os.path.expanduser(settings.save_trajectories))
        path = output_path(named, "--save_trajectories", (".npz",))
    is_native = settings.physics == IN_MUJOCO
    if is_native and settings.device == "gpu":
        raise UsageError(f"--physics={IN_MUJOCO} runs on the CPU. Leave out --device=gpu.")
    on_gpu, trained = not is_native and use_gpu(settings.device), chosen_policy(typed)
    trained = _on_mujoco(trained) if is_native else trained
    from sf_brax.policy.evaluation import measure  # bad input should not wait for torch

    manner = settings.seed, settings.eval_deterministic
    with quiet_mujoco() if is_native else contextlib.nullcontext():
        measured = measure(trained, on_gpu, settings.max_num_episodes, *manner, bool(path))
    if blown_up := int(measured.diverged.sum()):
        log.warning("The physics blew up in %d episodes, which count as falls.", blown_up)
    if path:
        _save(measured, trained, path)
    values = plain(scorecard.as_values(measured) | _about(trained))
    print(json.dumps(values, indent=2) if settings.json else scorecard.as_text(measured))


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these flags, and return its exit code."""
    groups = [EvaluationSettings, CommandChoice]
    return run_command(_evaluate, argv, "python -m sf_brax.evaluate", _DESCRIPTION, groups)


if __name__ == "__main__":
    sys.exit(main())
