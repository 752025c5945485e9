"""The native backend's steps are all generated code, so a chain of them is one call."""

import ctypes
import os
from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch import Tensor

from sf_brax.errors import UsageError
from sf_brax.hardware.threads import Threads, spans
from sf_brax.kernel.native import NativeCall, Step, chain
from sf_brax.kernel.target import Target
from sf_brax.nn.backend.interface import (
    AdamKernel,
    Backend,
    ChunkSteps,
    Factors,
    Mix,
    Move,
    SumSteps,
)
from sf_brax.nn.backend.optimiser_kernels import Mixing
from sf_brax.nn.kernels import ELEMENTS
from sf_brax.nn.layers.activation import Activation
from sf_brax.nn.layers.layer import padded
from sf_brax.nn.layout import Layout
from sf_brax.nn.native import amx, blas, elementwise
from sf_brax.nn.native.adam import NativeAdam
from sf_brax.nn.native.calls import call, library_call, strides
from sf_brax.nn.native.dispatch import share, together
from sf_brax.nn.native.feeding import Feeding
from sf_brax.nn.native.gathering import PIECE, Gathering, TakeColumns, TakeRows
from sf_brax.nn.native.moments import RowMoments, Shortfall
from sf_brax.nn.native.products import Bands, Products
from sf_brax.nn.native.workspace import NativeWorkspace
from sf_brax.nn.network import Network, widest
from sf_brax.nn.tower import Tower
from sf_brax.nn.workspace import WeightCopies

_FED_AGENTS, _GATHERED_SAMPLES = 128, 64  # in a thread's span
_LEAST_SEQUENCES = 6  # in a chunk: the rows of a product's tile
_JOB_PRODUCTS = 1 << 31  # of weights and samples, for each thread: a fraction of a second
PRODUCTS_VARIABLE = "SF_BRAX_PRODUCTS"


def fastest_products(
    dtype: torch.dtype, target: Target, activation: Activation | None = None
) -> Products:
    wanted = os.environ.get(PRODUCTS_VARIABLE) or ("blas" if target.is_arm else "own")
    if wanted not in ("blas", "own"):
        raise UsageError(f"{PRODUCTS_VARIABLE} must be blas or own, not {wanted!r}.")
    if dtype == torch.float32 and wanted == "blas" and (sgemm := blas.checked_sgemm()):
        return blas.BlasProducts(sgemm, target, activation)
    if dtype == torch.bfloat16 and amx.usable(target):
        return amx.AmxProducts(target, activation)
    return Products(dtype, target, activation)


class NativeBackend(Backend):
    rounds_inputs = unrolls = True

    def __init__(self, threads: Threads, target: Target) -> None:
        super().__init__(torch.device("cpu"), threads)
        self._target = target

    def network(
        self,
        tower: Tower,
        params: Tensor,
        dtype: torch.dtype,
        rows: int,
        even: bool = False,
        steps: int = 1,
    ) -> Network:
        if even:  # of only a few chunks, a short last one would leave a thread idle
            rows = min(padded(-(-rows // -(-rows // 128))), Products.chunk, rows)
        count, copies = self.threads.count, WeightCopies[Bands]()
        products = [fastest_products(dtype, self._target, tower.activation) for _ in range(count)]
        chunk = min(rows, max(products[0].chunk // steps, _LEAST_SEQUENCES) * steps)
        spaces = [NativeWorkspace(params, copies, x, chunk) for x in products]
        return Network(tower, dtype, spaces, chunk, tile=4 // dtype.itemsize)

    def refresh(self, networks: Sequence[Network]) -> Step:
        calls = cast(list[NativeCall], [step for x in networks for step in x.refresh_steps])
        return together(self.threads, calls) if calls else super().refresh(networks)

    def chunked(self, networks: Sequence[Network], rows: int, steps: ChunkSteps) -> Step:
        """A long pass is cut into several jobs, between which the pool's owner hears of it."""
        threads, leader = self.threads, widest(networks)
        weights = leader.tower.end - leader.tower.path[0].offset
        per_job = max(_JOB_PRODUCTS // (weights * leader.chunk), 1) * leader.chunk
        calls = cast(Callable[[int, slice], list[NativeCall]], steps)
        jobs: list[Step] = []
        for span in spans(rows, per_job * threads.count):
            jobs += [share(threads, range(rows)[span], leader.chunk, calls), threads.task_done]
        return chain(jobs[:-1])

    def summed(self, networks: Sequence[Network], rows: int, steps: SumSteps, sums: Tensor) -> Step:
        first, others = sums[:1], sums[1 : -(-rows // widest(networks).chunk)]
        jobs: list[Step] = [
            library_call(ctypes.memset, first, 0, first.nbytes),
            self.chunked(networks, rows, lambda thread, span: steps(thread, span, sums[thread])),
        ]
        if len(others):
            jobs.append(elementwise.bind(self, elementwise.Collect(len(others)), first, others))
        return chain(jobs)

    def feed(self, layout: Layout, transform: Tensor, obs: Tensor, inputs: Tensor) -> Step:
        routine = Feeding(ELEMENTS[inputs.dtype], layout.model.normalize_input)
        (obs_time, obs_row, _), (inputs_time, _, inputs_agent) = strides(obs), strides(inputs)
        steps = obs_time, obs_row, inputs_time, inputs_agent, strides(transform)[0]

        def calls(thread: int, agents: slice) -> list[NativeCall]:
            parts = [
                (obs[:, rows, agents], inputs[:, columns, agents], transform[:, rows])
                for rows, columns in layout.feeds
            ]
            return [call(routine, self._target, *part, *steps, *part[0].shape) for part in parts]

        return share(self.threads, range(obs.shape[2]), _FED_AGENTS, calls)

    def gather(self, layout: Layout, rows: Tensor, order: Tensor, moves: Sequence[Move]) -> Step:
        def move(span: slice, first: int, out: Tensor, transform: Tensor | None) -> NativeCall:
            routine = Gathering(transform is not None, layout.model.normalize_input)
            out, terms = out[:, span], out if transform is None else transform  # `out` is not read
            sizes = strides(rows)[0], strides(out)[0], strides(terms)[0], *out.shape
            return call(routine, self._target, rows[:, first:], order[span], out, terms, *sizes)

        def calls(thread: int, span: slice) -> list[NativeCall]:
            return [move(span, *each) for each in moves]

        return share(self.threads, range(len(order)), _GATHERED_SAMPLES, calls)

    def take_rows(self, x: Tensor, order: Tensor, out: Tensor) -> Step:
        sizes = strides(x)[0], strides(out)[0], len(order), x.shape[1] * x.element_size()
        if sizes[-1] % PIECE or out.shape != (len(order), x.shape[1]):
            raise ValueError(f"rows of {x.shape} cannot be copied to {out.shape}")
        return call(TakeRows(), self._target, x, out, order, *sizes)

    def take_columns(self, x: Tensor, order: Tensor, out: Tensor) -> Step:
        def calls(thread: int, row: slice) -> list[NativeCall]:
            return [call(TakeColumns(), self._target, x[row], out[row], order, len(order))]

        return share(self.threads, range(len(x)), 1, calls)

    def copy(self, x: Tensor, out: Tensor) -> Step:
        return library_call(ctypes.memmove, out, x, out.nbytes)

    def moments(self, obs: Tensor, mean: Tensor, var: Tensor) -> Step:
        sizes = strides(obs)[0], obs.shape[0], obs.shape[2]

        def calls(thread: int, row: slice) -> list[NativeCall]:
            return [call(RowMoments(), self._target, obs[:, row], mean[row], var[row], *sizes)]

        return share(self.threads, range(obs.shape[1]), 1, calls)

    def shortfall(self, x: Tensor, wanted: float, out: Tensor) -> Step:
        return call(Shortfall(), self._target, x, torch.full((1,), wanted), out, len(x))

    def mix(self, x: Tensor, mix: Mix, out: Tensor, adds: bool = False) -> Step:
        return elementwise.bind(self, Mixing(len(mix.places), adds), x[:1], *mix, out[None])

    def multiply(self, groups: Sequence[Sequence[Factors]]) -> Step:
        def in_order(group: Sequence[Factors]) -> NativeCall:
            products = fastest_products(torch.float32, self._target)
            matrices = (each for batches in group for each in zip(*batches, strict=True))
            return chain([call for each in matrices for call in products.multiply(*each)])

        return together(self.threads, list(map(in_order, groups))) if groups else chain([])

    def adam(self, *tensors: Tensor) -> AdamKernel:
        return NativeAdam(self, *tensors)

    def lerp(self, x: Tensor, end: Tensor, weight: float, taken: Tensor) -> Step:
        tensors = torch.full((1,), weight), taken, end[None], x[None]
        return elementwise.bind(self, elementwise.Lerp(), *tensors)
