"""A meter keeps what each agent did in its one episode."""

from dataclasses import dataclass
from typing import Any

import numpy.typing as npt
import torch
from torch import Tensor

from sf_brax.envs.batch import EnvBatch
from sf_brax.envs.shape import METRICS, Figure, Outcome, Part
from sf_brax.envs.velocity import joint_rows
from sf_brax.errors import UsageError
from sf_brax.policy.commands import base_velocity, velocity_rows
from sf_brax.policy.player import Watcher
from sf_brax.tasks import gauges

Array = npt.NDArray[Any]
SETTLING_SECONDS = 1.0
MAX_TRAJECTORY_BYTES = 2 << 30


@dataclass(frozen=True)
class Measured:
    """The results of an evaluation. Each array has one entry for each episode."""

    returns: Array
    lengths: Array
    fell: Array  # it terminated, or its physics blew up
    diverged: Array
    metrics: dict[str, Array]  # means per step
    figures: dict[Figure, Array]  # the task's own measures
    errors: dict[str, Array]  # of those that outlasted the settling; empty without a command
    parts: tuple[Part, ...]  # such as clips, which the episodes take in turn
    step_seconds: float  # 0 unless the env follows a velocity, or has parts
    trajectories: dict[str, Array]  # `[episode, step, ...]`, with zeros after its end


class Meter(Watcher):
    def __init__(self, envs: EnvBatch, keeps_steps: bool) -> None:
        self._envs, self._rows = envs, velocity_rows(envs.shape)
        self._floats = envs.state.view(torch.float32)
        self._joints = dict(zip(("qpos", "qvel"), joint_rows(envs.shape.state_fields), strict=True))
        self._playing = torch.ones(envs.agents, dtype=torch.bool, device=envs.device)
        self._last, self._sums = (envs.rows(envs.shape.outcome_rows).double() for _ in range(2))
        self._peaks = torch.full_like(self._last, -torch.inf)
        self._errors, self._steps = envs.rows(3).double(), envs.rows(1)[0]  # two sums, and a count
        self._kept: list[dict[str, Tensor]] | None = [] if keeps_steps else None

    def before(self, obs: Tensor, actions: Tensor) -> None:
        seen = {"obs": obs, "action": actions}
        if rows := self._rows:
            command, velocity = self._floats[rows.command], base_velocity(self._floats, rows)
            linear, yaw = (velocity - command)[:2].norm(dim=0), (velocity - command)[2].abs()
            is_settled = self._steps * self._envs.shape.command_seconds >= SETTLING_SECONDS
            errors = torch.stack([linear, yaw, torch.ones_like(yaw)])
            self._errors += errors.where(self._playing & is_settled, 0)
            seen |= {"command": command, "velocity": velocity}
        if self._kept is not None:
            seen |= {name: self._floats[rows] for name, rows in self._joints.items() if rows}
            self._kept.append({k: x.where(self._playing, 0).cpu() for k, x in seen.items()})
            self._check_size(self._kept)

    def _check_size(self, kept: list[dict[str, Tensor]]) -> None:
        if len(kept) * sum(x.nbytes for x in kept[0].values()) > MAX_TRAJECTORY_BYTES:
            raise UsageError(
                f"The trajectories pass {MAX_TRAJECTORY_BYTES >> 30} GB after {len(kept):,} steps. "
                "Lower --max_num_episodes or --episode_length."
            )

    def after(self, outcome: Tensor, ended: Tensor) -> None:
        self._sums += outcome.where(self._playing, 0)
        self._last = outcome.where(self._playing, self._last)
        self._peaks = self._peaks.maximum(self._last)
        self._steps += self._playing
        if self._kept is not None:
            self._kept[-1]["reward"] = outcome[Outcome.REWARD].where(self._playing, 0).cpu()
        self._playing &= ~ended

    def result(self) -> Measured:
        last, (linear, yaw, count) = self._last.cpu().numpy(), self._errors.cpu().numpy()
        means, steps = (self._sums / self._steps)[METRICS].cpu().numpy(), self._kept or [{}]
        errors = {"linear_error": linear, "yaw_error": yaw} if self._rows else {}
        diverged = last[Outcome.DIVERGED] > 0
        kept = {k: torch.stack([x[k] for x in steps]).movedim(-1, 0).numpy() for k in steps[0]}
        shape, peaks = self._envs.shape, self._peaks.cpu().numpy()
        over = {"mean": means, "last": last[METRICS], "max": peaks[METRICS]}
        figures = {x: over[x.over][shape.metrics.index(x.name)] for x in shape.figures}
        metrics = dict(zip(shape.metrics, means, strict=True))
        hidden = {x.name for x in figures} | {x for x in metrics if x.startswith(gauges.PREFIX)}
        return Measured(
            last[Outcome.EPISODE_RETURN],
            last[Outcome.EPISODE_LENGTH],
            (last[Outcome.TERMINATED] > 0) | diverged,
            diverged,
            {k: x for k, x in metrics.items() if k not in hidden},
            figures,
            {name: sums[count > 0] / count[count > 0] for name, sums in errors.items()},
            shape.parts,
            next((x.seconds / x.steps for x in shape.parts), shape.command_seconds),
            kept and kept | {"steps": self._steps.cpu().numpy().astype(int)},
        )
