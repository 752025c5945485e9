"""Everything that is known of one policy of one run."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sf_brax.envs.shape import Figure
from sf_brax.runs import env_record, settings_file
from sf_brax.runs.formats import WORLD_MODEL_KEY
from sf_brax.tools.inspection import events, trainers
from sf_brax.tools.inspection.checkpoints import Checkpoint, find_checkpoints
from sf_brax.tools.inspection.events import Events, Series
from sf_brax.tools.inspection.history import History, read_history
from sf_brax.tools.inspection.statistics import tail_mean
from sf_brax.tools.inspection.trainers import Trainer


def number_in(config: Mapping[str, Any], setting: str, default: float) -> float:
    """Return a setting if it is a usable number, which in an edited file it may not be."""
    value = config.get(setting)
    return value if isinstance(value, int | float) and abs(value) < 1e300 else default


@dataclass(frozen=True)
class Run:
    path: Path
    policy: int
    trainer: Trainer
    config: dict[str, Any]  # empty if there is none
    events: Events
    checkpoints: list[Checkpoint]
    history: History
    env_code: str | None  # a fingerprint of a user's env, as last trained on
    measures: list[Figure]  # that its task declares
    unreadable: list[str]  # a sentence for each file that could not be used

    def tag(self, *candidates: str) -> str | None:
        return next((tag for tag in candidates if tag in self.events.series), None)

    def curve(self, *candidates: str) -> Series | None:
        """Return the finite points, if any, of the first of these tags that the run has."""
        tag = self.tag(*candidates)
        return (self.events.series[tag].finite or None) if tag else None

    def number(self, setting: str, default: float) -> float:
        return number_in(self.config, setting, default)

    def score(self, *candidates: str) -> float | None:
        tag = self.tag(*candidates)
        return tail_mean(self.events.series[tag]) if tag else None

    @property
    def main_tags(self) -> list[str]:
        return self.trainer.main_tags(self.events.series)

    @property
    def reward(self) -> float | None:
        return self.score(*self.trainer.reward)

    @property
    def last_step(self) -> int:
        """Return the main tags' last step, since rsl_rl plots some others against seconds."""
        series = self.events.series
        tags = self.main_tags or series
        steps = [int(series[tag].steps[-1]) for tag in tags]
        return max([*steps, *(checkpoint.step for checkpoint in self.checkpoints)], default=0)

    @property
    def best(self) -> Checkpoint | None:
        """Return the best checkpoint. rsl_rl marks none, so take that at the highest reward."""
        marked = [checkpoint for checkpoint in self.checkpoints if checkpoint.metric]
        reward = self.curve(*self.trainer.reward)
        if self.trainer is not trainers.RSL_RL or not reward or not self.checkpoints:
            return marked[-1] if marked else None
        steps = [checkpoint.step for checkpoint in self.checkpoints]
        scores = np.interp(steps, reward.steps, reward.values, left=-np.inf)
        index, metric = int(scores.argmax()), self.tag(*self.trainer.reward)
        best = dataclasses.replace(self.checkpoints[index], metric=metric, score=scores[index])
        return best if np.isfinite(scores[index]) else None


def policies(path: Path) -> list[int]:
    names = [folder.name for folder in (*path.glob(".summary/*"), *path.glob("checkpoint_p*"))]
    numbers = [name.removeprefix("checkpoint_p") for name in names]
    return sorted({int(number) for number in numbers if number.isdecimal()}) or [0]


def _config(path: Path, unreadable: list[str]) -> dict[str, Any]:
    for file in (path / "config.json", path / "cfg.json"):  # the second is Sample Factory's old one
        try:
            if isinstance(config := json.loads(file.read_bytes()), dict):
                return config
            unreadable.append(f"{file.name} is not a JSON object.")
        except FileNotFoundError:
            pass
        except OSError as error:
            unreadable.append(f"{file.name} cannot be read: {error.strerror}.")
        except (ValueError, RecursionError) as error:
            unreadable.append(f"{file.name} is not valid JSON: {error}.")
    return {}


def _log(path: Path, unreadable: list[str]) -> str:
    try:
        return (path / "sf_log.txt").read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        pass
    except OSError as error:
        unreadable.append(f"sf_log.txt cannot be read: {error.strerror}.")
    return ""


def _env_code(path: Path, unreadable: list[str]) -> str | None:
    try:
        records = env_record.read(path)
    except ValueError as error:
        unreadable.append(f"{env_record.FOLDER}/{env_record.INDEX} cannot be used: {error}")
        return None
    return records[-1].fingerprint if records else None


def _measures(path: Path, unreadable: list[str]) -> list[Figure]:
    try:
        return settings_file.read(path).measures
    except ValueError as error:
        unreadable.append(f"{settings_file.NAME} cannot be used: {error}")
        return []


def _trainer(path: Path, config: dict[str, Any], tags: set[str]) -> Trainer:
    if WORLD_MODEL_KEY in config:
        return trainers.WORLD_MODEL
    if "sf_brax_version" in config:
        return trainers.SF_BRAX
    if trainers.RSL_RL.main_tags(tags) or any(path.glob("model_*.pt")):
        return trainers.RSL_RL
    if tags & {*trainers.SAMPLE_FACTORY.reward} or any(path.glob("checkpoint_p*")):
        return trainers.SAMPLE_FACTORY
    return trainers.SAMPLE_FACTORY if (path / ".summary").is_dir() else trainers.UNKNOWN


def load_run(path: Path, policy: int) -> Run:
    files = [*path.glob(f".summary/{policy}/{events.PATTERN}"), *path.glob(events.PATTERN)]
    scalars = events.read_events(file for file in files if file.is_file())
    unreadable = list(scalars.damage)
    config = _config(path, unreadable)
    trainer = _trainer(path, config, set(scalars.series))
    history = read_history(_log(path, unreadable), trainer is trainers.SF_BRAX)
    checkpoints = find_checkpoints(path, policy)
    env = _env_code(path, unreadable), _measures(path, unreadable)
    return Run(path, policy, trainer, config, scalars, checkpoints, history, *env, unreadable)
