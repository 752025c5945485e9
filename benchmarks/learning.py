"""Trains with the default command on several seeds, and plays each checkpoint in stock Brax.

Other flags go to the trainer. Each run is stopped at every `--frames` mark to be played, then
resumed; its seconds include those start-ups.
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.harness import hardware, table, train
from benchmarks.stock_play import StockPlayer
from sf_brax.config.resolve import resolve
from sf_brax.config.settings import OPTIONS

HEADER = ["Seed", "Frames", "Seconds", "Training return", "Return in stock Brax", "Episode length"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--env", default="walker2d")
    parser.add_argument("--seeds", nargs="+", type=int, default=[101, 102, 103])
    parser.add_argument("--frames", nargs="+", type=float, default=[30e6])
    parser.add_argument("--train_dir", type=Path, help="keeps the runs")
    args, others = parser.parse_known_args()
    flags = dict(flag.removeprefix("--").split("=", 1) for flag in others)
    print(hardware(), table(HEADER, []), sep="\n")
    typed = {name: OPTIONS[name].parse(value) for name, value in flags.items()}
    player, batch = None, resolve({"env": args.env, **typed}).batch.samples
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.train_dir or Path(scratch)
        for seed in args.seeds:
            name, seconds = f"{args.env}_{seed}", 0.0
            for frames in args.frames:
                limit = int(frames) - batch  # a run stops once past it, so this stays within
                settings = {"env": args.env, "seed": seed, "train_for_env_steps": limit, **flags}
                run = train(train_dir=folder, experiment=name, **settings).succeed()
                spent, trained, reward = run.curve()[-1]
                seconds += spent
                pipeline = json.loads((folder / name / "config.json").read_text())["pipeline"]
                player = player or StockPlayer(args.env, pipeline)
                play = player.play(folder / name)
                figures = (trained, seconds, reward, play.returns.mean(), play.lengths.mean())
                row = [seed, *(f"{figure:,.0f}" for figure in figures)]
                print(table(HEADER, [row]).splitlines()[-1], flush=True)


if __name__ == "__main__":
    main()
