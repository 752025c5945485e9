"""The deterministic return of each env's preset after a short run. Nothing here is timed."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import last_scalar, print_row, table, train
from sf_brax.envs.sources.brax.source import ENV_NAMES

_UNRACED = sorted(set(ENV_NAMES) - {"ant", "hopper", "walker2d", "pusher", "reacher", "swimmer"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=_UNRACED, choices=ENV_NAMES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[101, 102, 103])
    parser.add_argument("--frames", type=float, default=2e6)
    args = parser.parse_args()
    print(table(["Env", *(f"Seed {seed}" for seed in args.seeds)], []), flush=True)
    frames = int(args.frames)
    for env in args.envs:
        returns = []
        for seed in args.seeds:
            with tempfile.TemporaryDirectory() as folder:
                flags = {
                    "train_for_env_steps": frames,
                    "eval_every_steps": frames,
                    "eval_agents": 32,
                }
                train(env=env, seed=seed, train_dir=folder, diagnostics=False, **flags).succeed()
                returns.append(last_scalar(Path(folder, env), "eval/episode_reward"))
        print_row([env, *returns])


if __name__ == "__main__":
    main()
