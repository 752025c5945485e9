"""Runs on ARM. It says what CPU it has, and then runs each kernel that it is sent."""

import contextlib
import ctypes
import pickle
import sys

import numpy as np

from sf_brax.kernel.native import NativeCall, load_code
from sf_brax.kernel.target import host_cpu


def answer(message):
    pickle.dump(message, sys.stdout.buffer)
    sys.stdout.buffer.flush()


def run(code, memories, places, lanes):
    owner, address = load_code(code)
    pairs = zip(memories, places, strict=True)
    numbers = [n for memory, (start, stride) in pairs for n in (memory.ctypes.data + start, stride)]
    words = (ctypes.c_int64 * len(numbers))(*numbers)
    NativeCall(address, (ctypes.addressof(words), 0, lanes), (owner,))()
    assert np.float32(1e-30) * np.float32(1e-10) > 0, "the kernel left denormals flushed"
    return memories


if __name__ == "__main__":
    answer(host_cpu())
    with contextlib.suppress(EOFError):
        while True:
            answer(run(*pickle.load(sys.stdin.buffer)))
