"""Groups a sweep's runs by their settings, so that each group holds the seeds of one setting."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sf_brax.inspection.run import Run
from sf_brax.inspection.trainers import WORLD_MODEL

# The seed, where things are kept, and how the run was started.
_NOT_A_SETTING = re.compile(
    r"seed|experiment|train_dir|command_line|cli_args|restart_behavior|load_checkpoint_kind"
    r"|sf_brax_\w*version|dataset_id|load_from_hub|with_wandb|(wandb|git|hf)_.*"
)
_TIME_OR_SEED = re.compile(r"\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d|(?<![a-z])(seed|see|s)[_=-]?\d+")


@dataclass(frozen=True)
class Group:
    settings: dict[str, Any]  # only those that tell it from other groups
    runs: list[Run]

    @property
    def name(self) -> str:
        values = {k: v if isinstance(v, str) else json.dumps(v) for k, v in self.settings.items()}
        return ", ".join(f"{key}={value}" for key, value in values.items()) or "common settings"

    @property
    def score(self) -> str:
        return self.runs[0].trainer.score

    @property
    def env(self) -> str:
        """Only groups that share this can be ranked together."""
        env = str(self.runs[0].config.get("env", ""))
        return f"{env}, world models" if self.runs[0].trainer is WORLD_MODEL else env

    def scores(self, tag: str) -> list[float]:
        """Each run's tail-mean, where it has one."""
        return [score for run in self.runs if (score := run.score(tag)) is not None]

    @property
    def rewards(self) -> list[float]:
        return [reward for run in self.runs if (reward := run.reward) is not None]


def _settings(run: Run, root: Path) -> dict[str, Any]:
    """A run without a config goes by its folder, less the time and the seed in its name."""
    if not run.config:
        name = _TIME_OR_SEED.sub("", str(run.path.relative_to(root))).strip("/_-")
        return {"trainer": run.trainer.name, "folder": name or root.name}
    kept = {key: value for key, value in run.config.items() if not _NOT_A_SETTING.fullmatch(key)}
    return {"trainer": run.trainer.name, **kept}


def _key(settings: dict[str, Any], names: Sequence[str]) -> str:
    """1 and 1.0 are the same setting, and so are two objects whose keys differ in order."""
    text = json.dumps([settings.get(name) for name in names], sort_keys=True)
    return json.dumps(json.loads(text, parse_int=float))


def _telling_names(runs: Sequence[Run], settings: list[dict[str, Any]]) -> list[str]:
    """The settings that differ. One that was not typed and merely follows others is left out."""

    def kinds(names: list[str], among: list[dict[str, Any]]) -> int:
        return len({_key(values, names) for values in among})

    given = [run.config.get("cli_args") for run in runs]
    typed = {"trainer", "env"}.union(*(names for names in given if isinstance(names, dict)))
    names: list[str] = []
    every = dict.fromkeys(name for values in settings for name in values)
    for name in sorted(every, key=lambda name: name not in typed):
        # A setting that some runs lack is from another release, and tells only the others apart.
        holders = [values for values in settings if name in values]
        known = [] if name in typed else names
        if name == "folder" or kinds([*known, name], holders) > kinds(known, holders):
            names.append(name)
    return names


def grouped(runs: Sequence[Run], root: Path) -> list[Group]:
    settings = [_settings(run, root) for run in runs]
    names = _telling_names(runs, settings)
    groups: dict[str, Group] = {}
    for run, values in zip(runs, settings, strict=True):
        own = {name: values[name] for name in names if name in values}
        groups.setdefault(_key(values, names), Group(own, [])).runs.append(run)
    return list(groups.values())
