"""Tries the user's encoder and loss term in a watched process: the supervisor has no torch."""

import logging
from collections.abc import Callable

from sf_brax.config.settings import Config
from sf_brax.envs.shape import EnvShape
from sf_brax.errors import UsageError
from sf_brax.nn.layers.layer import Shapes
from sf_brax.nn.layout import Layout
from sf_brax.supervisor.generation import Generation
from sf_brax.workers import entry
from sf_brax.workers.messages import Failure, Vetted
from sf_brax.workers.placement import Seat

log = logging.getLogger(__name__)


def model_shapes(config: Config, shape: EnvShape, go_on: Callable[[], bool]) -> Shapes | None:
    """Those of a checkpoint's `model`, or `None` if called off. Bad code raises a `UsageError`."""
    if not config.own_code:
        return Layout.of(config.model, shape).shapes()
    log.info("Trying %s...", " and ".join(config.own_code))
    seat = Seat("vetter", (entry.VETTER,))
    generation = Generation([seat], config.report.heartbeat_reporting_interval)
    try:
        generation.spawn(seat, entry.vet_code, config, shape)
        while go_on():
            for message in generation.poll():
                match message:
                    case Vetted():
                        return message.shapes
                    case Failure():
                        raise UsageError(message.text)
    finally:
        generation.kill()
    return None
