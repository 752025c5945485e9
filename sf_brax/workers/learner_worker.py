"""LearnerWorker: trains on each batch that the batcher assembles."""

import logging

import torch

from sf_brax.algo import checkpoint
from sf_brax.algo.learner import Learner
from sf_brax.algo.model import Model
from sf_brax.algo.precision import matmul_dtype
from sf_brax.algo.trajectories import Trajectories, trajectory_table
from sf_brax.workers.batcher import Intake
from sf_brax.workers.component import Component, Host
from sf_brax.workers.graphs import Graphed
from sf_brax.workers.messages import Finished
from sf_brax.workers.placement import LEARNER
from sf_brax.workers.reporter import Reporter
from sf_brax.workers.slots import carve, settle, zeroed

log = logging.getLogger(__name__)


class LearnerWorker(Component):
    """Emits `batch_done()`."""

    waiting_label = "wait_for_batch"

    def __init__(self, host: Host) -> None:
        super().__init__(host, LEARNER, "Learner 0")
        config, job, self._device = self.config, host.job, host.device()
        table = trajectory_table(config, job.env.shape, config.batch.trajectories)
        batch = Trajectories(**carve(table, zeroed(table, self._device)))
        model = Model(job.layout, self._device, config.run.seed or 0)
        dtype = matmul_dtype(config.placement, job.layout, job.on_gpu)
        self.learner = Learner(config, model, batch, dtype, host.threads, self.heartbeat.beat)
        self._env_steps, best = 0, job.start.best
        if host.checkpoint and job.start.weights_only:
            model.load(host.checkpoint["model"])
        elif host.checkpoint:
            checkpoint.restore(self.learner, host.checkpoint, job.start.rate_was_typed)
            self._env_steps = int(host.checkpoint["env_steps"])
            log.info(
                "Loaded experiment state at self.train_step=%d, self.env_steps=%d",
                *(host.checkpoint["train_step"], self._env_steps),
            )
        self._reported_steps = self._env_steps
        self.intake = Intake(host)
        self._reporter = Reporter(host, self.learner, self.intake, best)
        self._update = Graphed(
            "update", self.learner.update, self.learner.state_tensors(), job.on_gpu
        )
        tf32 = job.on_gpu and torch.backends.cuda.matmul.allow_tf32
        log.info(
            "%s learns on %s in %s, with %s gradients",
            self.object_id,
            torch.cuda.get_device_name() if job.on_gpu else f"{host.threads.count} CPU threads",
            "bf16" if dtype == torch.bfloat16 else "TF32" if tf32 else "fp32",
            self.learner.gradients.name,
        )

    def on_batch_ready(self) -> None:
        if self.host.stopping:
            return
        with self.working("train", self._update.will_capture):
            with self.profile.time("update"):
                self.learner.draw_orders(self._env_steps)
                self._update()
                settle(self._device)
            self._env_steps += self.config.batch.samples
            finished = self._env_steps > self.config.run.train_for_env_steps
            with self.profile.time("report"):
                self._reporter.after_update(self._env_steps, finished)
        if finished:
            self._reported_steps = self._env_steps
            self.host.channel.send(Finished())
        else:
            self.emit("batch_done")

    def stop(self) -> None:
        if self._env_steps != self._reported_steps:
            self._reporter.finish(self._env_steps)
        super().stop()
