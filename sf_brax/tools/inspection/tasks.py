"""Runs share a task if their rewards mean the same, so that they can be ranked together."""

import collections
import contextlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sf_brax.config.settings import OPTIONS
from sf_brax.config.task_record import TaskRecord
from sf_brax.errors import UsageError
from sf_brax.runs import checkpoint_files
from sf_brax.runs.formats import TASK_KEY
from sf_brax.tools.inspection.run import Run
from sf_brax.tools.inspection.trainers import SF_BRAX, WORLD_MODEL

_DEFINING = ("pipeline", "env_kwargs", "env_schedule", "episode_length", "clamp_rew_obs")
_REWARD_TERM = re.compile(r"Episode(?:/rew_|_Reward/|/reward/)(.+)")  # as rsl_rl's users log them
_PLAYGROUNDS = re.compile(r"(\w+)-\d{8}-\d{6}.*")


def _env(run: Run) -> str:
    env = str(run.config.get("env", ""))
    if not env and (match := _PLAYGROUNDS.fullmatch(run.path.name)):
        env = match[1]
    return f"{env}, world models" if run.trainer is WORLD_MODEL else env


def _definition(run: Run) -> dict[str, Any]:
    """A setting that a config lacks is from a later release, and so has its default."""
    defaults = {name: OPTIONS[name].default for name in _DEFINING}
    defaults |= {"env_kwargs": {}, "env_schedule": {}}  # the settings hold them as text
    values = {name: run.config.get(name, default) for name, default in defaults.items()}
    terms = sorted(match[1] for match in map(_REWARD_TERM.fullmatch, run.events.series) if match)
    return values | {"env_code": run.env_code, "reward terms": terms or None}


def canonical(value: Any) -> str:
    """Return a key in which 1 and 1.0 are the same, as are objects whose keys differ in order."""
    return json.dumps(json.loads(json.dumps(value, sort_keys=True), parse_int=float))


def _record(run: Run) -> TaskRecord | None:
    """Read the task of the newest whole checkpoint, which holds what its files said then."""
    for checkpoint in reversed(run.checkpoints) if run.trainer is SF_BRAX and run.env_code else ():
        with contextlib.suppress(UsageError):
            stored = checkpoint_files.load(checkpoint.path).contents.own.get(TASK_KEY)
            return TaskRecord.from_plain(stored) if stored else None
    return None


def task_settings(runs: Sequence[Run]) -> tuple[list[dict[str, Any]], set[str]]:
    """Return the settings of each run's task, and the names of those that someone chose.

    Defaults scale with the robot, so they count only where they differ for one robot.
    """
    records = [_record(run) for run in runs]
    chosen = {name for x in records if x for name in (*x.robot_settings, *x.kwargs)}
    unset = dict.fromkeys(sorted(chosen), "not set")
    tasks = [{**unset, **x.settings, **x.robot_settings, **x.kwargs} if x else {} for x in records]
    values = collections.defaultdict[tuple[str, str], set[str]](set)
    for record, task in zip(records, tasks, strict=True):
        robot = Path(record.robot_file).name if record else ""
        for name, value in task.items():
            values[robot, name].add(canonical(value))
    return tasks, chosen | {name for (_, name), seen in values.items() if len(seen) > 1}


def task_names(runs: Sequence[Run]) -> list[str]:
    """Name each run's env, and whatever else defines its reward differently from another's."""
    envs, definitions = [_env(run) for run in runs], [_definition(run) for run in runs]
    spellings: dict[tuple[str, str], dict[str, str]] = {}
    for env, definition in zip(envs, definitions, strict=True):
        for name, value in definition.items():
            if value is not None:
                text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
                spellings.setdefault((env, name), {}).setdefault(canonical(value), text)
    names = []
    for env, definition in zip(envs, definitions, strict=True):
        parts = [env] if env else []
        for name, value in definition.items():
            if len(known := spellings.get((env, name), {})) > 1:
                parts.append(f"{name}={known.get(canonical(value), 'unknown')}")
        names.append(", ".join(parts))
    return names
