"""This module reads plain values and NumPy's arrays from a pickle, and runs none of its code.

Every class or function that a pickle names becomes a `_Call`, which only keeps its arguments.
Arrays are then built from their bytes, so that not even NumPy's own unpickling runs.
"""

import pickle
from typing import IO, Any, ClassVar

import numpy as np

from sf_brax.clips.take import BadClip


class _Call(dict[Any, Any]):
    """It is a dict so that it can stand for an OrderedDict, whose items are set one by one."""

    name: ClassVar[str] = ""
    state: Any = None
    arguments: tuple[Any, ...] = ()

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("joblib"):
            raise BadClip(
                "was written by joblib, whose files cannot be read without running their code. "
                "Save its arrays with numpy.savez."
            )
        return type("Call", (_Call,), {"name": name})


def _bytes(value: Any) -> bytes:
    """Old protocols hold bytes as text."""
    text = value.arguments[0] if isinstance(value, _Call) else value
    return text.encode("latin1") if isinstance(text, str) else bytes(memoryview(text))


def _array(data: Any, kind: _Call, shape: tuple[int, ...], is_fortran: bool) -> Any:
    if isinstance(data, list):  # of objects
        items = [_plain(x) for x in data]
        return items if shape else items[0]
    dtype = np.dtype(str(kind.arguments[0])).newbyteorder(kind.state[1])
    return np.frombuffer(_bytes(data), dtype).reshape(shape, order="F" if is_fortran else "C")


def _plain(value: Any) -> Any:
    """Return the array that a call would have made, or else the value as it is."""
    name = value.name if isinstance(value, _Call) else ""
    if name == "_reconstruct":
        _, shape, kind, is_fortran, data = value.state
        return _array(data, kind, shape, is_fortran)
    if name == "_frombuffer":
        data, kind, shape, order = value.arguments
        return _array(data, kind, shape, order == "F")
    if name == "scalar":
        return _array(value.arguments[1], value.arguments[0], (), False)
    return value


def read_pickle(file: IO[bytes]) -> Any:
    """Return an array, a list or a dict of them. Anything else in it is left inert."""
    try:
        value = _plain(_Unpickler(file, encoding="latin1").load())
        return {k: _plain(x) for k, x in value.items()} if isinstance(value, dict) else value
    except BadClip:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise BadClip(
            f"is damaged, or no plain pickle ({error}). Save its arrays with numpy.savez."
        ) from None
