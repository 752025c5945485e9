"""Brax's PPO for a given time, with the settings of Brax's training notebook.

Prints `PEER_POINT seconds frames return` for a few of its policies, the last one included. The
update under way when the time is up is finished, and no evaluation is on the clock.
"""

import argparse
import contextlib
from typing import Any

import jax
import numpy as np

from benchmarks.clock import RunningClock
from benchmarks.peers import brax_shim
from sf_brax.envs.libraries import import_brax_envs

_COLUMNS = (
    "reward_scaling", "unroll_length", "num_updates_per_batch", "discounting", "entropy_cost",
    "num_envs", "batch_size",
)  # fmt: skip
PUBLISHED = {
    "ant": (10, 5, 4, 0.97, 1e-2, 4096, 2048),
    "halfcheetah": (1, 20, 8, 0.95, 1e-3, 2048, 512),
    "humanoid": (0.1, 10, 8, 0.97, 1e-3, 2048, 1024),
    # The notebook has only SAC for hopper. This is halfcheetah's row, with that entry's discount.
    "hopper": (1, 20, 8, 0.997, 1e-3, 2048, 512),
}
_MINIBATCHES, _EPISODE, _POINTS, _MORE_UPDATES_THAN_FIT = 32, 1000, 4, 100_000


class _TimeIsUp(Exception):
    pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", choices=PUBLISHED, required=True)
    parser.add_argument("--seconds", type=float, default=900)
    args = parser.parse_args()
    clock = RunningClock()
    env = import_brax_envs().get_environment(args.env, backend="positional")
    brax_shim.apply()
    from brax.envs import training
    from brax.training import acting
    from brax.training.agents.ppo import train

    settings = dict(zip(_COLUMNS, PUBLISHED[args.env], strict=True))
    per_update = settings["batch_size"] * settings["unroll_length"] * _MINIBATCHES
    policies: list[tuple[float, int, Any, Any]] = []

    def keep(frames: int, make_policy: Any, params: Any) -> None:
        params = jax.device_get(params)
        policies.append((clock(), frames, make_policy, params))
        print(f"{clock():.0f} s, {frames} frames", flush=True)
        if clock() >= args.seconds:
            raise _TimeIsUp

    with contextlib.suppress(_TimeIsUp):
        train.train(
            env,
            num_timesteps=_MORE_UPDATES_THAN_FIT * per_update,
            num_evals=_MORE_UPDATES_THAN_FIT + 1,
            run_evals=False,
            episode_length=_EPISODE,
            normalize_observations=True,
            num_minibatches=_MINIBATCHES,
            learning_rate=3e-4,
            seed=1,
            policy_params_fn=keep,
            **settings,
        )
    wrapped, key = training.wrap(env, episode_length=_EPISODE), jax.random.PRNGKey(0)
    evaluator = acting.Evaluator(wrapped, policies[-1][2], 64, _EPISODE, 1, key)
    for index in np.unique(np.linspace(0, len(policies) - 1, _POINTS + 1)[1:].round().astype(int)):
        seconds, frames, _, params = policies[index]
        reward = evaluator.run_evaluation(params, {})["eval/episode_reward"]
        print(f"PEER_POINT {seconds:.0f} {frames} {reward:.1f}", flush=True)


if __name__ == "__main__":
    main()
