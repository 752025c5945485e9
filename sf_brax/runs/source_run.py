"""A new run may start from another, which `--init_from` or a flag of its algorithm's names."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from sf_brax.config.learning import ModelSettings
from sf_brax.config.option import options_of
from sf_brax.config.registry import ALGORITHMS, APPO
from sf_brax.config.settings import OPTIONS, Config, Values
from sf_brax.config.task_record import TaskRecord
from sf_brax.envs.shape import EnvShape
from sf_brax.errors import UsageError
from sf_brax.runs import checkpoint_files, config_file
from sf_brax.runs.checkpoint_files import Found
from sf_brax.settings.algorithm import ACTOR_CRITIC, changes_policy, stored_spec
from sf_brax.settings.merge import Layer
from sf_brax.settings.saved import SavedConfig

RUN_FLAGS = tuple(name for name, option in OPTIONS.items() if option.names_run)


class SourceRun(ABC):
    """An algorithm gets this run's model, in `Setup.stored`."""

    found: Found
    task: TaskRecord | None  # the new run trains on it
    model_settings: dict[str, Any]

    @abstractmethod
    def __init__(self, algo: str, found: Found, saved: SavedConfig | None) -> None: ...

    @abstractmethod
    def settings(self, typed: Values) -> tuple[Layer, Values]:
        """Return the layer that a new run takes, and the typed flags as they apply over it."""

    @abstractmethod
    def check(self, config: Config, shape: EnvShape) -> None:
        """Refuse an env or a model that does not fit."""


def find(flag: str, name: str, train_dir: Path) -> tuple[Found, SavedConfig | None]:
    """Return the checkpoint that a flag names, and its run's settings if they are there."""
    places = [train_dir / name, Path(name).expanduser()]
    for place in places:
        found = checkpoint_files.load(place) if place.is_file() else checkpoint_files.newest(place)
        if found:
            folders = (config_file.read(folder) for folder in found.path.absolute().parents[1:3])
            return found, next(filter(None, folders), None)
    raise UsageError(f"--{flag}={name}: there is no checkpoint in {places[0]} or {places[1]}.")


def init_from_layer(theirs: Values, typed: Values) -> tuple[Layer, Values]:
    """Return the model and the algorithm that go with the weights, and the flags to apply next."""
    spec = stored_spec(theirs)
    if changes_policy(theirs, typed):
        raise UsageError(
            f"--init_from names a policy of {spec.name}'s, whose actions are not those of "
            f"{typed['algo']}'s. Leave out --algo."
        )
    options = filter(spec.takes, options_of(ModelSettings).values())
    values = {option.name: theirs.get(option.name, option.default) for option in options}
    values["algo"] = APPO if spec.policy == ACTOR_CRITIC else spec.name
    if "algo" in typed and typed["algo"] not in ALGORITHMS:  # the weights decide, and not the env
        typed = {**typed, "algo": values["algo"]}
    return Layer("the run that --init_from names", values), typed
