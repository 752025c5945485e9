"""A sweep's runs, grouped so that each group holds the seeds of one setting."""

import collections
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sf_brax.tools.inspection.run import Run
from sf_brax.tools.inspection.tasks import canonical, task_names, task_settings

# The seed, where things are kept, and how the run was started.
_NOT_A_SETTING = re.compile(
    r"seed|run_id|experiment|train_dir|command_line|cli_args|restart_behavior|load_checkpoint_kind"
    r"|sf_brax_\w*version|dataset_id|load_from_hub|with_wandb|(wandb|git|hf)_.*"
)
_TIME_OR_SEED = re.compile(
    r"\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d"  # Isaac Lab's
    r"|\d{8}-\d{6}"  # Playground's
    r"|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d"  # legged_gym's
    r"|(?<![a-z])(seed|see|s)[_=-]?\d+"
)


@dataclass(frozen=True)
class Group:
    settings: dict[str, Any]  # only those that tell it from other groups
    runs: list[Run]
    task: str  # only groups that share this can be ranked together
    label: str = ""  # if the user named its folder
    of_task: tuple[str, ...] = ()  # those of `settings` that are the task's, and no flags

    @property
    def name(self) -> str:
        return self.label or _in_words(self.settings) or "common settings"

    @property
    def score(self) -> str:
        return self.runs[0].trainer.score

    def scores(self, tag: str) -> list[float]:
        """Return each run's tail-mean, where it has one."""
        return [score for run in self.runs if (score := run.score(tag)) is not None]

    @property
    def rewards(self) -> list[float]:
        return [reward for run in self.runs if (reward := run.reward) is not None]


def shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _in_words(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={shown(value)}" for key, value in settings.items())


def _settings(run: Run, root: Path, of_task: Mapping[str, Any]) -> dict[str, Any]:
    """A run without a config goes by its folder, less the time and the seed in its name."""
    if not run.config:
        name = _TIME_OR_SEED.sub("", str(run.path.relative_to(root)))
        name = re.sub(r"[_-]*/[_/-]*", "/", re.sub(r"([_-])[_-]+", r"\1", name)).strip("/_-")
        return {"trainer": run.trainer.name, "folder": name or root.name}
    kept = {key: value for key, value in run.config.items() if not _NOT_A_SETTING.fullmatch(key)}
    if of_task:  # these include what --env_kwargs set
        kept = {key: value for key, value in kept.items() if key != "env_kwargs"} | dict(of_task)
    code = {"env_code": run.env_code} if run.env_code else {}
    return {"trainer": run.trainer.name, **kept, **code}


def _key(settings: dict[str, Any], names: Sequence[str]) -> str:
    return canonical([settings.get(name) for name in names])


def _telling_names(
    runs: Sequence[Run], settings: list[dict[str, Any]], chosen: set[str]
) -> list[str]:
    """List the settings that differ, except one that was not typed and merely follows others."""

    def kinds(names: list[str], among: list[dict[str, Any]]) -> int:
        return len({_key(values, names) for values in among})

    given = [run.config.get("cli_args") for run in runs]
    typed = {"trainer", "env", *chosen}.union(
        *(names for names in given if isinstance(names, dict))
    )
    names: list[str] = []
    every = dict.fromkeys(name for values in settings for name in values)
    for name in sorted(every, key=lambda name: name not in typed):
        # A setting that some runs lack is from another release, and tells only the others apart.
        holders = [values for values in settings if name in values]
        known = [] if name in typed else names
        if name == "folder" or kinds([*known, name], holders) > kinds(known, holders):
            names.append(name)
    return names


def _told_apart(groups: list[Group]) -> list[Group]:
    """A label that stands for several groups is followed by the settings that differ among them."""
    kin = collections.defaultdict(list)
    for group in groups:
        kin[group.label].append(group.settings)

    def named(group: Group) -> Group:
        others = kin[group.label]
        own = {k: v for k, v in group.settings.items() if any(x.get(k) != v for x in others)}
        return replace(group, label=f"{group.label}: {_in_words(own)}") if own else group

    return [named(group) if group.label else group for group in groups]


def grouped(runs: Sequence[Run], root: Path, labels: Mapping[Path, str]) -> list[Group]:
    """Runs with different `labels` are never seeds of one setting."""
    tasks, chosen = task_settings(runs)
    settings = [_settings(run, root, own) for run, own in zip(runs, tasks, strict=True)]
    names = _telling_names(runs, settings, chosen)
    groups: dict[tuple[str, ...], Group] = {}
    for run, values, task in zip(runs, settings, task_names(runs), strict=True):
        own, label = {k: values[k] for k in names if k in values}, labels.get(run.path, "")
        key = label, task, _key(values, names)
        group = Group(own, [], task, label, tuple(name for name in own if name in chosen))
        groups.setdefault(key, group).runs.append(run)
    return _told_apart(list(groups.values()))
