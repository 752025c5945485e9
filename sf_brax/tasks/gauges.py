"""Gauges say whether a robot does as its velocity command says, whatever it is rewarded for.

They use only operators, so that JAX can read them in a task's step, and torch from the state of
any other env that follows a velocity. The first axis of a command or a velocity has three rows.
"""

from collections.abc import Mapping
from typing import Any

PREFIX = "gauge/"  # of the metrics that hold the readings
SPEED_ERROR, TURN_ERROR = "walking/speed_error", "walking/turn_error"
SPEED_FOLLOWED, TURN_FOLLOWED = "walking/speed_followed", "walking/turn_followed"
FEET_UP = "walking/feet_up_at_rest"
TAGS = SPEED_ERROR, TURN_ERROR, SPEED_FOLLOWED, TURN_FOLLOWED, FEET_UP
UNITS = {SPEED_ERROR: "m/s", TURN_ERROR: "rad/s"}  # the other three are shares
# Each of these is one reading's mean over another's, if that is at least the number.
_RATIOS = {
    SPEED_FOLLOWED: ("speed_along", "speed_asked", 1e-3),
    TURN_FOLLOWED: ("turn_along", "turn_asked", 1e-3),
    FEET_UP: ("feet_up", "told_to_stand", 0.01),
}


def readings(command: Any, velocity: Any, feet_up: Any = None) -> dict[str, Any]:
    """`feet_up` is the share of the feet that are in the air, if the robot is able to stand."""
    miss, along, asked = (velocity - command) ** 2, velocity * command, command**2
    values = {
        "speed_error": (miss[0] + miss[1]) ** 0.5,
        "speed_along": along[0] + along[1],
        "speed_asked": asked[0] + asked[1],
        "turn_error": abs(velocity[2] - command[2]),
        "turn_along": along[2],
        "turn_asked": asked[2],
    }
    if feet_up is not None:
        told = 1.0 * (asked.sum(0) == 0)
        values |= {"told_to_stand": told, "feet_up": told * feet_up}
    return {PREFIX + name: value for name, value in values.items()}


def summaries(means: Mapping[str, float]) -> dict[str, float]:
    """Turn the readings' means into figures, by their tags.

    What is followed is the slope of the velocity against its command: 0 for a robot that ignores
    it, and 1 for one that obeys. Unlike an error, it needs no scale, and noise averages out of it.
    """
    read = {name.removeprefix(PREFIX): value for name, value in means.items()}
    figures = {SPEED_ERROR: read["speed_error"], TURN_ERROR: read["turn_error"]}
    for tag, (part, whole, least) in _RATIOS.items():
        if read.get(whole, 0) >= least:
            figures[tag] = read[part] / read[whole]
    return figures
