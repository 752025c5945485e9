"""Evaluates the learner's deterministic policy between updates, on agents of its own."""

import logging
import statistics
import time
from collections.abc import Callable

from sf_brax.envs.create import create_envs
from sf_brax.envs.parameters import Values
from sf_brax.nn.model import Model
from sf_brax.policy.player import Player
from sf_brax.workers.component import Host

log = logging.getLogger(__name__)


class Evaluator:
    """Every evaluation starts from the same states, so only the policy moves its result."""

    def __init__(self, host: Host, model: Model) -> None:
        config = self._config = host.job.config
        self._whose = f" of policy {host.job.policy}" if host.job.policy else ""
        sizes = config.report.eval_agents, config.env.episode_length
        envs = self._envs = create_envs(host.job.env, *sizes, model.params.device, host.threads)
        self._player = Player(envs, model, host.threads)

    def is_due(self, before: int, after: int) -> bool:
        """Whether an update between these frames crossed a mark, or was the last."""
        period = self._config.report.eval_every_steps
        return after // period > before // period or after > self._config.run.train_for_env_steps

    def evaluate(
        self, env_steps: int, parameters: Values, go_on: Callable[[], bool]
    ) -> dict[str, float]:
        """The summaries; none if it was cut short."""
        self._envs.set_parameters(parameters)
        episodes, started = self._config.report.eval_agents, time.perf_counter()
        played = self._player.play(episodes, self._config.run.seed or 0, True, lambda _: go_on())
        if len(played.returns) < episodes:
            return {}
        reward, length = statistics.fmean(played.returns), statistics.fmean(played.lengths)
        rate = played.frames / (time.perf_counter() - started)
        log.info(
            "Eval%s at step %d: reward %.3f, episode length %.1f, %.0f steps/s",
            *(self._whose, env_steps, reward, length, rate),
        )
        return {"eval/episode_reward": reward, "eval/avg_episode_length": length, "eval/sps": rate}
