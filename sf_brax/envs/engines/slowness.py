"""A forecast says how slow XLA will be on an env with no kernel, and what would make it fit one."""

import logging

from sf_brax.envs.agent import Agent
from sf_brax.envs.engines.fuse import traced
from sf_brax.kernel.graph import TooLarge, Unsupported
from sf_brax.kernel.preflight import executed_elements
from sf_brax.physics.refusals import what_costs_most

_ELEMENTS_PER_SECOND = 1.4e9  # on one core. Three MJX envs of all sizes gave 1.1e9 to 1.6e9
_SLOW = 1000  # steps a second

log = logging.getLogger(__name__)


def announce(text: str) -> None:
    """Explain a long wait, also to a program that has not set up logging."""
    log.log(logging.INFO if log.isEnabledFor(logging.INFO) else logging.WARNING, "%s", text)


def _steps_per_second(agent: Agent) -> float:
    return _ELEMENTS_PER_SECOND / executed_elements(traced(agent.transition, agent))


def _forecast(rate: float) -> str:
    speed = f"some {float(f'{rate:.1g}'):,.0f}" if rate > 2 else "at most 2"
    return f"XLA may compile it for minutes, and then make {speed} steps a second on a CPU core"


def slow_forecast(agent: Agent) -> str | None:
    rate = _steps_per_second(agent)
    return _forecast(rate) if rate < _SLOW and agent.env.physics.stepped else None


def why_not_fused(agent: Agent, cause: Unsupported) -> str:
    if not isinstance(cause, TooLarge):
        return ". ".join(filter(None, [str(cause), slow_forecast(agent)]))
    advice = [what_costs_most(stepper.source) for stepper in agent.env.physics.stepped]
    if advice and agent.env.physics.stock:
        advice = ["Leave out --physics=mjx, whose contacts cost far more"]
    return ". ".join([str(cause), _forecast(_steps_per_second(agent)), *advice])
