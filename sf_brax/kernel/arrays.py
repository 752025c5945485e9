"""NumPy arrays whose elements are scalar nodes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from sf_brax.kernel.graph import Graph, Kind, Node, Unsupported

Array = npt.NDArray[Any]
_KINDS: dict[str, Kind] = {"float32": "f", "int32": "i", "uint32": "i", "bool": "b"}
_KINDS |= {"float64": "f", "int64": "i"}  # only NumPy constants, which JAX would narrow too


@functools.cache  # naming a dtype is slow
def kind_of(dtype: Any) -> Kind:
    if str(dtype) not in _KINDS:
        raise Unsupported(f"it computes with {dtype} numbers")
    return _KINDS[str(dtype)]


def each(f: Callable[..., Any], *arrays: Any) -> Array:
    """Apply `f` element by element, with broadcasting."""
    with np.errstate(all="ignore"):
        return np.asarray(np.frompyfunc(f, len(arrays), 1)(*arrays), dtype=object)


def lift(graph: Graph, value: Any) -> Array:
    """Return a numeric array as constant nodes."""
    kind = kind_of(value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype)
    return each(lambda x: graph.const(x, kind), np.asarray(value))


def flat(arrays: Sequence[Array]) -> list[Node]:
    return [node for array in arrays for node in array.flat]


def shaped_like(nodes: Sequence[Node], templates: Sequence[Any]) -> list[Array]:
    """Undo `flat`, given anything with the arrays' shapes."""
    arrays, start = [], 0
    for template in templates:
        size = int(np.prod(template.shape))
        arrays.append(np.array(nodes[start : start + size], object).reshape(template.shape))
        start += size
    return arrays


def stack(rows: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """Stack as `np.stack` does, but there may be no rows."""
    return np.array(flat(rows), object).reshape(shape)
