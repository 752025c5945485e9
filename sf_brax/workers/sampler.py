"""Steps one worker's agents through a slot."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from sf_brax.algorithms.trajectories import Trajectories, timeout_window
from sf_brax.config.settings import Config
from sf_brax.envs.batch import EnvBatch
from sf_brax.envs.shape import ENDINGS, Outcome
from sf_brax.nn.layout import Layout
from sf_brax.nn.randomness import draw_noise, seeded
from sf_brax.workers.cutting import agents_to_cut
from sf_brax.workers.slots import Slot


class Sampler:
    def __init__(self, config: Config, envs: EnvBatch, worker: int, env_steps: int) -> None:
        """`env_steps` keeps a run that starts its episodes afresh from repeating old ones."""
        self.envs = envs
        self._seed = (config.run.seed or 0, worker)
        self._window = timeout_window(config)
        self._rollouts = self._first_rollout = env_steps
        self._config = config
        self.obs = envs.reset((*self._seed, env_steps))
        self._final_obs = torch.zeros_like(self.obs)
        self._sequence = config.sequence_length
        self.memory = envs.rows(Layout.of(config.model, envs.shape).state_size)  # of the cores
        self._steps: dict[int, list[Callable[[], None]]] = {}

    def restore(self, saved: Mapping[str, Any]) -> bool:
        if not self.envs.restore(saved["fields"], saved["state"]):
            return False
        self.obs.copy_(saved["obs"])
        if len(self.memory):
            self.memory.copy_(saved["memory"])
        self._rollouts, self._first_rollout = int(saved["rollouts"]), 0
        return True

    def draw(self, slot: Slot) -> None:
        """The part of a rollout that a graph cannot hold: its random numbers, and its cuts."""
        if (cut := agents_to_cut(self._config, self._rollouts - self._first_rollout)) is not None:
            self.envs.cut_short(cut)
        generator = seeded(self.envs.device, self._seed[0], 0, self._seed[1], self._rollouts)
        draw_noise(slot.trajectories.actions, slot.trajectories.log_probs, generator)
        self._rollouts += 1
        slot.rollouts.fill_(self._rollouts)

    def begin(self, slot: Slot) -> None:
        slot.trajectories.obs[0].copy_(self.obs)
        slot.trajectories.timeout_obs.zero_()
        if len(self.memory):
            slot.trajectories.states[0].copy_(self.memory)
            slot.trajectories.states[-1].copy_(self.memory)
            slot.trajectories.timeout_states.zero_()

    def step(self, slot: Slot, t: int) -> None:
        data = slot.trajectories
        if id(slot) not in self._steps:
            rows = zip(data.actions, data.obs[1:], data.outcomes, strict=True)
            self._steps[id(slot)] = [self.envs.bind(a, o, self._final_obs, r) for a, o, r in rows]
        self._steps[id(slot)][t]()
        # An agent times out at most once in a window, and `final_obs` is always finite.
        data.timeout_obs[t // self._window].addcmul_(
            self._final_obs, data.outcomes[t, Outcome.TRUNCATED]
        )
        if len(self.memory):
            self._remember(data, t)

    def _remember(self, data: Trajectories, t: int) -> None:
        """Inference has moved the state on. A new episode forgets it, and a sequence notes it."""
        state, outcome = data.states[-1], data.outcomes[t]
        data.timeout_states[t // self._window].addcmul_(state, outcome[Outcome.TRUNCATED])
        state.masked_fill_(outcome[ENDINGS].any(0), 0)
        if (t + 1) % self._sequence == 0 and t + 1 < len(data.outcomes):
            data.states[(t + 1) // self._sequence].copy_(state)

    def end(self, slot: Slot) -> None:
        self.memory.copy_(slot.trajectories.states[-1])
        self.obs.copy_(slot.trajectories.obs[-1])
        slot.env_state.copy_(self.envs.state)
