"""One APPO update, as tensor operations on fixed buffers.

On a GPU nothing reads a value back or branches on one, so a whole update can be one CUDA graph.
Early stopping and skipped steps are masks.
"""

from collections.abc import Callable
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from sf_brax.algo.dataset import Dataset
from sf_brax.algo.episodes import EpisodeWindow
from sf_brax.algo.gradients import checked_gradients
from sf_brax.algo.loss import Terms
from sf_brax.algo.model import Model
from sf_brax.algo.optimiser import Adam, adapted_rate
from sf_brax.algo.passes import Passes
from sf_brax.algo.ranks import Ranks
from sf_brax.algo.trajectories import Trajectories
from sf_brax.config.settings import Config
from sf_brax.envs.shape import ENDINGS, TOTALS, Outcome
from sf_brax.hardware.threads import Threads, spans

_EARLY_STOP = 1e-6  # the least change of the actor's loss from one epoch to the next


class Counter(IntEnum):
    SGD_STEPS = 0
    SKIPPED_STEPS = 1  # for any reason
    NON_FINITE_STEPS = 2
    DIVERGED_AGENTS = 3
    BAD_GRADIENT_STREAK = 4  # updates in a row that took no step because of their gradients
    BAD_PHYSICS_STREAK = 5  # updates in a row in which most samples had blown up


def seeded(device: torch.device, *seed: int) -> torch.Generator:
    """A generator for one use, so that there is no random state to save."""
    word = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
    return torch.Generator(device).manual_seed(int(word))


class Learner:
    def __init__(
        self,
        config: Config,
        model: Model,
        batch: Trajectories,
        dtype: torch.dtype,
        threads: Threads,
        beat: Callable[[], None] = lambda: None,
        ranks: Ranks | None = None,
    ) -> None:
        self.ranks = ranks or Ranks()
        self.config, self.model, self.batch, self._beat = config, model, batch, beat
        sizes, device = config.batch, model.params.device
        passes = Passes(model.layout, model.params, dtype, threads, sizes.batch_size)
        networks = passes.networks if config.placement.learner_engine == "fused" else []
        self.gradients = checked_gradients(
            model, config.loss, sizes.batch_size, beat, threads, networks
        )
        # In bfloat16 the learner's policy differs from the actor's even without lag.
        lagged = config.placement.async_rl or dtype != torch.float32
        self.dataset = data = Dataset(config, model, passes, batch, lagged, self.ranks)
        self._minibatches = [
            self.gradients.bind(*data.minibatch(span))
            for span in spans(sizes.samples, sizes.batch_size)
        ]
        self.optimiser = Adam(
            model.layout, model.params, self.gradients.gradient, config.optimiser, passes.crew
        )
        self.episodes = EpisodeWindow(config.report.stats_avg, device)
        self.counters = torch.zeros(len(Counter), dtype=torch.int64, device=device)
        epochs = sizes.num_epochs if sizes.shuffle_minibatches else 0
        sequences = sizes.samples // config.sequence_length
        self._orders = torch.zeros(epochs, sequences, dtype=torch.int64, device=device)
        # What the last update saw, for reports.
        self.lags = torch.zeros_like(batch.versions)
        self.terms = torch.zeros(len(Terms._fields), device=device)
        self.gradient_norm = torch.zeros((), device=device)
        self.valid_share = torch.zeros((), device=device)

    def state_tensors(self) -> list[Tensor]:
        """Everything that one update passes to the next."""
        statistics = [self.model.obs_statistics.named(""), self.model.return_statistics.named("")]
        tensors = [self.model.params, *self.optimiser.tensors(), self.counters]
        tensors += [self.episodes.ring, self.episodes.count]
        return tensors + [tensor for named in statistics for tensor in named.values()]

    def retune(self, config: Config) -> None:
        """Go on with other settings of the returns, the loss and the optimiser."""
        self.config, self.dataset.settings = config, config.returns
        self.gradients.retune(config.loss)
        self.optimiser.settings = config.optimiser
        if config.optimiser.lr_schedule == "constant":
            self.optimiser.rate.fill_(config.optimiser.learning_rate)

    def draw_orders(self, env_steps: int) -> None:
        """Call before `update`, outside any graph."""
        if self.config.loss.extra_loss:  # it may draw from torch's own generators
            torch.manual_seed(
                seeded(torch.device("cpu"), self.config.run.seed or 0, 2, env_steps).initial_seed()
            )
        for epoch, order in enumerate(self._orders):
            generator = seeded(order.device, self.config.run.seed or 0, 1, env_steps, epoch)
            torch.randperm(len(order), generator=generator, out=order)

    def update(self) -> None:
        outcomes, layout = self.batch.outcomes, self.model.layout
        diverged = outcomes[:, Outcome.DIVERGED]
        ended = outcomes[:, ENDINGS].sum(1) > 0
        totals = outcomes[:, TOTALS].transpose(0, 1).flatten(1)
        self.episodes.record(ended.flatten(), totals)
        torch.sub(self.counters[Counter.SGD_STEPS], self.batch.versions, out=self.lags)
        valid = (1 - diverged) * (self.lags < self.config.placement.max_policy_lag)
        valid_share, blown_up = valid.mean(), diverged.sum()
        self.ranks.add_up(valid_share, blown_up)
        self.valid_share.copy_(valid_share / self.ranks.count)
        self.gradients.old_log_std.copy_(layout.log_std(self.model.params))
        self.dataset.prepare(valid, self._beat)
        norms, taken = self._descend()
        # Ranks on unlike CPUs round differently, and would drift apart.
        self.ranks.follow_first(self.model.params, self.optimiser.rate)
        steps, non_finite = taken.sum(), (~norms.isfinite()).sum()
        added = [steps, len(taken) - steps, non_finite, blown_up.long()]
        self.counters[: Counter.BAD_GRADIENT_STREAK].add_(torch.stack(added))
        mostly_blown_up = blown_up > 0.5 * diverged.numel() * self.ranks.count
        bad = torch.stack([(steps == 0) & (non_finite > 0), mostly_blown_up])
        self.counters[Counter.BAD_GRADIENT_STREAK :].add_(1).mul_(bad)

    def _descend(self) -> tuple[Tensor, Tensor]:
        """Run the epochs. Returns each step's gradient norm, and whether it was taken."""
        optimiser, loss = self.optimiser, self.config.loss
        schedule = optimiser.settings.lr_schedule
        going, last_loss = self.valid_share > 0, None
        norms, taken = [], []

        def adapt(kl: Tensor) -> None:
            adapted = adapted_rate(optimiser.rate, kl, optimiser.settings)
            torch.where(going, adapted, optimiser.rate, out=optimiser.rate)

        for epoch in range(self.config.batch.num_epochs):
            if len(self._orders):
                self.dataset.shuffle(self._orders[epoch])
            history = []
            for minibatch in self._minibatches:
                history.append(minibatch())
                self.ranks.add_up(self.gradients.gradient, history[-1])
                rate = optimiser.rate * self.valid_share
                norm, stepped = optimiser.step(rate, going)
                norms.append(norm)
                taken.append(stepped)
                if schedule == "kl_adaptive_minibatch":
                    adapt(Terms(*history[-1]).kl)
            mean = Terms(*torch.stack(history).mean(0))
            if schedule == "kl_adaptive_epoch":
                adapt(mean.kl)
            actor_loss = mean.policy + loss.kl_loss_coeff * mean.kl
            actor_loss -= loss.exploration_loss_coeff * mean.entropy
            if last_loss is not None:
                going = going & ~((actor_loss - last_loss).abs() < _EARLY_STOP)
            last_loss = actor_loss
        self.terms.copy_(history[-1])
        self.gradient_norm.copy_(norms[-1])
        return torch.stack(norms), torch.stack(taken)
