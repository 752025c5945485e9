"""These are SAC's own flags. Those of its replay buffer are in `config/learning.py`."""

from dataclasses import dataclass
from typing import Any, ClassVar

from sf_brax.config.option import option


@dataclass(frozen=True, kw_only=True)
class Flags:
    """SAC"""

    TRAITS: ClassVar[dict[str, Any]] = {"learning": True, "shareable": True}

    actor_period: int = option(1, "The critics' SGD steps for each of the actor's", low=1, high=64)
    num_critics: int = option(2, "Q networks, of which the lowest counts", low=1, high=8)
    target_tau: float = option(0.005, "Share by which the targets follow", above=0, high=1)
    initial_temperature: float = option(1.0, "The entropy's weight, at the start", above=0)
    target_entropy: float = option(
        -1.0, "That the temperature steers for, in nats for each action", below=0.69
    )
