"""A network whose every step is generated code, so that a chunk is one native call."""

import os
from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor

from sf_brax.errors import UsageError
from sf_brax.hardware.threads import Threads, spans
from sf_brax.kernel.native import NativeCall, Step
from sf_brax.kernel.target import Target
from sf_brax.nn.layers.activation import Activation
from sf_brax.nn.layers.linear import Linear
from sf_brax.nn.native import amx, blas
from sf_brax.nn.native.bench import NativeBench, PackedWeights
from sf_brax.nn.native.crew import Crew
from sf_brax.nn.native.products import Products
from sf_brax.nn.native.shuffling import take_rows
from sf_brax.nn.network import Network, Pass
from sf_brax.nn.tower import Tower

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


class NativeNetwork(Network):
    gradient_dtype = torch.float32

    def __init__(
        self,
        tower: Tower,
        params: Tensor,
        dtype: torch.dtype,
        threads: Threads,
        rows: int,
        target: Target,
        crew: Crew,
    ) -> None:
        """`rows` is the most that one pass will take."""
        super().__init__(tower, dtype, params.device, threads, 4 // dtype.itemsize)
        products = [fastest_products(dtype, target, tower.activation) for _ in range(threads.count)]
        self.chunk, self.crew, self._target = min(rows, products[0].chunk), crew, target
        self.packed, self.products_by = PackedWeights(products[0]), products[0].name
        self.benches = [NativeBench(params, x, self.packed, self.chunk, target) for x in products]

    def _take_step(self, x: Tensor, order: Tensor, rows: Tensor) -> Step:
        return take_rows(x, order, rows, self._target)

    def refresh(self) -> None:
        self.packed.refresh()

    def bind_chunks(self, rows: int, steps: Callable[[int, slice], list[Step]]) -> Pass:
        linear = (layer for layer in self.tower.layers if isinstance(layer, Linear))
        weights = sum(layer.inputs * layer.outputs for layer in linear)
        per_job = max(_JOB_PRODUCTS // (weights * self.chunk), 1) * self.chunk
        calls = cast(Callable[[int, slice], list[NativeCall]], steps)
        jobs = [
            self.crew.share(range(rows)[span], self.chunk, calls)
            for span in spans(rows, per_job * self.crew.count)
        ]

        def run() -> None:
            for job in jobs:
                job()
                self.threads.on_task_done()

        return run
