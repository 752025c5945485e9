"""Python's garbage collector can take half the time of work that makes many lasting objects."""

import atexit
import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def rare_collections() -> Iterator[None]:
    """For importing JAX and torch, and for building a graph of millions of nodes."""
    usual = gc.get_threshold()
    gc.set_threshold(50_000, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def skip_last_collection() -> None:
    """Otherwise Python ends by collecting torch and JAX, for a second."""
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)
