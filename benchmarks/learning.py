"""Trains walker2d or hopper with the default command, and plays the policies in C MuJoCo.

Each seed is played as it was after each of `--seconds` of training, which leave out the start-up.
The runs stay in `--results`, for `benchmarks.curves`.
"""

import argparse
import re
from pathlib import Path

import numpy as np

from benchmarks import mujoco_play
from benchmarks.curves import RESULTS, training_curve
from benchmarks.gait import GAIT_HEADER, gait
from benchmarks.harness import Command, hardware, print_row, table, train
from benchmarks.stock_play import NumpyPolicy
from sf_brax.envs.loading import load_env
from sf_brax.envs.spec import EnvSpec

HEADER = ["Seed", "Seconds", "Frames", "Return", "Falls of 64", "Sampled", *GAIT_HEADER]
_MILESTONE = r"Saving a milestone (.*_(\d+)\.pth)"


def last_milestone(run: Command, seconds: float) -> tuple[float, int, Path]:
    """This gives its seconds of training, its frames and its file."""
    begun = max(at for at, line in run.lines if "Heartbeat connected" in line)
    found = [(at - begun, m) for at, line in run.lines if (m := re.search(_MILESTONE, line))]
    at, match = max((pair for pair in found if pair[0] <= seconds), key=lambda pair: pair[0])
    return at, int(match[2]), Path(match[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="walker2d", choices=("walker2d", "hopper"))
    parser.add_argument("--seeds", nargs="+", type=int, default=[101, 102, 103])
    parser.add_argument("--seconds", nargs="+", type=float, default=[15, 60])
    parser.add_argument("--results", type=Path, default=RESULTS)
    args, policies = parser.parse_args(), []
    for seed in args.seeds:
        folder = args.results / f"{args.env}_{seed}"
        place = {"train_dir": args.results, "experiment": folder.name}
        saves = {"save_milestones_sec": 0.5, "save_best_every_sec": 1}
        limit = {"train_for_seconds": max(args.seconds), "restart_behavior": "overwrite"}
        run = train(env=args.env, seed=seed, **place, **saves, **limit).succeed()
        training_curve(run, folder).save(args.results, args.env, f"sf_brax_{seed}")
        policies += [(seed, folder, *last_milestone(run, seconds)) for seconds in args.seconds]
    print(hardware(), table(HEADER, []), sep="\n", flush=True)
    env = load_env(EnvSpec(args.env, "mjx"))
    for seed, folder, seconds, frames, checkpoint in policies:
        model, policy = env.sys.mj_model, NumpyPolicy(folder, checkpoint)
        episodes = sorted(mujoco_play.play(model, policy, 64, False), key=lambda x: x.total)
        falls = sum(len(each.poses) < mujoco_play.TIME_LIMIT for each in episodes)
        returns = (
            np.mean([x.total for x in episodes]),
            falls,
            mujoco_play.mujoco_return(model, policy),
        )
        cells = gait(model, episodes[len(episodes) // 2].poses, float(env.dt)).cells()
        print_row([str(seed), f"{seconds:.1f}", f"{frames / 1e6:.1f}M", *returns, *cells])


if __name__ == "__main__":
    main()
