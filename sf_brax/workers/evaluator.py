"""The evaluator plays the learner's deterministic policy between updates, on agents of its own."""

import logging
import statistics
import time
from collections.abc import Callable

from sf_brax.envs.create import create_envs
from sf_brax.policy.player import Player
from sf_brax.trainer.context import Context
from sf_brax.trainer.learner import Learner

log = logging.getLogger(__name__)


class Evaluator:
    """Every evaluation starts from the same states, so only the policy moves its result."""

    def __init__(self, context: Context, learner: Learner, policy: int) -> None:
        self._config, self._learner = context.config, learner
        self._whose = f" of policy {policy}" if policy else ""
        sizes = self._config.report.eval_agents, self._config.env.episode_length
        self._envs = create_envs(context.env, *sizes, context.device(), context.threads)
        self._player = Player(self._envs, learner.algorithm.model, context.threads)

    def is_due(self, before: int) -> bool:
        """Say whether the learner has crossed a mark since it had trained on `before` frames."""
        period = self._config.report.eval_every_steps
        return self._learner.env_steps // period > before // period

    def evaluate(self, go_on: Callable[[], bool]) -> dict[str, float]:
        """Return the summaries, or none if the evaluation was cut short."""
        env_steps = self._learner.env_steps
        self._envs.set_parameters(self._learner.curriculum.values(env_steps))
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
