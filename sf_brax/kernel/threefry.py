"""The cipher behind JAX's random numbers, for nodes and for NumPy's `uint32` alike.

It is Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as
easy as 1, 2, 3", 2011). Written out, it would be half of a robot's kernel. So it is one operation
in a graph, and a subroutine on a CPU.
"""

import operator
from collections.abc import Callable
from typing import Any

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA


def _encrypt(high: Any, low: Any, counter: Any) -> tuple[Any, Any]:
    words = (high, low, high ^ low ^ _KEY_PARITY)
    x, y = high, low + counter
    for group in range(5):
        for rotation in _ROTATIONS[group % 2]:
            x = x + y
            y = ((y << rotation) | (y >> (32 - rotation))) ^ x
        x, y = x + words[(group + 1) % 3], y + words[(group + 2) % 3] + (group + 1)
    return x, y


# Each takes a key's two words and a counter, and gives a word of the result or both mixed.
CIPHERS: dict[str, Callable[..., Any]] = {
    "cipher_high": lambda *words: _encrypt(*words)[0],
    "cipher_low": lambda *words: _encrypt(*words)[1],
    "cipher_mixed": lambda *words: operator.xor(*_encrypt(*words)),
}
