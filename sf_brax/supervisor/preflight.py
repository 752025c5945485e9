"""A watched process tries the user's code, since the supervisor has neither torch nor JAX."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from sf_brax.config.settings import Config
from sf_brax.envs import own_presets
from sf_brax.envs.registry import source_of
from sf_brax.envs.shape import EnvShape
from sf_brax.envs.source import Brought, JaxSource
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError
from sf_brax.nn.layers.layer import Shapes
from sf_brax.nn.layout import Layout
from sf_brax.supervisor.generation import Generation
from sf_brax.workers import entry
from sf_brax.workers.messages import Failure, PreflightResult
from sf_brax.workers.topology import ProcessSpec

log = logging.getLogger(__name__)


def _awaited(generation: Generation, go_on: Callable[[], bool]) -> Any:
    """Return what the process finds, or `None` if called off. Bad code raises a `UsageError`."""
    while go_on():
        for message in generation.poll():
            match message:
                case PreflightResult():
                    return message.findings
                case Failure():
                    raise UsageError(message.text)
    return None


def _findings(work: tuple[Any, ...], patience: float, go_on: Callable[[], bool]) -> Any:
    process = ProcessSpec("preflight", (entry.PREFLIGHT,))
    generation = Generation([process], patience)
    try:
        generation.spawn(process, *work)
        return _awaited(generation, go_on)
    finally:
        generation.kill()


def model_shapes(config: Config, shape: EnvShape, go_on: Callable[[], bool]) -> Shapes | None:
    """Return the shapes of a checkpoint's `model`, or `None` if called off."""
    if not config.own_code:
        return Layout.of(config.model, shape).shapes()
    log.info("Trying %s...", " and ".join(config.own_code))
    patience = config.report.heartbeat_reporting_interval
    shapes: Shapes | None = _findings((entry.try_own_code, config, shape), patience, go_on)
    return shapes


class EnvReader:
    """The process that has read a user's env stays, with JAX imported, to compile it too."""

    def __init__(self) -> None:
        self._waiting: Generation | None = None

    def brought(
        self, spec: EnvSpec, patience: float, go_on: Callable[[], bool], is_dry: bool
    ) -> Brought:
        """Return the preset and the task of a user's env, which are empty if called off."""
        if found := own_presets.cached(spec):
            return found
        source_of(spec.name).check_exists(spec)
        self.close()
        process = ProcessSpec("preflight", (entry.PREFLIGHT, entry.COMPILER))
        self._waiting = Generation([process], patience)
        self._waiting.spawn(process, entry.read_preset, spec, is_dry)
        return _awaited(self._waiting, go_on) or Brought({})

    def compiler(self, patience: float, *arguments: Any) -> Generation:
        """Start `entry.compile_env`, in a process that the caller is to kill."""
        generation, self._waiting = self._waiting, None
        if generation:
            generation.children[0].send(arguments)
            return generation
        process = ProcessSpec("compiler", (entry.COMPILER,))
        generation = Generation([process], patience)
        generation.spawn(process, entry.compile_env, *arguments)
        return generation

    def close(self) -> None:
        if self._waiting:
            self._waiting.kill()
        self._waiting = None


def env_defaults(spec: EnvSpec, patience: float, go_on: Callable[[], bool]) -> Mapping[str, Any]:
    """Return the defaults of a JAX env's arguments. They are empty if called off."""
    if not isinstance(source_of(spec.name), JaxSource):
        return {}
    return _findings((entry.read_defaults, spec), patience, go_on) or {}
