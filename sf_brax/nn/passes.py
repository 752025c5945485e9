"""Forward passes run on fixed buffers: by `Network` where it can run the towers, else by torch."""

import torch
from torch import Tensor

from sf_brax.kernel.native import Step, chain
from sf_brax.nn.backend.interface import Backend
from sf_brax.nn.forward import Forward
from sf_brax.nn.layout import Layout
from sf_brax.nn.recurrence import Memory


def input_rows(layout: Layout, rows: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Returns the towers' input, `[rows, column]`: each one's columns, then a 1 for its biases."""
    matrix = torch.zeros(rows, layout.input_size, dtype=dtype, device=device)
    for _, columns in layout.feeds:
        matrix[:, columns.stop].fill_(1)
    return matrix


class Passes:
    def __init__(
        self,
        layout: Layout,
        params: Tensor,
        dtype: torch.dtype,
        backend: Backend,
        rows: int,
        critic: bool = True,
        steps: int = 1,
    ) -> None:
        """Without `critic`, a tower that is only the critic's is left out.

        A memory's sequences may have `steps`, or one.
        """
        self.dtype, self.backend, self._critic = dtype, backend, critic
        towers = layout.towers if critic else layout.towers[:1]
        self.networks = [
            backend.network(x, params, dtype, rows, steps=steps)
            for x in towers
            if backend.has_networks(layout.towers)
        ]
        eager_threads = 0 if self.networks else backend.threads.count
        self._forwards = [Forward(layout, params) for _ in range(eager_threads)]

    def refresh(self) -> None:
        for network in {id(x.refresh_steps): x for x in self.networks}.values():  # some are shared
            network.refresh()

    def bind(
        self, x: Tensor, head: Tensor, memory: Memory | None = None, advance: bool = False
    ) -> Step:
        """The step fills `head` from `input_rows`. With `advance`, it moves `memory` on."""
        if self.networks:
            return self._bind_networks(x, head, memory, advance)
        chunks = self.backend.eager_spans(len(x), memory.steps if memory else 1)

        def job(thread: int, task: int) -> None:
            part = memory.part(chunks[task]) if memory else None
            with torch.no_grad():
                output = self._forwards[thread](x[chunks[task]], part, self._critic)
            head[: len(output.head), chunks[task]].copy_(output.head)
            if advance and part and output.state is not None:
                part.starts[: len(output.state)].copy_(output.state)

        return lambda: self.backend.threads.run(job, len(chunks))

    def _bind_networks(self, x: Tensor, head: Tensor, memory: Memory | None, advance: bool) -> Step:
        def steps(thread: int, span: slice) -> list[Step]:
            chunk = thread, x[span], head[:, span], memory and memory.part(span), advance
            return [step for network in self.networks for step in network.forward_steps(*chunk)]

        forward = self.backend.chunked(self.networks, len(x), steps)
        return chain([forward, self.backend.threads.task_done])
