"""A batch steps its Gymnasium envs one after the other."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sf_brax.envs.batch import EnvBatch
from sf_brax.envs.shape import BLOW_UP, CLAMP, Outcome
from sf_brax.envs.sources.gymnasium import making
from sf_brax.envs.spec import EnvSpec


class GymnasiumEnvs(EnvBatch):
    """A batch of Python envs. Their state is not saved, so a resumed run starts new episodes."""

    engine, description, capturable = "gymnasium", "Gymnasium", False

    def __init__(
        self, spec: EnvSpec, agents: int, episode_length: int, device: torch.device, **more: Any
    ) -> None:
        """Make the envs. `more` are further arguments of each."""
        self.envs = [making.make(spec, episode_length, **more) for _ in range(agents)]
        self._spec, self._spaces = spec, making.spaces_of(spec, self.envs[0])
        super().__init__(self._spaces.shape, agents, episode_length, device)
        self._obs = np.zeros((agents, self.shape.obs_size), np.float32)
        self._outcome = np.zeros((len(Outcome), agents))

    def _clamp(self, x: Any) -> Any:
        return np.clip(x, -CLAMP, CLAMP) if self._spec.clamp_rew_obs else x

    def _begin(self, agent: int, seed: int | None = None) -> None:
        obs = np.nan_to_num(self._spaces.flat(self.envs[agent].reset(seed=seed)[0]))
        self._obs[agent] = self._clamp(np.clip(obs.astype(float), -BLOW_UP, BLOW_UP))
        self._outcome[:, agent] = 0

    def reset(self, seed: Sequence[int] | None) -> Tensor:
        seeds = np.random.default_rng(seed).integers(2**31, size=self.agents).tolist()
        for agent in range(self.agents):
            self._begin(agent, None if seed is None else seeds[agent])
        return torch.tensor(self._obs.T.copy(), device=self.device)

    def restore(self, fields: Sequence[str], state: Tensor) -> bool:
        return False

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _advance(self, actions: list[Any]) -> Any:
        """Step every env, and return rows of rewards, terminations, truncations and steps taken."""
        results, flat, repeats = [], self._spaces.flat, range(1, self._spec.action_repeat + 1)
        for agent, (env, action) in enumerate(zip(self.envs, actions, strict=True)):
            total = 0.0
            for steps in repeats:  # noqa: B007
                obs, reward, terminated, truncated, _ = env.step(action)
                total += reward.item() if isinstance(reward, np.ndarray) else float(reward)
                if terminated or truncated:
                    break
            self._obs[agent] = flat(obs)
            results.append((total, bool(terminated), bool(truncated), steps))
        return np.array(results).T

    def _step(self, action: Tensor, obs: Tensor, final_obs: Tensor, outcome: Tensor) -> None:
        rows = action.cpu().numpy().T
        if self._spec.clamp_actions and not self.shape.choices:
            rows = np.clip(rows, -1, 1)
        reward, terminated, truncated, steps = self._advance(self._spaces.actions(rows))
        sane = (np.abs(self._obs) < BLOW_UP).all(1) & (np.abs(reward) < BLOW_UP)
        self._obs[:] = np.where(sane[:, None], self._clamp(self._obs), 0)
        report = self._outcome
        report[Outcome.REWARD] = np.where(sane, self._clamp(reward), 0)
        report[Outcome.TERMINATED] = sane * terminated
        report[Outcome.TRUNCATED] = sane * truncated * (1 - terminated)
        report[Outcome.DIVERGED] = ~sane
        report[Outcome.EPISODE_RETURN] += report[Outcome.REWARD]
        report[Outcome.EPISODE_LENGTH] += steps
        final_obs.copy_(torch.from_numpy(self._obs.T))
        outcome.copy_(torch.from_numpy(report))
        for agent in np.flatnonzero(terminated + truncated + ~sane):
            self._begin(int(agent))
        obs.copy_(torch.from_numpy(self._obs.T))

    def bind(
        self, action: Tensor, obs: Tensor, final_obs: Tensor, outcome: Tensor
    ) -> Callable[[], None]:
        return lambda: self._step(action, obs, final_obs, outcome)
