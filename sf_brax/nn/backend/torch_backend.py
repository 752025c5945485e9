"""The torch backend serves a CPU without LLVM. It also has a GPU's plain paths."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from sf_brax.config.learning import OptimiserSettings
from sf_brax.hardware.threads import Threads, spans
from sf_brax.kernel.native import Step, chain
from sf_brax.nn.backend.activations import checked_activations
from sf_brax.nn.backend.interface import (
    AdamKernel,
    Backend,
    ChunkSteps,
    Factors,
    Mix,
    Move,
    SumSteps,
)
from sf_brax.nn.backend.torch_workspace import TorchWorkspace
from sf_brax.nn.layout import Layout
from sf_brax.nn.network import Network, widest
from sf_brax.nn.normaliser import normalise_obs
from sf_brax.nn.tower import Tower
from sf_brax.nn.workspace import WeightCopies

_CHUNK_FLOATS = 128 * 1024  # of activations; with their gradients, about a core's L2 cache
_MIN_CHUNK, _MAX_CHUNK = 256, 1024


class TorchAdam(AdamKernel):
    def tune(self, settings: OptimiserSettings) -> None:
        self._settings = settings

    def step(self, rate: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
        norm = torch.linalg.vector_norm(self.gradient)
        settings, taken = self._settings, torch.logical_and(allowed, norm < torch.inf)
        self.steps += taken
        bound = settings.max_grad_norm or torch.inf
        self._scale = torch.where(taken, bound / (norm + 1e-6), 0).clamp_(max=1)
        gradient = self._clipped(self.gradient)
        self.first_moment.lerp_(gradient, taken * (1 - settings.adam_beta1))
        self.second_moment.lerp_(gradient.square_(), taken * (1 - settings.adam_beta2))
        steps = self.steps.double().clamp(min=1)
        root = (1 - settings.adam_beta2**steps).rsqrt()
        size = taken * rate / (1 - settings.adam_beta1**steps)
        spread = self.second_moment.sqrt().mul_(root).add_(settings.adam_eps)
        self.params.addcdiv_(self.first_moment * size, spread, value=-1)
        return norm, taken

    def _clipped(self, x: Tensor) -> Tensor:
        return torch.where(self._scale > 0, x * self._scale, 0)

    def bind_clip(self, x: Tensor) -> Step:
        return lambda: x.copy_(self._clipped(x))


class TorchBackend(Backend):
    def __init__(self, device: torch.device, threads: Threads) -> None:
        super().__init__(device, threads)
        self._latest: dict[Network, Tensor] = {}  # each thread's last gradient in bfloat16
        self._copies: dict[tuple[Tensor, torch.dtype], tuple[Tensor, WeightCopies[Tensor]]] = {}

    def _weights(self, params: Tensor, dtype: torch.dtype) -> tuple[Tensor, WeightCopies[Tensor]]:
        """All towers of a model share one copy of its parameters."""
        if (params, dtype) not in self._copies:
            weights, copies = self._copies[params, dtype] = params.to(dtype), WeightCopies[Tensor]()
            if dtype != params.dtype:
                copies.steps.append(self.copy(params, weights))
        return self._copies[params, dtype]

    def _chunk(self, networks: Sequence[Network]) -> int:
        return widest(networks).chunk

    def network(
        self,
        tower: Tower,
        params: Tensor,
        dtype: torch.dtype,
        rows: int,
        even: bool = False,
        steps: int = 1,
    ) -> Network:
        weights, copies = self._weights(params, dtype)
        activations = checked_activations(self, tower.activation, dtype)
        spaces = [TorchWorkspace(weights, copies, activations) for _ in range(self.threads.count)]
        width = sum(layer.outputs for layer in tower.layers)
        cached = min(max(_CHUNK_FLOATS // width // 128 * 128, _MIN_CHUNK), _MAX_CHUNK)
        return Network(tower, dtype, spaces, min(rows, cached * 4 // dtype.itemsize), tile=1)

    def chunked(self, networks: Sequence[Network], rows: int, steps: ChunkSteps) -> Step:
        chunks = spans(rows, self._chunk(networks))
        bound = functools.cache(lambda thread, task: chain(steps(thread, chunks[task])))
        return lambda: self.threads.run(lambda thread, task: bound(thread, task)(), len(chunks))

    def summed(self, networks: Sequence[Network], rows: int, steps: SumSteps, sums: Tensor) -> Step:
        leader = widest(networks)
        if leader.dtype != sums.dtype and leader not in self._latest:
            self._latest[leader] = torch.zeros_like(sums, dtype=leader.dtype)
        totals = sums[: -(-rows // self._chunk(networks))].unbind()

        def adding(thread: int, span: slice) -> list[Step]:
            if leader.dtype == sums.dtype:
                return steps(thread, span, totals[thread])
            latest = self._latest[leader][thread]  # bfloat16 is too coarse to add in
            return [*steps(thread, span, latest), functools.partial(totals[thread].add_, latest)]

        def collect() -> None:
            for total in totals[1:]:
                totals[0].add_(total)
                total.zero_()

        return chain([totals[0].zero_, self.chunked(networks, rows, adding), collect])

    def feed(self, layout: Layout, transform: Tensor, obs: Tensor, inputs: Tensor) -> Step:
        def feed() -> None:
            seen = normalise_obs(layout, transform, obs)
            for rows, columns in layout.feeds:
                inputs[:, columns].copy_(seen[:, rows])

        return feed

    def gather(self, layout: Layout, rows: Tensor, order: Tensor, moves: Sequence[Move]) -> Step:
        def gather() -> None:
            columns = rows.index_select(0, order).T
            for first, out, transform in moves:
                out.copy_(columns[first : first + len(out)])
                if transform is not None:
                    normalise_obs(layout, transform, out, out=out)

        return gather

    def take_rows(self, x: Tensor, order: Tensor, out: Tensor) -> Step:
        return lambda: torch.index_select(x, 0, order, out=out)

    def take_columns(self, x: Tensor, order: Tensor, out: Tensor) -> Step:
        return lambda: torch.index_select(x, 1, order, out=out)

    def copy(self, x: Tensor, out: Tensor) -> Step:
        return lambda: out.copy_(x)

    def moments(self, obs: Tensor, mean: Tensor, var: Tensor) -> Step:
        def measure() -> None:
            torch.mean(obs, (0, 2), out=mean)
            squares = (obs - mean[:, None]).square_().sum((0, 2))
            torch.div(squares, obs.shape[0] * obs.shape[2] - 1, out=var)

        return measure

    def shortfall(self, x: Tensor, wanted: float, out: Tensor) -> Step:
        return lambda: out.copy_(wanted - x.mean())

    def mix(self, x: Tensor, mix: Mix, out: Tensor, adds: bool = False) -> Step:
        places = mix.places.flatten()

        def mixed() -> Tensor:
            return (x.index_select(0, places).view_as(mix.weights) * mix.weights).sum(0)

        return (lambda: out.add_(mixed())) if adds else lambda: out.copy_(mixed())

    def multiply(self, groups: Sequence[Sequence[Factors]]) -> Step:
        return lambda: [torch.bmm(a, b, out=out) for group in groups for a, b, out in group]

    def adam(self, *tensors: Tensor) -> AdamKernel:
        return TorchAdam(*tensors)

    def lerp(self, x: Tensor, end: Tensor, weight: float, taken: Tensor) -> Step:
        return lambda: x.lerp_(end, taken * weight)
