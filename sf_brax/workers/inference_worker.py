"""InferenceWorker: computes the actions of the rollout workers that it serves."""

import time
from collections.abc import Sequence

import torch

from sf_brax.nn.actor import Actor
from sf_brax.workers.component import Component, Host
from sf_brax.workers.gpu_stats import allocator_scalars
from sf_brax.workers.messages import Scalars
from sf_brax.workers.slots import Slot, settle


class InferenceWorker(Component):
    """Emits `actions_ready/WORKER(slot, t)` for requests that came as signals."""

    waiting_label = "wait_policy"

    def __init__(self, host: Host, index: int) -> None:
        super().__init__(host, host.job.roster.inference(index))
        workers = range(self.config.placement.num_workers)
        served = [w for w in workers if host.job.roster.inference_index(w) == index]
        self._device = host.device(served[0])
        agents = len(served) * self.config.env.env_agents
        # Under lag the learner evaluates the values afresh, but it cannot do so for a state.
        critic = not self.config.placement.async_rl or self.config.model.use_rnn
        self._actor = Actor(host.job.layout, agents, self._device, host.threads, critic)
        self._requests: list[tuple[int, int, int]] = []
        self._version = -1
        self._passes = self._served = 0
        self._reported = time.monotonic()

    def on_memory_ready(self, handle: bytes) -> None:
        self.host.arena.attach(handle)

    def load(self, slot: Slot) -> None:
        self._actor.load(slot.params, slot.transform)

    def act(self, steps: Sequence[tuple[Slot, int]]) -> None:
        """One pass of the network for the given steps of the given slots."""
        views = [
            (data.obs[t], data.actions[t], data.log_probs[t], data.heads[t], data.states[-1])
            for data, t in ((slot.trajectories, t) for slot, t in steps)
        ]
        with self.working("step_policy"):
            if len(views) == 1:
                self._actor.act(*views[0])
            else:
                columns = list(zip(*views, strict=True))
                obs, *results = (torch.cat(column, -1) for column in columns)
                actions, log_probs, head, state = results
                self._actor.act(obs, actions, log_probs, head, state)
                for column, result in zip(columns[1:], results, strict=True):
                    for view, part in zip(column, result.chunk(len(views), -1), strict=True):
                        view.copy_(part)
        self._passes, self._served = self._passes + 1, self._served + len(steps)

    def on_actions_needed(self, worker: int, index: int, t: int) -> None:
        """Serving goes to the back of the queue, so that waiting requests join the same pass."""
        self._requests.append((worker, index, t))
        if len(self._requests) == 1:
            self.emit("requests_waiting")

    def on_requests_waiting(self) -> None:
        requests, self._requests = self._requests, []
        steps = [(self.host.arena.slots[worker][index], t) for worker, index, t in requests]
        for slot, t in steps:
            if t == 0 and (version := int(slot.trajectories.versions[0])) > self._version:
                self._version = version
                self.load(slot)
        self.act(steps)
        settle(self._device)
        for worker, index, t in requests:
            self.emit(f"actions_ready/{worker}", index, t)

    def on_tick(self) -> None:
        interval = self.config.report.experiment_summaries_interval
        if self._passes and time.monotonic() - self._reported >= interval:
            self._reported = time.monotonic()
            parts = self.profile.parts
            values = {f"stats/{name}": part.seconds / self._passes for name, part in parts.items()}
            values["stats/avg_request_count"] = self._served / self._passes
            self.host.channel.send(
                Scalars(values | allocator_scalars(self._device, "policy_worker"))
            )
