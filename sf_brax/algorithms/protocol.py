"""This protocol is all that the batcher, the learner and a checkpoint know of an algorithm."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from sf_brax.algorithms.batch import Batch
from sf_brax.config.settings import Config
from sf_brax.envs.shape import EnvShape
from sf_brax.hardware.threads import Threads
from sf_brax.nn.model import Model
from sf_brax.nn.ranks import Ranks
from sf_brax.runs.checkpoint_bytes import Checkpoint
from sf_brax.runs.replay import Replay


@dataclass(frozen=True)
class Setup:
    """An algorithm is made from a setup."""

    config: Config
    shape: EnvShape
    device: torch.device
    threads: Threads = field(default_factory=Threads)
    ranks: Ranks = field(default_factory=Ranks)
    # What a resumed checkpoint has under the spec's key, or else the `settings`, `sizes` and
    # `model` of the run that its flag names.
    stored: Mapping[str, Any] | None = None
    replay: Replay | None = None  # an off-policy learner's, which outlives its process


class Health(NamedTuple):
    lag: tuple[float, float, float]  # of the last batch, in SGD steps: least, mean, most
    non_finite_steps: int  # so far
    failed_updates: int  # in a row: those that took no step because of their gradients


class DiagnosticsBatch(NamedTuple):
    """Plots show these few thousand of the last batch's steps. Rewards are in the env's units."""

    values: Tensor
    returns: Tensor
    actions: Tensor  # [action, step]


class Algorithm(Protocol):
    batch: Batch
    model: Model  # the policy, which an evaluation plays
    dtype: torch.dtype  # of its matmuls, for the log
    gradients_by: str  # likewise

    def __init__(self, setup: Setup) -> None: ...

    @classmethod
    def try_own_code(cls, config: Config, shape: EnvShape) -> None:
        """Raise a `UsageError` now for a user's encoder or loss that would fail in training."""

    def prepare(self, env_steps: int) -> None:
        """Do what comes before an update and cannot be in a CUDA graph, such as drawing noise."""

    def update(self) -> None:
        """Learn from `batch`. On a GPU this is captured once, so it reads no value back."""

    def state_tensors(self) -> list[Tensor]:
        """Return everything that one update passes to the next."""

    def publish(self, params: Tensor, transform: Tensor, version: Tensor) -> None:
        """Fill these with the actor's weights, its `Model.input_transform`, and their age."""

    def retune(self, config: Config) -> None:
        """Go on with a population's other settings of the returns, the loss and the optimiser."""

    def state(self) -> Checkpoint:
        """Return the algorithm's part of a checkpoint. The tensors may be live."""

    def restore(self, saved: Mapping[str, Any], rate_was_typed: bool) -> None: ...

    def adopt(self, donor: Mapping[str, Any]) -> None:
        """Go on from another policy's checkpoint."""

    def health(self) -> Health: ...

    def scalars(self) -> dict[str, Tensor]:
        """Return the last update's summaries, for the `train/` tags."""

    def diagnostics(self) -> DiagnosticsBatch | None: ...
