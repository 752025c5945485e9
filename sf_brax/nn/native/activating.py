"""A routine applies an activation, and keeps its slope for later if that needs the input."""

from sf_brax.nn.layers.activation import Activation
from sf_brax.nn.native.routine import Routine


def activated(code: Routine, activation: Activation, x: str) -> tuple[str, str | None]:
    """Returns the value, and the slope if it is to be kept."""
    if not activation.needs_input:
        return code.compute(activation.value, x), None
    value, slope = code.compute_all(
        lambda x: [activation.value(x), activation.slope(x, activation.value(x))], x
    )
    return value, slope


def scaled(code: Routine, activation: Activation, kept: str, gradient: str) -> str:
    """`kept` is the slope if there was one to keep, and else the value."""
    if activation.needs_input:
        return code.compute(lambda slope, d: d * slope, kept, gradient)
    return code.compute(lambda y, d: d * activation.slope(y, y), kept, gradient)
