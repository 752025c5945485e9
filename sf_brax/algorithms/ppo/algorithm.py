"""An APPO update is a series of tensor operations on fixed buffers.

On a GPU nothing reads a value back or branches on one, so a whole update can be one CUDA graph.
Early stopping and skipped steps are masks.
"""

import functools

import torch
from torch import Tensor

from sf_brax.algorithms.checking import checked
from sf_brax.algorithms.descent import Descent
from sf_brax.algorithms.ppo import summaries, trial
from sf_brax.algorithms.ppo.autograd import Gradients
from sf_brax.algorithms.ppo.gradients import FusedGradients, can_fuse
from sf_brax.algorithms.ppo.loss import Terms
from sf_brax.algorithms.ppo.table import SampleTable
from sf_brax.algorithms.protocol import DiagnosticsBatch, Setup
from sf_brax.config.settings import Config
from sf_brax.envs.shape import EnvShape, Outcome
from sf_brax.hardware.threads import spans
from sf_brax.nn.layout import Layout
from sf_brax.nn.optimiser import adapted_rate, annealed
from sf_brax.nn.passes import Passes
from sf_brax.nn.precision import matmul_dtype
from sf_brax.nn.randomness import seeded

_EARLY_STOP = 1e-6  # the least change of the actor's loss from one epoch to the next


class PPO(Descent):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config, model, device = self.config, self.model, setup.device
        sizes, placement, layout = config.batch, config.placement, model.layout
        backend, size, fused = self.backend, sizes.batch_size, None
        steps = config.sequence_length
        if not config.loss.extra_loss:  # that goes through autograd
            self.dtype = matmul_dtype(backend, placement, layout.towers, model.params)
        if placement.learner_engine == "fused" and can_fuse(layout, config.loss, backend):
            build = functools.partial(
                FusedGradients, model, config.loss, size, backend, steps=steps
            )
            fused = checked(backend, self.dtype, build, trial.against_autograd)
            self.dtype = fused.passes.dtype if fused else torch.float32
        unfused = functools.partial(Passes, layout, model.params, self.dtype, backend, size)
        passes = fused.passes if fused else unfused(steps=steps)
        self.gradients = fused or Gradients(model, config.loss, size, backend)
        self.gradients_by = self.gradients.name
        self.samples = SampleTable(config, model, passes, self.batch, self._is_lagged(), self.ranks)
        self._minibatches = [
            self.gradients.bind(*self.samples.minibatch(span))
            for span in spans(sizes.samples, sizes.batch_size)
        ]
        tie = model.symmetry.mean() if model.symmetry else None
        self.optimiser = self.new_optimiser(layout, model.params, self.gradients.gradient, tie)
        epochs = sizes.num_epochs if sizes.shuffle_minibatches else 0
        sequences = sizes.samples // steps
        self._orders = torch.zeros(epochs, sequences, dtype=torch.int64, device=device)
        # What the last update saw, for reports.
        self.terms = torch.zeros(len(Terms._fields), device=device)
        self.valid_share = torch.zeros((), device=device)

    def _is_lagged(self) -> bool:
        """In bfloat16 the learner's policy differs from the actor's even without lag."""
        return self.config.placement.async_rl or self.dtype != torch.float32

    @classmethod
    def try_own_code(cls, config: Config, shape: EnvShape) -> None:
        trial.try_own_code(config, Layout.of(config.model, shape))

    def retune(self, config: Config) -> None:
        super().retune(config)
        self.samples.settings = config.returns
        self.gradients.retune(config.loss)

    def prepare(self, env_steps: int) -> None:
        super().prepare(env_steps)
        if half_life := self.config.optimiser.anneal_half_life:
            self.gradients.anneal(annealed(env_steps, half_life))
        seed = self.config.run.seed or 0
        if self.config.loss.extra_loss:  # it may draw from torch's own generators
            torch.manual_seed(seeded(torch.device("cpu"), seed, 2, env_steps).initial_seed())
        for epoch, order in enumerate(self._orders):
            generator = seeded(order.device, seed, 1, env_steps, epoch)
            torch.randperm(len(order), generator=generator, out=order)

    def learn(self) -> list[tuple[Tensor, Tensor]]:
        sound = 1 - self.batch.outcomes[:, Outcome.DIVERGED]
        valid = sound * (self.lags < self.config.placement.max_policy_lag)
        valid_share = valid.mean()
        self.ranks.add_up(valid_share)
        self.valid_share.copy_(valid_share / self.ranks.count)
        self.gradients.old_log_std.copy_(self.model.layout.log_std(self.model.params))
        self._fill(valid)
        return self._epochs()

    def _fill(self, valid: Tensor) -> None:
        self.samples.prepare(valid)

    def _epochs(self) -> list[tuple[Tensor, Tensor]]:
        optimiser, loss = self.optimiser, self.config.loss
        schedule = optimiser.settings.lr_schedule
        going, last_loss = self.valid_share > 0, None
        share, steps = self.valid_share * self.gradients.annealing, []

        def adapt(kl: Tensor) -> None:
            adapted = adapted_rate(optimiser.rate, kl, optimiser.settings)
            torch.where(going, adapted, optimiser.rate, out=optimiser.rate)

        for epoch in range(self.config.batch.num_epochs):
            if len(self._orders):
                self.samples.shuffle(self._orders[epoch])
            history, rate, allowed = [], optimiser.rate * share, going.float()
            for minibatch in self._minibatches:
                history.append(minibatch())
                self.ranks.add_up(self.gradients.gradient, history[-1])
                steps.append(optimiser.step(rate, allowed))
                if schedule == "kl_adaptive_minibatch":
                    adapt(Terms(*history[-1]).kl)
                    rate = optimiser.rate * share
            mean = Terms(*torch.stack(history).mean(0))
            if schedule == "kl_adaptive_epoch":
                adapt(mean.kl)
            actor_loss = mean.policy + loss.kl_loss_coeff * mean.kl
            actor_loss -= loss.exploration_loss_coeff * mean.entropy
            if last_loss is not None:
                going = going & ~((actor_loss - last_loss).abs() < _EARLY_STOP)
            last_loss = actor_loss
        self.terms.copy_(history[-1])
        return steps

    def scalars(self) -> dict[str, Tensor]:
        table, one = self.samples, torch.ones_like(self.valid_share)
        ranks, config = self.ranks.count, self.config
        return super().scalars() | {
            **summaries.last_minibatch(self.gradients, table.table, self.terms, ranks, config),
            "actual_lr": self.optimiser.rate * self.valid_share * self.gradients.annealing,
            "explained_variance": summaries.explained_variance(table.values, table.returns),
            "valids_fraction": self.valid_share,
            "same_policy_fraction": one,
            "num_sgd_steps": one * self.config.batch.sgd_steps,
        }

    def diagnostics(self) -> DiagnosticsBatch | None:
        return summaries.diagnostics_batch(self.samples, self.model.layout.action_size)
