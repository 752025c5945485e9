"""The curriculum is what changes over a run: the env's parameters, and its lasting state."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from sf_brax.config.told import FAILED_AT, FAILURES, TURN
from sf_brax.envs.parameters import Values, in_order
from sf_brax.nn.ranks import Ranks
from sf_brax.trainer.context import Context
from sf_brax.trainer.failures import FailureTable
from sf_brax.trainer.streams import uploaded


class Curriculum:
    """Each learner has one, and those of all ranks agree."""

    def __init__(self, context: Context, ranks: Ranks) -> None:
        self._ranks, self._rank, self._device = ranks, context.rank, context.device()
        self._shape, self._schedule = context.env.shape, context.schedule()
        self._agents = context.config.env.env_agents
        self._lasting = dict(context.saved.get("lasting", {}))  # by field, of all agents
        self._unpooled: Sequence[Mapping[str, Any] | None] = ()
        self._frames, self._batch = context.first_frame, context.config.batch.samples * ranks.count
        rows = zip(self._shape.lasting, self._shape.rows_of_lasting(), strict=True)
        self._failed_at = [row for kept, row in rows if kept.label == FAILED_AT]
        self._failures = FailureTable(context.saved.get(FAILURES, {}), self._device)

    def reshape(self, shaping: Mapping[str, float]) -> None:
        self._schedule = dataclasses.replace(self._schedule, shaping=shaping)

    def values(self, frames: int) -> Values:
        return self._schedule.at(frames)

    def publish(self, parameters: Tensor, frames: int) -> None:
        if len(parameters):
            numbers = torch.tensor(in_order(self._shape, self.values(frames)))
            parameters.copy_(uploaded(numbers, parameters.device))
        if self._failed_at and len(places := parameters[self._shape.span_of(FAILURES)]):
            places.copy_(self._failures.places(len(places), frames))

    def _is_current(self, sampler: Mapping[str, Any]) -> bool:
        has_fields = tuple(sampler["fields"]) == self._shape.state_fields
        return has_fields and sampler["state"].shape[1] == self._agents

    def gather(self, samplers: Sequence[Mapping[str, Any] | None]) -> None:
        """Take a batch's state. Ranks must pool it together, and one alone waits for a reader."""
        self._unpooled = samplers
        self._frames += self._batch
        if self._failed_at:
            rows = [x["state"][self._failed_at[0]] for x in samplers if x and self._is_current(x)]
            words = [row.to(self._device).view(torch.float32) for row in rows]
            places = torch.cat([torch.zeros(0, device=self._device), *words])
            self._failures.add(places, self._ranks, self._frames)
        if self._ranks.count > 1:
            self._pool()

    def _pool(self) -> None:
        """A sampler yet to deliver is left out. The host waits for the device here."""
        samplers, self._unpooled = self._unpooled, ()
        if not (self._shape.lasting and samplers):
            return
        size = self._ranks.count, len(samplers), 1 + len(self._shape.lasting), self._agents
        words = torch.zeros(size, dtype=torch.int32, device=self._device)
        for mine, sampler in zip(words[self._rank], samplers, strict=True):
            if sampler and self._is_current(sampler):
                mine[0], mine[1:] = 1, sampler["state"][self._shape.rows_of_lasting()]
        self._ranks.add_up(words)
        delivered, *rows = words.movedim(2, 0).flatten(1).cpu()
        if not delivered.any():
            return
        for kept, row in zip(self._shape.lasting, rows, strict=True):
            self._lasting[kept.field] = row[delivered > 0].view(
                torch.float32 if kept.is_float else torch.int32
            )

    def scalars(self, frames: int) -> dict[str, float]:
        self._pool()
        scalars: dict[str, float] = {}
        for name, numbers in self.values(frames).items():
            labels = [f"{name}[{k}]" for k in range(len(numbers))] if numbers[1:] else [name]
            scalars |= {f"env_parameters/{k}": x for k, x in zip(labels, numbers, strict=True)}
        levels = [kept for kept in self._shape.lasting if kept.label not in (FAILED_AT, TURN)]
        for kept in (kept for kept in levels if kept.field in self._lasting):
            values = self._lasting[kept.field].double()
            summary = {"": values.mean(), "_min": values.min(), "_max": values.max()}
            for suffix, value in summary.items():
                scalars[f"curriculum/{kept.label}{suffix}"] = float(value)
        return scalars

    def state(self, frames: int) -> dict[str, Any]:
        self._pool()
        parameters = {name: list(numbers) for name, numbers in self.values(frames).items()}
        failures = {FAILURES: self._failures.state()} if self._failed_at else {}
        return {"parameters": parameters, "lasting": dict(self._lasting), **failures}
