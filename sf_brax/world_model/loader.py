"""The order of the training windows, and a thread that has the next batches ready.

An epoch shuffles the blocks, takes a bufferful at a time, and shuffles the windows within it. The
order follows from the seed alone, so any step's batch can be found without those before it.
"""

import contextlib
import itertools
import queue
import threading
from collections.abc import Iterator

import numpy as np

from sf_brax.world_model.dataset import Array, Split, Windows

BUFFER_BLOCKS = 256
_AHEAD = 32  # batches: enough to cover the loading of the next buffer


def _buffers(split: Split, seed: int, epoch: int) -> list[Array]:
    blocks = np.random.default_rng([seed, epoch]).permutation(len(split.counts))
    return np.array_split(blocks, -(-len(blocks) // BUFFER_BLOCKS))


def steps_per_epoch(split: Split, batch_size: int) -> int:
    return -(-int(split.counts.sum()) // batch_size)


def _epoch(split: Split, size: int, seed: int, epoch: int, skip: int) -> Iterator[Windows]:
    """Yield pieces that end where a batch or a buffer does, after the first `skip` windows."""
    position = 0
    for number, blocks in enumerate(_buffers(split, seed, epoch)):
        first, position = position, position + int(split.counts[blocks].sum())
        if position > skip:
            buffer = split.load(blocks)
            starts = np.random.default_rng([seed, epoch, number]).permutation(buffer.starts)
            begin = max(first, skip)
            edges = [begin, *range(begin + size - begin % size, position, size), position]
            for low, high in itertools.pairwise(edges):
                yield buffer.windows(starts[low - first : high - first])
            del buffer  # before the next is loaded


def _joined(pieces: list[Windows]) -> Windows:
    return Windows(*map(np.concatenate, zip(*pieces, strict=True))) if pieces[1:] else pieces[0]


def batches(split: Split, size: int, seed: int, first_step: int) -> Iterator[Windows]:
    """Yield batches for ever. An epoch has each window once, so its last batch may be smaller."""
    first_epoch, skipped = divmod(first_step, steps_per_epoch(split, size))
    for epoch in itertools.count(first_epoch):
        pieces: list[Windows] = []
        for piece in _epoch(split, size, seed, epoch, skipped * size * (epoch == first_epoch)):
            pieces.append(piece)
            if sum(len(part.obs) for part in pieces) == size:
                yield _joined(pieces)
                pieces = []
        if pieces:
            yield _joined(pieces)


def sample(split: Split, count: int, seed: int) -> Windows:
    """Draw up to `count` different windows, from blocks all over the split."""
    buffer = split.load(_buffers(split, seed, 0)[0])
    return buffer.windows(np.random.default_rng(seed).permutation(buffer.starts)[:count])


@contextlib.contextmanager
def prefetched(source: Iterator[Windows]) -> Iterator[Iterator[Windows]]:
    ready: queue.Queue[Windows | Exception] = queue.Queue(_AHEAD)
    closed = threading.Event()

    def fill() -> None:
        try:
            while not closed.is_set():
                ready.put(next(source))
        except Exception as error:
            ready.put(error)

    def take() -> Iterator[Windows]:
        while not isinstance(item := ready.get(), Exception):
            yield item
        raise item

    threading.Thread(target=fill, daemon=True).start()
    try:
        yield take()
    finally:
        closed.set()
        with contextlib.suppress(queue.Empty):
            ready.get_nowait()  # frees the thread if it is waiting for room
