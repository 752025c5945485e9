"""`Backend` is all that the learner's maths knows of where it runs."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sf_brax.config.learning import OptimiserSettings
from sf_brax.hardware.threads import Threads, spans
from sf_brax.kernel.launch import Kernel, load
from sf_brax.kernel.native import NativeCall, Step, chain
from sf_brax.kernel.target import CUDA, host_cpu
from sf_brax.nn import kernels
from sf_brax.nn.layout import Layout
from sf_brax.nn.network import Network
from sf_brax.nn.tower import Tower

ChunkSteps = Callable[[int, slice], list[Step]]  # for a thread and its chunk of samples
SumSteps = Callable[[int, slice, Tensor], list[Step]]  # and where its gradient goes
Move = tuple[int, Tensor, Tensor | None]  # a first column, where it goes, and its transform
Factors = tuple[Tensor, Tensor, Tensor]  # two batches of matrices, and where their products go
_CPU_SPAN = 2048  # samples; fewer would leave Python most of the time
_LEAST_SEQUENCES = 128  # likewise, since each step of a sequence is a call of its own


class Mix(NamedTuple):
    """Each result of a mix is a weighted sum of a vector's numbers. Both are `[term, result]`."""

    places: Tensor  # int32
    weights: Tensor

    @classmethod
    def identity(cls, size: int, device: torch.device) -> "Mix":
        places = torch.arange(size, dtype=torch.int32, device=device)
        return cls(places[None], torch.ones(1, size, device=device))


@dataclass(eq=False)
class AdamKernel(ABC):
    """A backend takes Adam's clipped step on these tensors, in place."""

    params: Tensor
    gradient: Tensor
    first_moment: Tensor
    second_moment: Tensor
    steps: Tensor
    outcome: Tensor  # a bound step leaves the results of `step` here

    @abstractmethod
    def tune(self, settings: OptimiserSettings) -> None: ...

    @abstractmethod
    def step(self, rate: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
        """Steps if `allowed` and the gradient is finite. Returns its norm, and whether it did.

        Either flag may be a bool, or a float that is 0 or 1.
        """

    @abstractmethod
    def bind_clip(self, x: Tensor) -> Step:
        """The step scales `x` as the last step clipped its gradient, or zeroes it after a skip."""

    def rows(self) -> list[Tensor]:
        """Returns the tensors that have a number for each parameter, as a kernel takes them."""
        vectors = self.gradient, self.first_moment, self.second_moment, self.params
        return [x[None] for x in vectors]

    def bind(self, rate: Tensor, allowed: Tensor) -> Step:
        return lambda: self.outcome.copy_(torch.stack(self.step(rate, allowed)))


class Backend(ABC):
    """A backend binds operations to fixed tensors, as steps that read them anew at each call.

    Steps can be joined by `chain`, or captured in a CUDA graph.
    """

    rounds_inputs = False  # its networks in bfloat16 can read inputs in float32
    fuses = False  # a launch costs it more than arithmetic, so algorithms bring their own kernels
    unrolls = False  # its networks can have recurrent cores

    def __init__(self, device: torch.device, threads: Threads) -> None:
        self.device, self.threads, self.on_gpu = device, threads, device.type == "cuda"

    def prefers_bf16(self) -> bool:
        """Returns whether bfloat16 is known to pay here, without a timing."""
        return False

    def has_networks(self, towers: Sequence[Tower]) -> bool:
        """Returns whether `network` takes these towers. Otherwise torch must run them."""
        return all(tower.has_steps and (self.unrolls or not tower.core) for tower in towers)

    @abstractmethod
    def network(
        self,
        tower: Tower,
        params: Tensor,
        dtype: torch.dtype,
        rows: int,
        even: bool = False,
        steps: int = 1,
    ) -> Network:
        """Returns a network for up to `rows` samples, in sequences of `steps`.

        `even` asks for chunks of about one size.
        """

    def refresh(self, networks: Sequence[Network]) -> Step:
        """The step refreshes all the networks, whose passes must have been bound."""
        return chain([network.refresh for network in networks])

    @abstractmethod
    def chunked(self, networks: Sequence[Network], rows: int, steps: ChunkSteps) -> Step:
        """The step shares `rows` samples among the threads, in chunks that suit all networks."""

    @abstractmethod
    def summed(self, networks: Sequence[Network], rows: int, steps: SumSteps, sums: Tensor) -> Step:
        """The step is `chunked`, and leaves the sum of the chunks' gradients in `sums[0]`.

        `sums` has a row for each thread, and the other rows are zero before and after.
        """

    def eager_spans(self, rows: int, steps: int) -> list[slice]:
        """Returns runs of whole sequences of `steps`, for plain torch to take one at a time."""
        size = max(_CPU_SPAN // steps, _LEAST_SEQUENCES) * steps
        return spans(rows, rows if self.on_gpu else size)

    @abstractmethod
    def feed(self, layout: Layout, transform: Tensor, obs: Tensor, inputs: Tensor) -> Step:
        """The step normalises `obs` into a view of `input_rows`. Both are `[time, row, agent]`."""

    @abstractmethod
    def gather(self, layout: Layout, rows: Tensor, order: Tensor, moves: Sequence[Move]) -> Step:
        """The step copies columns of `rows[order]` to tensors `[column, sample]`, normalised."""

    @abstractmethod
    def take_rows(self, x: Tensor, order: Tensor, out: Tensor) -> Step:
        """The step sets `out` to `x[order]` on the calling thread, so it can be in a chunk."""

    @abstractmethod
    def take_columns(self, x: Tensor, order: Tensor, out: Tensor) -> Step:
        """The step sets `out` to `x[:, order]`."""

    @abstractmethod
    def copy(self, x: Tensor, out: Tensor) -> Step:
        """The step copies `x` to `out`. Both are dense, and of one size."""

    @abstractmethod
    def moments(self, obs: Tensor, mean: Tensor, var: Tensor) -> Step:
        """The step finds the mean and the unbiased variance of each row of `[time, row, agent]`."""

    @abstractmethod
    def shortfall(self, x: Tensor, wanted: float, out: Tensor) -> Step:
        """The step sets the one number in `out` to `wanted - x.mean()`."""

    @abstractmethod
    def mix(self, x: Tensor, mix: Mix, out: Tensor, adds: bool = False) -> Step:
        """The step sets `out` to a mix of the vector `x`, or adds that to it."""

    @abstractmethod
    def multiply(self, groups: Sequence[Sequence[Factors]]) -> Step:
        """The step makes each group's products in order, in float32. Groups may run at once."""

    @abstractmethod
    def adam(self, *tensors: Tensor) -> AdamKernel:
        """Returns an `AdamKernel` whose fields are these tensors."""

    @abstractmethod
    def lerp(self, x: Tensor, end: Tensor, weight: float, taken: Tensor) -> Step:
        """The step moves `x` by `weight` of the way to `end`, if the one number in `taken` is 1."""

    def load(self, kernel: kernels.Described) -> Kernel:
        """Loads an element-wise kernel, or raises `ImportError` or `CudaError`."""
        return load(kernels.compiled(kernel, CUDA if self.on_gpu else host_cpu()), self.device)

    def on_lanes(self, launch: Step, span: slice) -> Step:
        """The step launches a bound kernel for one chunk. On a GPU that has all of its lanes."""
        if self.on_gpu:
            return launch
        assert isinstance(launch, NativeCall)
        return dataclasses.replace(launch, arguments=(launch.arguments[0], span.start, span.stop))
