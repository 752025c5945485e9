"""Torch's work on a large tensor, in blocks that stay in the cache and that threads share."""

from collections.abc import Callable

from torch import Tensor

from sf_brax.hardware.threads import Threads, spans

_BLOCK_ELEMENTS = 1 << 19


def in_blocks(threads: Threads, x: Tensor, axis: int, work: Callable[[slice], object]) -> None:
    """Call `work` for spans that cover an axis of `x`. On a GPU there is one."""
    length = x.shape[axis]
    size = max(_BLOCK_ELEMENTS * length // max(x.numel(), 1), 1)
    blocks = spans(length, length if x.is_cuda else size)

    def job(thread: int, task: int) -> None:
        work(blocks[task])

    threads.run(job, len(blocks))
