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


def _findings(work: tuple[Any, ...], patience: float, go_on: Callable[[], bool]) -> Any:
    """Return what the process finds, or `None` if called off. Bad code raises a `UsageError`."""
    process = ProcessSpec("preflight", (entry.PREFLIGHT,))
    generation = Generation([process], patience)
    try:
        generation.spawn(process, *work)
        while go_on():
            for message in generation.poll():
                match message:
                    case PreflightResult():
                        return message.findings
                    case Failure():
                        raise UsageError(message.text)
    finally:
        generation.kill()
    return None


def model_shapes(config: Config, shape: EnvShape, go_on: Callable[[], bool]) -> Shapes | None:
    """Return the shapes of a checkpoint's `model`, or `None` if called off."""
    if not config.own_code:
        return Layout.of(config.model, shape).shapes()
    log.info("Trying %s...", " and ".join(config.own_code))
    patience = config.report.heartbeat_reporting_interval
    shapes: Shapes | None = _findings((entry.try_own_code, config, shape), patience, go_on)
    return shapes


def brought(spec: EnvSpec, patience: float, go_on: Callable[[], bool], is_dry: bool) -> Brought:
    """Return the preset and the task of a user's env, which are empty if called off."""
    if found := own_presets.cached(spec):
        return found
    source_of(spec.name).check_exists(spec)
    return _findings((entry.read_preset, spec, is_dry), patience, go_on) or Brought({})


def env_defaults(spec: EnvSpec, patience: float, go_on: Callable[[], bool]) -> Mapping[str, Any]:
    """Return the defaults of a JAX env's arguments. They are empty if called off."""
    if not isinstance(source_of(spec.name), JaxSource):
        return {}
    return _findings((entry.read_defaults, spec), patience, go_on) or {}
