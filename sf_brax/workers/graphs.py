"""Runs a function on fixed buffers as one CUDA graph, once it has matched the plain call."""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

log = logging.getLogger(__name__)
_TOLERANCE = 0.02  # of the change that the plain call made


def _copy(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def _matches(got: Tensor, wanted: Tensor, before: Tensor) -> bool:
    if not got.is_floating_point():
        return True  # packed floats and counts: whatever they affect is compared
    error, change = ((x - wanted).nan_to_num().norm() for x in (got, before))
    return bool(error <= _TOLERANCE * change) and torch.equal(got.isnan(), wanted.isnan())


class Graphed:
    """`state` is every tensor that `function` both reads and changes, and its main results."""

    def __init__(
        self, name: str, function: Callable[[], None], state: Sequence[Tensor], capture: bool
    ) -> None:
        self._name, self._function, self._state = name, function, state
        self._run = function
        self.will_capture = capture

    def __call__(self) -> None:
        if self.will_capture:
            self.will_capture = False
            self._capture()
        else:
            self._run()

    def _capture(self) -> None:
        before = [tensor.clone() for tensor in self._state]
        self._function()
        wanted = [tensor.clone() for tensor in self._state]
        try:
            graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()  # type: ignore[no-untyped-call]
            with (
                torch.cuda.stream(
                    torch.cuda.current_stream()
                ),  # a failed capture does not restore it
                torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"),
            ):
                self._function()
            _copy(self._state, before)
            graph.replay()
            if not all(map(_matches, self._state, wanted, before)):
                raise RuntimeError("its results differ from those of the plain call")
            self._run = graph.replay
            log.info("The %s runs as one CUDA graph", self._name)
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            log.warning("The %s runs without a CUDA graph, more slowly: %s", self._name, cause)
        _copy(self._state, wanted)
