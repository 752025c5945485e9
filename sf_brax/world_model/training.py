"""The loop that trains a world model."""

import logging
import math
import time
from collections.abc import Callable, Iterator

import torch

from sf_brax.errors import NumbersError
from sf_brax.hardware.limits import usable_cores
from sf_brax.runs import checkpoint_bytes
from sf_brax.runs.formats import Snapshot
from sf_brax.tools.inspection.collapse import collapse
from sf_brax.workers.gpu_stats import GpuMonitor
from sf_brax.world_model import loader
from sf_brax.world_model.assessment import assess
from sf_brax.world_model.dataset import Split, Windows
from sf_brax.world_model.learner import Learner, load_weights, new_model
from sf_brax.world_model.network import on_device
from sf_brax.world_model.objective import learning_rate, loss_scalars
from sf_brax.world_model.reporter import Reporter
from sf_brax.world_model.stored import CheckedFit

log = logging.getLogger(__name__)
_SCALE_WINDOWS, _TEST_WINDOWS = 16384, 4096
_MAX_THREADS = 8  # the matrices are too small for more


class Training:
    def __init__(
        self, request: CheckedFit, splits: tuple[Split, Split], total: int, on_gpu: bool
    ) -> None:
        config = self._config = request.config
        (self._train, test), self._total, self._seed = splits, total, config.run.seed or 0
        torch.set_num_threads(config.run.num_threads or min(usable_cores(), _MAX_THREADS))
        torch.set_flush_denormal(True)
        model = new_model(config.shape, request.dataset.manifest, self._seed)
        if request.weights:
            load_weights(model, request.weights)
        elif not request.resumed:
            windows = loader.sample(self._train, _SCALE_WINDOWS, self._seed)
            model.fit_scales(on_device(windows, torch.device("cpu")))
        device = torch.device("cuda:0" if on_gpu else "cpu")
        self.learner, self._gpu = Learner(config, model, device), GpuMonitor(device)
        self._test = loader.sample(test, _TEST_WINDOWS, 0)
        if request.resumed:
            self.learner.restore(request.resumed)
        elif request.weights:
            self.learner.first_scores = assess(model, self._test).scores()

    def run(self, reporter: Reporter, stopping: Callable[[], bool]) -> None:
        """Train stretch by stretch, each of which ends at a summary."""
        learner, run = self.learner, self._config.run
        source = loader.batches(
            self._train, self._config.learning.batch_size, self._seed, learner.steps
        )
        if learner.first_scores and not learner.steps:
            reporter.scalars(0, {f"eval/{name}": x for name, x in learner.first_scores.items()})
        with loader.prefetched(source) as batches:
            while learner.steps < self._total and not stopping():
                periods = run.summary_every_steps, run.eval_every_steps
                end = min(self._total, *((learner.steps // p + 1) * p for p in periods))
                self._stretch(batches, end, reporter, stopping)
                if learner.steps % run.eval_every_steps == 0 and learner.steps < self._total:
                    self._evaluate_and_save(reporter)
        if learner.steps % run.eval_every_steps or learner.steps == self._total:
            self._evaluate_and_save(reporter)

    def _stretch(
        self, batches: Iterator[Windows], end: int, reporter: Reporter, stopping: Callable[[], bool]
    ) -> None:
        learner, settings = self.learner, self._config.learning
        started, waited, samples, history = time.perf_counter(), 0.0, 0, []
        while True:
            asked = time.perf_counter()
            windows = next(batches)
            waited, samples = waited + time.perf_counter() - asked, samples + len(windows.obs)
            rate = learning_rate(learner.steps, self._total, settings)
            history.append(learner.learn(windows, rate))
            reporter.tick(learner.steps)
            if learner.steps == end or stopping():
                break
        means = {k: float(torch.stack([step[k] for step in history]).mean()) for k in history[0]}
        seconds, norm = time.perf_counter() - started, means.pop("grad_norm")
        if not math.isfinite(norm):
            raise NumbersError(
                f"The gradient turned NaN or infinite by step {learner.steps}. The earlier "
                "checkpoints are kept. Try a lower --learning_rate."
            )
        scalars = loss_scalars("train", means, settings)
        scalars["train/lr"] = rate
        scalars["train/grad_norm"] = norm
        scalars["perf/steps_per_second"] = len(history) / seconds
        scalars["perf/samples_per_second"] = samples / seconds
        scalars["perf/dataloader_wait_frac"] = waited / seconds
        reporter.scalars(learner.steps, scalars | self._gpu.scalars())

    def _evaluate_and_save(self, reporter: Reporter) -> None:
        learner, state = self.learner, self.learner.state()
        if not checkpoint_bytes.is_finite([state["model"], state["optimizer"]]):
            raise NumbersError(
                "The weights have turned NaN or infinite. Try a lower --learning_rate."
            )
        seen, step = assess(learner.model, self._test), learner.steps
        scores, scalars = seen.scores(), loss_scalars("test", seen.losses, self._config.learning)
        defined = {f"eval/{name}": score for name, score in scores.items() if not math.isnan(score)}
        reporter.scalars(step, scalars | defined)
        reporter.save(
            Snapshot(checkpoint_bytes.to_bytes(state), step, step, None, seen.for_plots())
        )
        horizon = self._config.learning.horizon
        furthest = f"latent_rollout_error/h{horizon}"
        log.info(
            "Eval at step %d: test loss %.4g, reward_r2 %.3f, value_r2 %.3f, %s %.4g",
            *(step, scalars["test/loss"], scores["reward_r2"], scores["value_r2"]),
            *(furthest, scores[furthest]),
        )
        variances = (scores[f"latent_variance/{kind}"] for kind in ("encoded", "predicted"))
        if warning := collapse(*variances):
            log.warning("%s", warning)
        if learner.first_scores and step == self._total:
            log.info(
                "The latent error at horizon %d was %.4g before this training, and is now %.4g",
                *(horizon, learner.first_scores[furthest], scores[furthest]),
            )
