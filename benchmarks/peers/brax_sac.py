"""Brax's SAC on a Playground env, with Playground's wrapper and published settings.

Prints `PEER_FPS x` for its fastest epoch, by its own clock, which leaves out evaluations.
"""

import argparse
import functools
from typing import Any

from benchmarks.peers import brax_shim
from sf_brax.envs.engines.xla import cached_on_disk
from sf_brax.envs.libraries import quiet
from sf_brax.envs.sources.playground.loading import stock_env
from sf_brax.envs.spec import EnvSpec

_EPOCHS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", required=True)
    for name in ("frames", "width", "batch_size", "steps_per_128_frames", "replay_size"):
        parser.add_argument(f"--{name}", type=int, required=True)
    args = parser.parse_args()
    brax_shim.apply()
    with quiet():
        from brax.training.agents.sac import networks, train
        from mujoco_playground import wrapper
        from mujoco_playground.config import dm_control_suite_params

        env = stock_env(EnvSpec(args.env, "mjx"), "jax")
    settings = dm_control_suite_params.brax_sac_config(args.env).to_dict()
    del settings["num_resets_per_eval"]  # only PPO takes it
    layers = settings["network_factory"] | {"hidden_layer_sizes": (args.width,) * 2}
    settings |= {
        "num_timesteps": settings["min_replay_size"] + args.frames,
        "num_evals": _EPOCHS + 1,
        "num_eval_envs": 1,
        "network_factory": functools.partial(networks.make_sac_networks, **layers),
        "batch_size": args.batch_size,
        "grad_updates_per_step": args.steps_per_128_frames,
        "max_replay_size": args.replay_size,
    }
    rates: list[float] = []

    def note(frames: int, metrics: Any) -> None:
        rates.extend([metrics["training/sps"]] if frames else [])

    with cached_on_disk():
        train.train(env, wrap_env_fn=wrapper.wrap_for_brax_training, progress_fn=note, **settings)
    print(f"PEER_FPS {max(rates[1:]):.1f}")


if __name__ == "__main__":
    main()
