"""A source answers what the rest of the product asks of a family of envs.

A source is light: it imports JAX, MuJoCo or Gymnasium only in the methods that build an env.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from sf_brax.config.env_settings import OWN_PIPELINE, EnvSettings
from sf_brax.config.task_record import TaskRecord
from sf_brax.envs.arguments import Constants
from sf_brax.envs.libraries import import_brax_envs
from sf_brax.envs.shape import ActionMap, EnvShape
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError

if TYPE_CHECKING:
    import torch

    from sf_brax.envs.batch import EnvBatch
    from sf_brax.tasks.env import TaskEnv


class Brought(NamedTuple):
    preset: dict[str, Any]  # by flag name
    task: TaskRecord | None = None
    tables: tuple[str, ...] = ()  # those of `settings/presets` that apply before `preset`
    gpu_preset: Mapping[str, Any] = {}  # on top of `preset`, in a run on a GPU


class JaxEnv(Protocol):
    """An env steps one agent, as in Brax. A state has `obs`, `reward`, `done` and `metrics`."""

    action_size: int

    def reset(self, key: Any) -> Any: ...

    def step(self, state: Any, action: Any) -> Any: ...


class Source(ABC):
    origin: str  # completes "A policy for ... walker2d"
    family = ""  # the key of the preset for its envs that have none under their own names
    library = "brax"  # a tag on the Hub
    names: tuple[str, ...] = ()  # of the envs that it has built in
    prefix = ""  # with which all its names start
    takes_any_arguments = False  # so that none of `make_env`'s keywords may be kept from them
    is_users_code = False  # and traced: its files are watched, and it may bring a preset

    def claims(self, name: str) -> bool:
        """Tell whether the name is this source's to accept or refuse."""
        return name in self.names

    def parts(self, name: str) -> tuple[str, str]:
        """Return the user's module or file that a name leads to, or "", and the name in that."""
        return "", name

    def file_of(self, name: str) -> str:
        """Return the first of the parts, if it is a file."""
        return place if (place := self.parts(name)[0]).endswith(".py") else ""

    def anchored(self, name: str) -> str:
        """Make a file's path absolute, so that it means the same from any folder."""
        if not (file := self.file_of(name)):
            return name
        return f"{self.prefix}{os.path.abspath(os.path.expanduser(file))}:{self.parts(name)[1]}"

    def identity(self, name: str) -> str:
        """Return what stays of a name when its files move."""
        return name.rpartition(":")[2]

    def pipelines(self, name: str) -> tuple[str, ...]:
        return (OWN_PIPELINE,)

    def default_pipeline(self, name: str) -> str:
        return self.pipelines(name)[0]

    def unstated_pipeline(self, name: str) -> str:
        """Return the pipeline of a stored run that names none, such as one of Sample Factory's."""
        return self.default_pipeline(name)

    def import_libraries(self) -> None:
        """Import, without their remarks, the libraries that its envs are built on."""
        import_brax_envs()

    def brought(self, spec: EnvSpec) -> Brought:
        """Return what the user's files ask for. This imports and reads them."""
        return Brought({})

    def arguments(self, settings: EnvSettings) -> str:
        """Return the env's own arguments, as JSON."""
        return settings.env_kwargs

    def check(self, spec: EnvSpec) -> None:
        """Refuse what is wrong at a glance, without importing anything."""
        if spec.domain_randomization:
            raise UsageError(
                "--domain_randomization works only with Playground's envs. For another JAX env, "
                "name a function with --domain_randomizer."
            )

    def placeless(self, spec: EnvSpec) -> EnvSpec:
        """Return the spec without any path that its kernel does not depend on."""
        return spec

    def check_exists(self, spec: EnvSpec) -> None:  # noqa: B027
        """Refuse an env that cannot be found, without running any of the user's code."""

    def advice(self, spec: EnvSpec) -> str | None:
        """Return what the log should say when training starts."""
        return None

    def action_map(self, spec: EnvSpec) -> ActionMap | None:
        """Return the map from the policy's actions to the env's, where those differ."""
        return None

    def task_env(self, spec: EnvSpec, inputs: Constants) -> TaskEnv | None:
        """Return the env, not yet traced, if it is a `Task`'s."""
        return None

    def listing(self) -> str:
        """Return this source's part of `sf-brax envs`."""
        return f"{self.origin} {', '.join(self.names)}"


class JaxSource(Source):
    """This source's envs are traced, and stepped by a fused kernel or by XLA."""

    @abstractmethod
    def load(self, spec: EnvSpec, inputs: Constants) -> JaxEnv:
        """Build the env. Floats that pass through `inputs.arguments` change with no new kernel."""

    def files(self, spec: EnvSpec) -> list[Path]:
        """Return a library's files that shape the kernel. Brax's and ours need not be named."""
        return []

    def check(self, spec: EnvSpec) -> None:
        super().check(spec)
        refuse_backend(spec)


class PythonSource(Source):
    """This source's envs step and draw themselves, and may run out of time at any step."""

    def check(self, spec: EnvSpec) -> None:
        super().check(spec)
        if spec.randomiser:
            raise UsageError(f"--domain_randomizer works only with JAX envs, and not with {spec}.")
        if spec.action_gain:
            raise UsageError(f"--action_gain works only with JAX envs, and not with {spec}.")

    @abstractmethod
    def shape(self, spec: EnvSpec) -> EnvShape:
        """Find the shape by a trial, which refuses an env that does not work."""

    @abstractmethod
    def open(
        self, spec: EnvSpec, agents: int, episode_length: int, device: torch.device
    ) -> EnvBatch: ...


def refuse_backend(spec: EnvSpec) -> None:
    if "backend" in spec.kwargs:
        raise UsageError("Choose Brax's backend with 'pipeline', not as an argument of the env.")
