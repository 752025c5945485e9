"""A task and its trainer tell each other these things, which no user sets."""

from typing import Any

# A task reads these two among its settings.
PLAYING = "playing"  # 1 while a policy is evaluated or watched, and 0 while it trains
FAILURES = "failures"  # places from 0 to 1 at which agents fail, or -1 for any place
TOLD: dict[str, Any] = {PLAYING: 0.0, FAILURES: [-1.0] * 64}

# The trainer and the player look for curricula of these two names.
FAILED_AT = "failed_at"  # the place at which an agent's last episode failed, or -1
TURN = "turn"  # counts through a task's parts. Each agent that is played starts at its own number
