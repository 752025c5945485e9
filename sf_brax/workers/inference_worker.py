"""An InferenceWorker computes the actions of the rollout workers that it serves."""

import time

import torch
from torch import Tensor

from sf_brax.trainer.collector import make_actor
from sf_brax.trainer.slots import synchronize
from sf_brax.workers.component import Component, Host
from sf_brax.workers.gpu_stats import allocator_scalars
from sf_brax.workers.messages import Scalars


class InferenceWorker(Component):
    """The worker emits `actions_ready/WORKER(slot, t)` for requests that came as signals."""

    waiting_label = "wait_policy"

    def __init__(self, host: Host, index: int) -> None:
        super().__init__(host, host.job.topology.inference(index))
        workers = range(self.config.placement.num_workers)
        served = [w for w in workers if host.job.topology.inference_index(w) == index]
        self._actor, self._device = make_actor(host.context, served), host.context.device(served[0])
        self._requests: list[tuple[int, int, int]] = []
        self._version = -1
        self._passes = self._served = 0
        self._reported = time.monotonic()

    def load(self, params: Tensor, transform: Tensor) -> None:
        self._actor.load(params, transform)

    def act(
        self, obs: Tensor, actions: Tensor, log_probs: Tensor, head: Tensor, state: Tensor
    ) -> None:
        self._serve([(obs, actions, log_probs, head, state)])

    def _serve(self, views: list[tuple[Tensor, ...]]) -> None:
        """Answer these requests in one pass of the network."""
        with self.working("step_policy"):
            if len(views) == 1:
                self._actor.act(*views[0])
            else:
                columns = list(zip(*views, strict=True))
                obs, *results = (torch.cat(column, -1) for column in columns)
                self._actor.act(obs, *results)
                for column, result in zip(columns[1:], results, strict=True):
                    for view, part in zip(column, result.chunk(len(views), -1), strict=True):
                        view.copy_(part)
        self._passes, self._served = self._passes + 1, self._served + len(views)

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
                self.load(slot.params, slot.transform)
        self._serve([slot.actor_views(t) for slot, t in steps])
        synchronize(self._device)
        for worker, index, t in requests:
            self.emit(f"actions_ready/{worker}", index, t)

    def on_tick(self) -> None:
        interval = self.config.report.experiment_summaries_interval
        if self._passes and time.monotonic() - self._reported >= interval:
            self._reported = time.monotonic()
            parts = self.profile.parts
            values = {f"stats/{name}": part.seconds / self._passes for name, part in parts.items()}
            values["stats/avg_request_count"] = self._served / self._passes
            values |= allocator_scalars(self._device, "policy_worker")
            self.host.channel.send(Scalars(values))
