"""What changes in the env over a run: its parameters, and what lasts between its episodes."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from sf_brax.envs.batch import EnvBatch
from sf_brax.envs.parameters import Values, in_order
from sf_brax.envs.schedule import EnvSchedule
from sf_brax.nn.ranks import Ranks
from sf_brax.runs.formats import OWN_KEY
from sf_brax.workers.component import Host


def schedule_of(host: Host) -> EnvSchedule:
    job = host.job
    return dataclasses.replace(EnvSchedule.of(job.config, job.env.shape), shaping=job.shaping)


def restore_lasting(host: Host, envs: EnvBatch, number: int) -> bool:
    """By name, for the worker with this number among all ranks'. Saved agents are used in turn."""
    saved = (host.resumed or {}).get(OWN_KEY, {}).get("lasting", {})
    kinds = {kept.field: kept.is_float for kept in envs.shape.lasting}
    found = [x for x in kinds if x in saved and saved[x].is_floating_point() == kinds[x]]
    for name in found:
        turns = (number * envs.agents + torch.arange(envs.agents)) % len(saved[name])
        words = saved[name][turns].view(torch.int32)
        envs.state[envs.shape.state_fields.index(name)] = words.to(envs.device)
    return bool(found)


class Curriculum:
    """The learner's process has one. All ranks have the same."""

    def __init__(self, host: Host, ranks: Ranks) -> None:
        job, self._ranks, self._device = host.job, ranks, host.device()
        self._shape, self._rank, self._schedule = job.env.shape, job.rank, schedule_of(host)
        self._agents = job.config.env.env_agents
        saved = (host.resumed or {}).get(OWN_KEY, {})
        self._lasting: dict[str, Tensor] = saved.get("lasting", {})  # by field, of all agents

    def reshape(self, shaping: Mapping[str, float]) -> None:
        self._schedule = dataclasses.replace(self._schedule, shaping=shaping)

    def values(self, frames: int) -> Values:
        return self._schedule.at(frames)

    def publish(self, parameters: Tensor, frames: int) -> None:
        parameters.copy_(torch.tensor(in_order(self._shape, self.values(frames))))

    def gather(self, samplers: Sequence[Mapping[str, Any] | None]) -> None:
        """Once for each batch, on every rank. A worker that has not delivered yet is left out."""
        if not self._shape.lasting:
            return
        size = self._ranks.count, len(samplers), 1 + len(self._shape.lasting), self._agents
        words = torch.zeros(size, dtype=torch.int32, device=self._device)
        for mine, sampler in zip(words[self._rank], samplers, strict=True):
            is_current = sampler and tuple(sampler["fields"]) == self._shape.state_fields
            if sampler and is_current and sampler["state"].shape[1] == self._agents:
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
        scalars: dict[str, float] = {}
        for name, numbers in self.values(frames).items():
            labels = [f"{name}[{k}]" for k in range(len(numbers))] if numbers[1:] else [name]
            scalars |= {f"env_parameters/{k}": x for k, x in zip(labels, numbers, strict=True)}
        for kept in (kept for kept in self._shape.lasting if kept.field in self._lasting):
            values = self._lasting[kept.field].double()
            for suffix, value in (
                ("", values.mean()),
                ("_min", values.min()),
                ("_max", values.max()),
            ):
                scalars[f"curriculum/{kept.label}{suffix}"] = float(value)
        return scalars

    def state(self, frames: int) -> dict[str, Any]:
        parameters = {name: list(numbers) for name, numbers in self.values(frames).items()}
        return {"parameters": parameters, "lasting": dict(self._lasting)}
