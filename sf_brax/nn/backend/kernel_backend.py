"""The kernel backend serves a GPU: torch multiplies, and our own kernels do what lies between.

A small kernel costs a GPU a few microseconds whatever it does, so this backend makes few launches.
It also runs on a CPU, which is how it is tested.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from sf_brax.hardware.threads import Threads
from sf_brax.kernel.launch import Kernel
from sf_brax.kernel.native import Step, chain
from sf_brax.kernel.program import Buffer, Program
from sf_brax.nn import kernels
from sf_brax.nn.backend.activations import WIDE, checked_activations
from sf_brax.nn.backend.interface import AdamKernel, Mix, SumSteps
from sf_brax.nn.backend.kernel_adam import KernelAdam
from sf_brax.nn.backend.optimiser_kernels import Mixing
from sf_brax.nn.backend.paths import fastest, noise
from sf_brax.nn.backend.torch_backend import TorchBackend
from sf_brax.nn.backend.torch_workspace import DirectWorkspace, TorchWorkspace
from sf_brax.nn.network import Network, widest
from sf_brax.nn.tower import Tower

_PASS_FLOATS = 1 << 25  # of activations, in a forward pass over more than a minibatch
_MAX_WORDS = 1 << 30  # that a kernel's 32-bit indices reach, with a bit to spare
TakeRows = Callable[[Tensor, Tensor, Tensor], Step]


@dataclass(frozen=True)
class RowGather:
    """The kernel takes `((words in a row, shift), x's first word, order's, places, out)`.

    A lane copies one word, so neighbours read and write side by side. Its place is its row in
    `out`, shifted left, and its column.
    """

    any_lanes: ClassVar[bool] = True

    def program(self) -> Program:
        program = Program()
        width, shift = program.read(Buffer("sizes", 2, "int32", uniform=True))
        x, order = kernels.array(program, "x", "i"), kernels.array(program, "order", "i")
        (place,) = program.read(Buffer("places", 1, "int32"))
        row = place.call("shr", shift)
        column = place - row.call("shl", shift)
        source = order(row * 2)  # the low half of a 64-bit index
        program.write(Buffer("out", 1, "int32"), [x(source * width + column)])
        return program


class KernelBackend(TorchBackend):
    fuses = True

    def __init__(self, device: torch.device, threads: Threads) -> None:
        super().__init__(device, threads)
        self._kernels: dict[kernels.Described, Kernel] = {}
        self._workspace_kind = functools.cache(self._fastest_workspace_kind)
        self._places = functools.cache(self._new_places)

    def load(self, kernel: kernels.Described) -> Kernel:
        if kernel not in self._kernels:
            self._kernels[kernel] = super().load(kernel)
        return self._kernels[kernel]

    def _fastest_workspace_kind(self, dtype: torch.dtype) -> type[TorchWorkspace]:
        """Before Ampere, a card has no product of bfloat16 with a result in float32."""

        def trial(kind: type[TorchWorkspace]) -> list[Tensor]:
            a, b = (noise(self.device, 32, columns).to(dtype) for columns in (48, 16))
            results = torch.zeros(4, 48, 64, device=self.device)
            for k, width in enumerate((7, 1)):  # by rows as a gradient, and by columns as a head
                kind.matmul(a.T, b[:, :width], results[k, :, :width])()
                kind.matmul(a.T, b[:, :width], results[2 + k, :width, :48].T)()
            return list(results)

        return fastest("products", lambda: DirectWorkspace, TorchWorkspace, trial, 0.02)

    def prefers_bf16(self) -> bool:
        return self._workspace_kind(torch.bfloat16) is DirectWorkspace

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
        kind = self._workspace_kind(dtype)
        activations = checked_activations(self, tower.activation, dtype, WIDE)
        spaces = [kind(weights, copies, activations) for _ in range(self.threads.count)]
        return Network(tower, dtype, spaces, rows, tile=16)  # tensor cores want whole tiles

    def _chunk(self, networks: Sequence[Network]) -> int:
        width = sum(layer.outputs for network in networks for layer in network.tower.layers)
        return max(widest(networks).chunk, _PASS_FLOATS // width // 256 * 256)

    def summed(self, networks: Sequence[Network], rows: int, steps: SumSteps, sums: Tensor) -> Step:
        if isinstance(networks[0].workspaces[0], DirectWorkspace):
            return chain(steps(0, slice(0, rows), sums[0]))
        return super().summed(networks, rows, steps, sums)

    def _new_places(self, rows: int, width: int) -> tuple[Tensor, Tensor]:
        shift = (width - 1).bit_length()
        places = torch.arange(rows)[:, None] * 2**shift + torch.arange(width)
        sizes = torch.tensor([width, shift])
        return sizes.int().to(self.device), places.view(1, -1).int().to(self.device)

    def _gather_rows(self, x: Tensor, order: Tensor, out: Tensor) -> Step:
        words, indices, copies = (y.view(torch.int32) for y in (x, order, out))
        sizes, places = self._places(len(copies), copies.shape[1])
        arrays = words.view(-1)[:1], indices[:1]
        return self.load(RowGather()).bind(sizes, *arrays, places, copies.view(1, -1))

    @functools.cached_property
    def _take_rows(self) -> TakeRows:
        def trial(take: TakeRows) -> list[Tensor]:
            x, out = noise(self.device, 50, 48), noise(self.device, 17, 48)
            take(x, torch.arange(49, 0, -3, device=self.device), out)()
            return [out]

        return fastest("gather", lambda: self._gather_rows, super().take_rows, trial)

    def take_rows(self, x: Tensor, order: Tensor, out: Tensor) -> Step:
        if x.nbytes > 4 * _MAX_WORDS:
            return super().take_rows(x, order, out)
        return self._take_rows(x, order, out)

    def mix(self, x: Tensor, mix: Mix, out: Tensor, adds: bool = False) -> Step:
        return self.load(Mixing(len(mix.places), adds)).bind(x[:1], *mix, out[None])

    def adam(self, *tensors: Tensor) -> AdamKernel:
        return KernelAdam(self, *tensors)
