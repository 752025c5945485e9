"""A CPU's kernel may call native code that it was not compiled with, such as C MuJoCo.

In JAX such a call is a `pure_callback` from one row of floats to another, whose function has a
method `for_kernel`. Each place that calls has a uniform buffer of words. That starts with the
addresses of `callee(context, rows, width, first_lane)` and of its context. From `HEADER` on it is
`[row, lane]`, for one vector: a word that is set in the lanes that count, inputs, and results.
"""

from typing import Any

from sf_brax.kernel.program import Buffer

HEADER = 16  # words


def callee_of(eqn: Any) -> Any:
    """Return the function of an equation that is such a call, or else `None`."""
    if eqn.primitive.name != "pure_callback":
        return None
    function = eqn.params["callback"].callback_func
    return function if hasattr(function, "for_kernel") else None


def buffers(count: int) -> list[Buffer]:
    return [Buffer(f"call{k}", HEADER, "int32", uniform=True) for k in range(count)]


def is_call(buffer: Buffer) -> bool:
    return buffer.name.startswith("call")
