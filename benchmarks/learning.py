"""Trains with the tuned preset on several seeds, and plays the policies in stock Brax.

Each seed is played as it was when its `--seconds` were up, start-up included, and at its end. The
runs stay in `--results`, for `benchmarks.curves`.
"""

import argparse
import json
import re
from pathlib import Path

from benchmarks.curves import RESULTS, training_curve
from benchmarks.harness import Command, hardware, print_row, table, train
from benchmarks.stock_play import StockPlayer
from sf_brax.runs.resolve import resolve

HEADER = ["Seed", "Frames", "Seconds", "Return in stock Brax", "Episode length"]
_MILESTONE = r"Saving a milestone (.*_(\d+)\.pth)"


def last_milestone(run: Command, seconds: float) -> tuple[int, float, Path]:
    found = [(at, m) for at, line in run.lines if (m := re.search(_MILESTONE, line))]
    at, match = max((pair for pair in found if pair[0] <= seconds), key=lambda pair: pair[0])
    return int(match[2]), at, Path(match[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="walker2d")
    parser.add_argument("--pipeline", help="default: the env's")
    parser.add_argument("--seeds", nargs="+", type=int, default=[101, 102, 103])
    parser.add_argument("--frames", type=float, default=100e6)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--vel_damping", type=float, help="0 mends walker2d and hopper")
    args = parser.parse_args()
    kwargs = {} if args.vel_damping is None else {"vel_damping": args.vel_damping}
    env = {"env": args.env} | ({"pipeline": args.pipeline} if args.pipeline else {})
    damping = [f"vel_damping_{x:g}" for x in kwargs.values()]
    config, name, policies = resolve(env), "_".join([*env.values(), *damping]), []
    for seed in args.seeds:
        folder = args.results / f"{name}_{seed}"
        run = train(
            **env,
            env_kwargs=json.dumps(kwargs),
            seed=seed,
            train_dir=args.results,
            experiment=folder.name,
            restart_behavior="overwrite",
            train_for_env_steps=int(args.frames) - config.batch.samples,  # it stops once past that
            save_milestones_sec=5,
        ).succeed()
        curve = training_curve(run, folder)
        curve.save(args.results, name, f"sf_brax_{seed}")
        if curve.seconds[-1] > args.seconds:
            policies.append((seed, folder, *last_milestone(run, args.seconds)))
        policies.append((seed, folder, curve.frames[-1], curve.seconds[-1], None))
    print(hardware(), table(HEADER, []), sep="\n", flush=True)
    player = StockPlayer(args.env, config.env.pipeline, args.vel_damping)
    for seed, folder, frames, seconds, checkpoint in policies:
        play = player.play(folder, checkpoint=checkpoint)
        print_row([str(seed), frames, seconds, play.returns.mean(), play.lengths.mean()])


if __name__ == "__main__":
    main()
