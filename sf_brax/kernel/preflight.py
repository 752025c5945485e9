"""A jaxpr's preflight takes a moment, and refuses what flattening would refuse much later."""

import math
from typing import Any

from sf_brax.kernel.flatten import check_known, inner_jaxprs, is_unrolled
from sf_brax.kernel.graph import TooLarge

# In physics, about a third of these become operations. The rest are constants, zeros and copies.
MAX_ELEMENTS = 5_000_000


def _elements(closed: Any, every_turn: bool) -> int:
    total = 0
    for eqn in getattr(closed, "jaxpr", closed).eqns:
        name = eqn.primitive.name
        if not every_turn:
            check_known(eqn)
        if eqn.params.get("branches_platforms"):  # another platform's branch is never flattened
            continue
        if inner := inner_jaxprs(eqn):
            copies = (
                eqn.params["length"] if name == "scan" and (every_turn or is_unrolled(eqn)) else 1
            )
            total += copies * sum(_elements(body, every_turn) for body in inner)
            continue
        summed = eqn.params["dimension_numbers"][0][0] if name == "dot_general" else ()
        terms = math.prod(eqn.invars[0].aval.shape[axis] for axis in summed)
        total += terms * sum(math.prod(var.aval.shape) for var in eqn.outvars)
    return total


def executed_elements(closed: Any) -> int:
    """Count elements as `preflight` does, but for each turn of a counted loop."""
    return _elements(closed, every_turn=True)


def preflight(closed: Any) -> int:
    """Count the array elements and products that the function computes, and a loop's only once."""
    total = _elements(closed, every_turn=False)
    if total > MAX_ELEMENTS:
        raise TooLarge(f"it computes {total:,} array elements, and the limit is {MAX_ELEMENTS:,}")
    return total
