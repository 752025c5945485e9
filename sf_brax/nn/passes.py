"""Forward passes on fixed buffers: by `Network` where it can run the towers, else by torch."""

import importlib.util
import logging
from collections.abc import Sequence

import torch
from torch import Tensor

from sf_brax.hardware.threads import Threads, spans
from sf_brax.kernel.native import Step, chain
from sf_brax.kernel.target import host_cpu
from sf_brax.nn.forward import Forward
from sf_brax.nn.layout import Layout
from sf_brax.nn.native import elementwise
from sf_brax.nn.native.crew import Crew
from sf_brax.nn.native.network import NativeNetwork
from sf_brax.nn.network import Network, Pass, widest
from sf_brax.nn.recurrence import Memory
from sf_brax.nn.torch_network import TorchNetwork
from sf_brax.nn.tower import Tower

log = logging.getLogger(__name__)
_CPU_CHUNK = 2048  # samples; fewer would leave Python most of the time
_LEAST_SEQUENCES = 128  # likewise, since each step of a sequence is a call of its own


def input_rows(layout: Layout, rows: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The towers' input, `[rows, column]`: each one's columns to fill, then a 1 for its biases."""
    matrix = torch.zeros(rows, layout.input_size, dtype=dtype, device=device)
    for _, columns in layout.feeds:
        matrix[:, columns.stop].fill_(1)
    return matrix


def chunks_of(x: Tensor, memory: Memory | None) -> list[slice]:
    """Runs of whole sequences, for torch to take one at a time."""
    steps = memory.steps if memory else 1
    return spans(
        len(x), len(x) if x.is_cuda else max(_CPU_CHUNK // steps, _LEAST_SEQUENCES) * steps
    )


def crew_for(threads: Threads, device: torch.device) -> Crew | None:
    """There is none on a GPU, or without LLVM."""
    if device.type == "cuda":
        return None
    if not importlib.util.find_spec("llvmlite"):
        log.warning("Cannot generate the networks' code without llvmlite. Using torch's matmuls.")
        return None
    return Crew(threads.count, threads.steady)


def fastest_network(
    tower: Tower, params: Tensor, dtype: torch.dtype, threads: Threads, rows: int, crew: Crew | None
) -> Network:
    """With a crew it uses our own products."""
    if not crew:
        return TorchNetwork(tower, params, dtype, threads, rows)
    return NativeNetwork(tower, params, dtype, threads, rows, host_cpu(), crew)


def bind_refresh(networks: Sequence[Network]) -> Step:
    """Refreshes them all, side by side if they have a crew. Bind their passes first."""
    native = [x for x in networks if isinstance(x, NativeNetwork)]
    if calls := [call for network in native for call in network.packed.calls]:
        return native[0].crew.together(calls)
    return chain([network.refresh for network in networks])


def bind_collect(network: Network, sums: Tensor) -> Step:
    """Adds the other threads' rows of `sums` to the first, and leaves them at zero."""
    first, others = sums[:1], sums[1:]
    if len(others) and isinstance(network, NativeNetwork):
        return elementwise.bind(elementwise.Collect(len(others)), network.crew, first, others)

    def collect() -> None:
        for total in others:
            first.add_(total)
            total.zero_()

    return collect


class Passes:
    def __init__(
        self,
        layout: Layout,
        params: Tensor,
        dtype: torch.dtype,
        threads: Threads,
        rows: int,
        critic: bool = True,
    ) -> None:
        """Without `critic`, a tower that is only the critic's is left out."""
        self.dtype, self.device = dtype, params.device
        self.threads, self._critic = threads, critic
        self._towers = layout.towers if critic else layout.towers[:1]
        self.crew = crew_for(threads, self.device)
        self.networks = [
            fastest_network(tower, params, dtype, threads, rows, self.crew)
            for tower in (self._towers if layout.has_steps else ())
        ]
        self._forwards = (
            [] if self.networks else [Forward(layout, params) for _ in range(threads.count)]
        )

    def refresh(self) -> None:
        for network in self.networks:
            network.refresh()

    def bind(
        self, x: Tensor, head: Tensor, memory: Memory | None = None, advance: bool = False
    ) -> Pass:
        """A pass that fills `head` from `input_rows`. With `advance`, it moves `memory` on."""
        if self.networks:
            return self._bind_networks(x, head)
        chunks = chunks_of(x, memory)

        def job(thread: int, task: int) -> None:
            part = memory.part(chunks[task]) if memory else None
            with torch.no_grad():
                output = self._forwards[thread](x[chunks[task]], part, self._critic)
            head[: len(output.head), chunks[task]].copy_(output.head)
            if advance and part and output.state is not None:
                part.starts[: len(output.state)].copy_(output.state)

        return lambda: self.threads.run(job, len(chunks))

    def _bind_networks(self, x: Tensor, head: Tensor) -> Pass:
        def steps(thread: int, span: slice) -> list[Step]:
            forwards: list[Step] = []
            for network in self.networks:
                outputs = head[network.tower.outputs, span].T
                forwards += network.forward_steps(thread, network.inputs(x[span]), outputs)
            return forwards

        return widest(self.networks).bind_chunks(len(x), steps)
