"""The supervisor gets the env from the cache, or else from a watched process that imports JAX."""

import dataclasses
import logging
from collections.abc import Callable

from sf_brax.envs.prepare import PreparedEnv, find_prepared
from sf_brax.envs.shape import EnvShape
from sf_brax.envs.specify import env_spec
from sf_brax.kernel.target import CUDA, host_cpu
from sf_brax.supervisor.plan import Plan
from sf_brax.workers.messages import Failure

log = logging.getLogger(__name__)


def _introduce(shape: EnvShape) -> None:
    for line in shape.report.splitlines():
        log.info("%s", line)


def prepared_env(
    plan: Plan, engine: str, go_on: Callable[[], bool]
) -> PreparedEnv | Failure | None:
    """Return the env, or `None` if called off. Refuse sizes that do not fit once they are known."""
    spec, target = env_spec(plan.config.env), CUDA if plan.on_gpu else host_cpu()
    if env := find_prepared(spec, engine, target):
        plan.reader.close()
        _introduce(env.shape)
        plan.check_sizes(env.shape, go_on)
        return env if go_on() else None
    log.info("Loading %s...", spec)
    patience, (_, gpu) = plan.config.report.heartbeat_reporting_interval, plan.share(0)
    generation = plan.reader.compiler(patience, spec, engine, target, gpu)
    try:
        while go_on():
            for message in generation.poll():
                match message:
                    case EnvShape():  # most of its state will be dropped
                        _introduce(message)
                        plan.check_sizes(dataclasses.replace(message, state_fields=()), go_on)
                    case PreparedEnv():
                        plan.check_sizes(message.shape, go_on)
                        return message if go_on() else None
                    case Failure():
                        return message
    finally:
        generation.kill()
    return None
