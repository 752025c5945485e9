"""Brax's PPO at the reference settings. Prints `PEER_FPS x`, with compilation left out.

Brax's PPO cannot share layers between actor and critic, so each is a 256-128-64 network.
"""

import argparse
import functools
import time
from typing import Any

import jax

from benchmarks.peers import brax_shim
from sf_brax.envs.libraries import import_brax_envs

FRAMES_PER_UPDATE = 2048 * 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=3, help="to time")
    parser.add_argument("--updates_per_call", type=int, default=1, help="more suits a GPU")
    args = parser.parse_args()
    envs = import_brax_envs()
    brax_shim.apply()
    from brax.training.agents.ppo import networks, train

    marks = []

    def mark(frames: int, make_policy: Any, params: Any) -> None:
        jax.block_until_ready(params)
        marks.append((time.monotonic(), frames))

    calls = 2 + args.updates // args.updates_per_call  # the first two compile
    layers = (256, 128, 64)
    train.train(
        envs.get_environment("walker2d", backend="positional"),
        num_timesteps=calls * args.updates_per_call * FRAMES_PER_UPDATE,
        num_evals=calls + 1,
        run_evals=False,
        num_envs=2048,
        episode_length=1000,
        unroll_length=32,
        batch_size=1024,
        num_minibatches=2,
        num_updates_per_batch=5,
        learning_rate=3e-4,
        discounting=0.99,
        reward_scaling=0.01,
        clipping_epsilon=0.2,
        entropy_cost=0.0,
        max_grad_norm=1.0,
        normalize_observations=True,
        network_factory=functools.partial(
            networks.make_ppo_networks,
            policy_hidden_layer_sizes=layers,
            value_hidden_layer_sizes=layers,
            activation=jax.nn.elu,
        ),
        policy_params_fn=mark,
    )
    (start, first), (end, last) = marks[-(calls - 1)], marks[-1]
    print(f"PEER_FPS {(last - first) / (end - start):.1f}")


if __name__ == "__main__":
    main()
