"""Brax's PPO on a Playground env, with Playground's wrapper, randomiser and published settings.

Prints `PEER_POINT cpu_seconds frames return` for each update if `--evaluate` is given, or else
`PEER_FPS x` for the updates after the first two, which compile. No evaluation is on the clock.
"""

import argparse
import functools
import math
import time
from typing import Any

import jax

from benchmarks.peers import brax_shim
from sf_brax.envs.engines.xla import cached_on_disk
from sf_brax.envs.libraries import quiet
from sf_brax.envs.sources.playground.loading import stock_env
from sf_brax.envs.spec import EnvSpec


def published(name: str) -> dict[str, Any]:
    from mujoco_playground import dm_control_suite, locomotion
    from mujoco_playground.config import dm_control_suite_params as control
    from mujoco_playground.config import locomotion_params, manipulation_params

    robots = locomotion_params if name in locomotion.ALL_ENVS else manipulation_params
    return (
        (control if name in dm_control_suite.ALL_ENVS else robots).brax_ppo_config(name).to_dict()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", required=True)
    parser.add_argument("--updates", type=int, default=2)
    parser.add_argument("--agents", type=int, help="fewer than published; minibatches shrink too")
    parser.add_argument("--impl", choices=("jax", "warp"), default="jax")
    parser.add_argument("--evaluate", action="store_true")
    args = parser.parse_args()
    brax_shim.apply()
    with quiet():
        from brax.training import acting
        from brax.training.agents.ppo import networks, train
        from mujoco_playground import registry, wrapper

        env = stock_env(EnvSpec(args.env, "mjx"), args.impl)
        randomiser = registry.get_domain_randomizer(args.env)
    settings = published(args.env)
    if args.agents:
        settings["batch_size"] = settings["batch_size"] * args.agents // settings["num_envs"]
        settings["num_envs"] = args.agents
    sizes = ("batch_size", "unroll_length", "num_minibatches", "action_repeat")
    frames = args.updates * math.prod(settings[name] for name in sizes)
    layers = settings.get("network_factory", {})
    settings |= {"num_timesteps": frames, "num_evals": args.updates + 1, "num_resets_per_eval": 0}
    settings["network_factory"] = functools.partial(networks.make_ppo_networks, **layers)
    length, repeat = settings["episode_length"], settings["action_repeat"]
    marks: list[tuple[float, int]] = []
    evaluating = 0.0

    @functools.cache
    def evaluator(make_policy: Any) -> Any:
        wrapped = wrapper.wrap_for_brax_training(env, length, repeat)
        return acting.Evaluator(wrapped, make_policy, 64, length, repeat, jax.random.PRNGKey(0))

    def mark(frames: int, make_policy: Any, params: Any) -> None:
        nonlocal evaluating
        params = jax.device_get(params)
        marks.append((time.monotonic(), frames))
        if args.evaluate:
            started = time.process_time()
            reward = evaluator(make_policy).run_evaluation(params, {})["eval/episode_reward"]
            print(f"PEER_POINT {started - evaluating:.0f} {frames} {reward:.1f}", flush=True)
            evaluating += time.process_time() - started

    with cached_on_disk():
        train.train(
            env,
            wrap_env_fn=wrapper.wrap_for_brax_training,
            randomization_fn=randomiser,
            run_evals=False,
            policy_params_fn=mark,
            seed=1,
            **settings,
        )
    if len(marks) > 3 and not args.evaluate:
        (start, first), (end, last) = marks[2], marks[-1]
        print(f"PEER_FPS {(last - first) / (end - start):.1f}")


if __name__ == "__main__":
    main()
