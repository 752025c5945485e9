"""In an update of SAC, a batch joins the replay buffer, and a fixed number of SGD steps follow.

So the ratio of steps to frames holds in every placement, and the steps can be one CUDA graph.
"""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from sf_brax.algorithms.checking import checked
from sf_brax.algorithms.descent import Counter, Descent
from sf_brax.algorithms.protocol import DiagnosticsBatch, Setup
from sf_brax.algorithms.replay import ReplayBuffer, replay_rows
from sf_brax.algorithms.sac.autograd import SoftGradients, Stat
from sf_brax.algorithms.sac.critics import Critics
from sf_brax.algorithms.sac.flags import Flags
from sf_brax.algorithms.sac.fused import FusedSoftGradients
from sf_brax.algorithms.sac.minibatch import Minibatch
from sf_brax.algorithms.sac.spec import Spec
from sf_brax.algorithms.sac.temperature import Temperature
from sf_brax.algorithms.sac.trial import against_autograd
from sf_brax.algorithms.summaries import saturation
from sf_brax.algorithms.trajectories import timeout_window
from sf_brax.errors import UsageError
from sf_brax.kernel.native import Step, chain
from sf_brax.nn.optimiser import Adam, annealed
from sf_brax.nn.precision import matmul_dtype
from sf_brax.nn.randomness import seeded
from sf_brax.runs.checkpoint_bytes import Checkpoint
from sf_brax.runs.formats import OWN_KEY


class SoftActorCritic(Descent):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        assert setup.replay is not None
        config, layout, device = self.config, self.model.layout, setup.device
        sac, size = config.flags(Flags), config.batch.batch_size
        self._seed, self.buffer = config.run.seed or 0, ReplayBuffer(setup.replay, device)
        rng = seeded(torch.device("cpu"), self._seed, 3)
        self.critics = critics = Critics(layout, sac.num_critics, device, rng)
        self.temperature = Temperature(sac.initial_temperature, config.optimiser, self.optimising)
        self._minibatch = Minibatch(layout, setup.shape, size, self.backend)
        self.gradients = gradients = self._fastest_gradients()
        self.gradients_by, self.dtype = gradients.name, gradients.dtype
        self.optimiser = self.new_optimiser(layout, self.model.params, gradients.actor_sums[0])
        self._critic_optimiser = self.new_optimiser(
            critics, critics.params, gradients.critic_sums[0]
        )
        steps = config.replay.sgd_steps(config.batch.samples)
        self.picks = torch.zeros(steps, size, dtype=torch.int64, device=device)
        self.noise = torch.zeros(steps, layout.action_size, size, device=device)
        self._order, self._transform = self.picks[0].clone(), self.model.input_transform()
        self._frames, self._rate = (torch.zeros((), device=device) for _ in range(2))
        self._is_warm = torch.zeros((), dtype=torch.bool, device=device)
        self._outcomes = torch.zeros(2, steps, 2, device=device)  # the critics', then the actor's
        self._steps = self._bind_steps()

    def _fastest_gradients(self) -> SoftGradients:
        backend, critics, placement = self.backend, self.critics, self.config.placement
        parts = self.model, critics, self.temperature.log, self._minibatch
        towers = [self.model.layout.towers[0], *critics.towers]
        if placement.learner_engine != "fused" or not self.backend.has_networks(towers):
            return SoftGradients(*parts)
        dtype = torch.float32  # as the minibatch is
        if backend.rounds_inputs:
            dtype = matmul_dtype(backend, placement, critics.towers, critics.params)
        build = functools.partial(FusedSoftGradients, *parts)
        return checked(backend, dtype, build, against_autograd) or SoftGradients(*parts)

    def _bind_steps(self) -> list[Step]:
        """With the native backend, one rank and plain Adam, each SGD step is one native call."""
        sac, steps, optimiser = (
            self.config.flags(Flags),
            self.gradients.steps,
            self._critic_optimiser,
        )
        backend, critics, copy = self.backend, self.critics, self.backend.copy
        self._refresh = chain([steps.refresh_critics, steps.refresh_actor])
        improve_critics = chain(
            [
                self._minibatch.bind_draw(self.buffer.rows, self._order, self._transform),
                steps.of_critics,
                *self._stepping(optimiser),
                backend.lerp(critics.target, critics.params, sac.target_tau, optimiser.outcome[1:]),
                steps.refresh_critics,
            ]
        )
        log_probs = self.gradients.stats[Stat.LOG_PROB]
        wanted = -sac.target_entropy * self.model.layout.action_size
        improve_policy = chain(
            [
                steps.of_actor,
                backend.shortfall(log_probs, wanted, self.temperature.slope),
                *self._stepping(self.temperature.optimiser),
                *self._stepping(self.optimiser),
                steps.refresh_actor,
            ]
        )

        def step(k: int) -> Step:
            parts = [copy(self.picks[k], self._order), copy(self.noise[k], self._minibatch.noise)]
            parts += [improve_critics, copy(optimiser.outcome, self._outcomes[0, k])]
            if (k + 1) % sac.actor_period == 0:
                parts += [improve_policy, copy(self.optimiser.outcome, self._outcomes[1, k])]
            return chain(parts)

        return [step(k) for k in range(len(self.picks))]

    def _stepping(self, optimiser: Adam) -> list[Step]:
        ranks, step = self.ranks, optimiser.bind_step(self._rate, self._is_warm)
        if ranks.count == 1:
            return [step]
        return [lambda: ranks.add_up(optimiser.gradient.div_(ranks.count)), step]

    def prepare(self, env_steps: int) -> None:
        config, generator = self.config, seeded(self.noise.device, self._seed, 1, env_steps)
        replay, half_life = config.replay, config.optimiser.anneal_half_life
        window = timeout_window(config)
        self.buffer.add(replay_rows(self.batch, config.returns, replay.return_steps, window))
        self.picks.random_(max(self.buffer.frames, 1), generator=generator)
        self.noise.normal_(generator=generator)
        self._frames.fill_(self.buffer.frames)
        cold_ranks = (self._frames < max(replay.replay_warmup, 1)).float()
        self.ranks.add_up(cold_ranks)
        torch.eq(cold_ranks, 0, out=self._is_warm)
        steps = len(self.picks) if self._is_warm else 0
        self._critic_optimiser.prepare(steps)
        self.optimiser.prepare(steps // config.flags(Flags).actor_period)
        factor = annealed(env_steps, half_life) if half_life else 1
        self._rate.fill_(config.optimiser.learning_rate * factor)

    def update(self) -> None:
        super().update()
        self.counters[Counter.SKIPPED_STEPS].sub_(~self._is_warm * len(self.picks))
        self.ranks.follow_first(self.critics.params, self.critics.target, self.temperature.params)

    def learn(self) -> list[tuple[Tensor, Tensor]]:
        if self.config.model.normalize_input:
            var, mean = torch.var_mean(self.batch.obs[:-1], (0, 2))
            self.model.observe(mean, var, self.config.batch.samples, self.ranks)
        self._transform.copy_(self.model.input_transform())
        self._refresh()
        for step in self._steps:
            step()
            self.backend.threads.task_done()
        norms, taken = self._outcomes.unbind(2)
        return list(zip(torch.hypot(*norms), taken[0] > 0, strict=True))

    def _own_optimisers(self) -> dict[str, Adam]:
        return {"critics": self._critic_optimiser, "temperature": self.temperature.optimiser}

    def _own_weights(self) -> dict[str, Tensor]:
        critics, temperature = self.critics, self.temperature
        targets = {f"target_{name}": x for name, x in critics.named(critics.target).items()}
        return critics.named(critics.params) | targets | temperature.named(temperature.params)

    def state_tensors(self) -> list[Tensor]:
        moments = [x for optimiser in self._own_optimisers().values() for x in optimiser.tensors()]
        weights = self.critics.params, self.critics.target, self.temperature.params
        # A graph is checked in the first update, when only the gradients move.
        gradients = self.gradients.actor_sums, self.gradients.critic_sums
        return [*super().state_tensors(), *weights, *moments, *gradients]

    def state(self) -> Checkpoint:
        own: dict[str, Any] = {"weights": self._own_weights()}
        for name, optimiser in self._own_optimisers().items():
            own[name] = {"optimizer": optimiser.state_dict(), **optimiser.own_state()}
        state = super().state()
        return state | {OWN_KEY: state[OWN_KEY] | {Spec.checkpoint_key: own}}

    def restore(self, saved: Mapping[str, Any], rate_was_typed: bool) -> None:
        super().restore(saved, rate_was_typed)
        own, views = saved[OWN_KEY][Spec.checkpoint_key], self._own_weights()
        then, now = (
            {name: x.shape for name, x in each.items()} for each in (own["weights"], views)
        )
        if then != now:
            raise UsageError(
                "The checkpoint's critics are not those of these settings. Keep the run's "
                "--num_critics and --critic_mlp_layers, or start another with --init_from."
            )
        for name, view in views.items():
            view.copy_(own["weights"][name])
        for name, optimiser in self._own_optimisers().items():
            optimiser.load_state_dict(own[name]["optimizer"], own[name])

    def scalars(self) -> dict[str, Tensor]:
        stats, temperature = self.gradients.stats.mean(1), self.temperature.log[0].exp()
        steps = torch.full_like(temperature, len(self.picks))
        return super().scalars() | {
            **saturation(self.batch.actions.transpose(0, 1).flatten(1), self.config),
            "value_loss": stats[Stat.CRITIC_LOSS],
            "policy_loss": temperature * stats[Stat.LOG_PROB] - stats[Stat.POLICY_VALUE],
            "value": stats[Stat.VALUE],
            "entropy": -stats[Stat.LOG_PROB],
            "temperature": temperature,
            "actual_lr": self._rate * self._is_warm,
            "replay_frames": self._frames,
            "num_sgd_steps": steps,
            "updates_per_frame": steps / self.config.batch.samples,
        }

    def diagnostics(self) -> DiagnosticsBatch | None:
        values, targets = self.gradients.stats[Stat.VALUE : Stat.LOG_PROB].unbind()
        scale = self.config.returns.reward_scale
        at, drawn = self._minibatch.columns, self.buffer.rows.index_select(0, self._order).T
        return DiagnosticsBatch(values / scale, targets / scale, drawn[at.actions : at.returns])
