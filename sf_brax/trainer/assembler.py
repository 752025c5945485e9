"""Slots join the two halves: they go out with the newest weights, and come back into the batch."""

import dataclasses

from sf_brax.algorithms.trajectories import Trajectories
from sf_brax.trainer.context import Context
from sf_brax.trainer.learner import Learner
from sf_brax.trainer.slots import Slot


class BatchAssembler:
    def __init__(self, context: Context, learner: Learner) -> None:
        self._config, self._fields = context.config, context.env.shape.state_fields
        self._learner, self._batch = learner, learner.algorithm.batch
        # Only whole batches count, so that the env's parameters do not depend on who is first.
        self._batched_frames = context.first_frame
        self._read = self._written = 0  # trajectories: of the slot in hand, and of the batch
        self._in_flight = learner.lagged  # a resume begins with the rollout that it broke off

    @property
    def is_full(self) -> bool:
        return self._written == self._config.batch.trajectories

    def clear(self) -> None:
        self._written = 0

    def publish(self, slot: Slot) -> None:
        """Put the newest weights, and the env's current parameters, into a free slot."""
        if self._in_flight:
            self._in_flight.publish(slot)
            self._in_flight = None
        else:
            self._learner.algorithm.publish(slot.params, slot.transform, slot.trajectories.versions)
        self._learner.curriculum.publish(slot.parameters, self._batched_frames)

    def count_rollout(self) -> None:
        collected = self._config.env.env_agents * self._config.batch.rollout
        self._batch.intake.frames += collected * self._learner.ranks.count  # they keep in step

    def take(self, worker: int, slot: Slot) -> bool:
        """Copy what fits, and say whether that was all. If not, this slot must come next."""
        agents, sizes = self._config.env.env_agents, self._config.batch
        count = min(agents - self._read, sizes.trajectories - self._written)
        for field in dataclasses.fields(Trajectories):
            source = getattr(slot.trajectories, field.name).narrow(-1, self._read, count)
            getattr(self._batch, field.name).narrow(-1, self._written, count).copy_(source)
        self._learner.tally.assign(self._written, worker * agents + self._read, count)
        self._read, self._written = (self._read + count) % agents, self._written + count
        if self.is_full:
            self._batched_frames += sizes.samples * self._learner.ranks.count
        if self._read == 0:
            self._batch.intake.samplers[worker] = slot.sampler_state(self._fields)
        return self._read == 0
