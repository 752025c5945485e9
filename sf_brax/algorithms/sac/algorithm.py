"""One update of SAC: a batch joins the replay buffer, and a fixed number of SGD steps follow.

So the ratio of steps to frames holds in every placement, and the steps can be one CUDA graph.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from sf_brax.algorithms.descent import Counter, Descent
from sf_brax.algorithms.protocol import Glimpse, Setup
from sf_brax.algorithms.sac.autograd import Seen, SoftGradients
from sf_brax.algorithms.sac.buffer import ReplayBuffer
from sf_brax.algorithms.sac.checking import fastest_gradients
from sf_brax.algorithms.sac.critics import Critics
from sf_brax.algorithms.sac.minibatch import Replayed
from sf_brax.algorithms.sac.temperature import Temperature
from sf_brax.algorithms.sac.transitions import Transitions, replay_rows
from sf_brax.algorithms.trajectories import timeout_window
from sf_brax.errors import UsageError
from sf_brax.kernel.native import Step, chain
from sf_brax.nn.native.crew import Crew
from sf_brax.nn.native.memory import copying
from sf_brax.nn.optimiser import Adam, annealed
from sf_brax.nn.passes import crew_for
from sf_brax.nn.precision import matmul_dtype
from sf_brax.nn.randomness import seeded
from sf_brax.nn.soap import Soap
from sf_brax.runs.checkpoint_bytes import Checkpoint
from sf_brax.runs.formats import OWN_KEY, SAC_KEY


class SoftActorCritic(Descent):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        assert setup.replay is not None
        config, layout, device = self.config, self.model.layout, setup.device
        sac, settings, size = config.sac, config.optimiser, config.batch.batch_size
        self._shape, self._threads, self._seed = setup.shape, setup.threads, config.run.seed or 0
        self.buffer, crew = ReplayBuffer(setup.replay, device), crew_for(setup.threads, device)
        luck = seeded(torch.device("cpu"), self._seed, 3)
        self.critics = Critics(layout, sac.num_critics, device, luck)
        self.temperature = Temperature(sac.initial_temperature, settings, device, crew)
        self._minibatch = Replayed(layout, setup.shape, size, device)
        gradients = SoftGradients(self.model, self.critics, self.temperature.log, self._minibatch)
        if config.placement.learner_engine == "fused":
            critics = self.critics.towers, self.critics.params
            dtype = matmul_dtype(config.placement, *critics) if crew else torch.float32
            gradients = fastest_gradients(gradients, setup.threads, crew, dtype)
        self.gradients, self.gradients_by, self.dtype = gradients, gradients.name, gradients.dtype
        kind = Soap if settings.with_soap else Adam
        self.optimiser = kind(layout, self.model.params, gradients.actor_sums[0], settings, crew)
        self._critic_optimiser = kind(
            self.critics, self.critics.params, gradients.critic_sums[0], settings, crew
        )
        steps = sac.sgd_steps(config.batch.samples)
        self.picks = torch.zeros(steps, size, dtype=torch.int64, device=device)
        self.noise = torch.zeros(steps, layout.action_size, size, device=device)
        self._order, self._transform = self.picks[0].clone(), self.model.input_transform()
        self._frames, self._rate = (torch.zeros((), device=device) for _ in range(2))
        self._is_warm = torch.zeros((), dtype=torch.bool, device=device)
        self._outcomes = torch.zeros(2, steps, 2, device=device)  # the critics', then the actor's
        self._steps = self._bind_steps(crew)

    def _bind_steps(self, crew: Crew | None) -> list[Step]:
        """With our own products, one rank and plain Adam, each is one native call."""
        sac, steps, optimiser = self.config.sac, self.gradients.bind(), self._critic_optimiser
        self._refresh = chain([*steps.refresh_critics, *steps.refresh_actor])
        improve_critics = chain(
            [
                self._minibatch.bind_draw(self.buffer.rows, self._order, self._transform, crew),
                *steps.of_critics,
                *self._stepping(optimiser),
                self.critics.bind_follow(sac.target_tau, optimiser.outcome[1:], crew),
                *steps.refresh_critics,
            ]
        )
        wanted = sac.target_entropy * self._shape.action_size
        improve_policy = chain(
            [
                *steps.of_actor,
                self.temperature.bind_slope(self.gradients.seen[Seen.LOG_PROB], wanted),
                *self._stepping(self.temperature.optimiser),
                *self._stepping(self.optimiser),
                *steps.refresh_actor,
            ]
        )

        def copy(out: Tensor, x: Tensor) -> Step:
            return copying(out, x) if crew else lambda: out.copy_(x)

        def step(k: int) -> Step:
            parts = [copy(self._order, self.picks[k]), copy(self._minibatch.noise, self.noise[k])]
            parts += [improve_critics, copy(self._outcomes[0, k], optimiser.outcome)]
            if (k + 1) % sac.actor_period == 0:
                parts += [improve_policy, copy(self._outcomes[1, k], self.optimiser.outcome)]
            return chain(parts)

        return [step(k) for k in range(len(self.picks))]

    def _stepping(self, optimiser: Adam) -> list[Step]:
        ranks, step = self.ranks, optimiser.bind_step(self._rate, self._is_warm)
        if ranks.count == 1:
            return [step]
        return [lambda: ranks.add_up(optimiser.slope.div_(ranks.count)), step]

    def prepare(self, env_steps: int) -> None:
        super().prepare(env_steps)
        self._critic_optimiser.prepare()
        config, generator = self.config, seeded(self.noise.device, self._seed, 1, env_steps)
        sac, half_life = config.sac, config.optimiser.anneal_half_life
        window = timeout_window(config)
        self.buffer.add(replay_rows(self.batch, config.returns, sac.return_steps, window))
        self.picks.random_(max(self.buffer.frames, 1), generator=generator)
        self.noise.normal_(generator=generator)
        self._frames.fill_(self.buffer.frames)
        cold_ranks = (self._frames < max(sac.replay_warmup, 1)).float()
        self.ranks.add_up(cold_ranks)
        torch.eq(cold_ranks, 0, out=self._is_warm)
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
            self._threads.on_task_done()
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
        return state | {OWN_KEY: state[OWN_KEY] | {SAC_KEY: own}}

    def restore(self, saved: Mapping[str, Any], rate_was_typed: bool) -> None:
        super().restore(saved, rate_was_typed)
        own, views = saved[OWN_KEY][SAC_KEY], self._own_weights()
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
        seen, temperature = self.gradients.seen.mean(1), self.temperature.log[0].exp()
        steps = torch.full_like(temperature, len(self.picks))
        return super().scalars() | {
            "value_loss": seen[Seen.CRITIC_LOSS],
            "policy_loss": temperature * seen[Seen.LOG_PROB] - seen[Seen.POLICY_VALUE],
            "value": seen[Seen.VALUE],
            "entropy": -seen[Seen.LOG_PROB],
            "temperature": temperature,
            "actual_lr": self._rate * self._is_warm,
            "replay_frames": self._frames,
            "num_sgd_steps": steps,
            "updates_per_frame": steps / self.config.batch.samples,
        }

    def glimpse(self) -> Glimpse | None:
        values, targets = self.gradients.seen[Seen.VALUE : Seen.LOG_PROB].unbind()
        scale = self.config.returns.reward_scale
        drawn = Transitions.of(self.buffer.rows.index_select(0, self._order), self._shape)
        return Glimpse(values / scale, targets / scale, drawn.actions)
