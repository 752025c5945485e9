"""What a frame teaches an asynchronous run, beside a synchronous one. Nothing here is timed."""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.harness import print_row, scalars, table, train

_MARKS = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="walker2d")
    parser.add_argument("--seeds", nargs="+", type=int, default=[101, 102, 103])
    parser.add_argument("--frames", type=float, default=12e6)
    parser.add_argument("--env_kwargs", default='{"vel_damping": 0}')
    args = parser.parse_args()
    period = int(args.frames) // _MARKS
    marks = [f"{(k + 1) * period / 1e6:g}M" for k in range(_MARKS)]
    print(table(["Mean (least to most) at", *marks], []), flush=True)
    for name, is_async in (("Asynchronous", True), ("Synchronous", False)):
        curves = []
        for seed in args.seeds:
            with tempfile.TemporaryDirectory() as folder:
                flags = {"env": args.env, "seed": seed, "async_rl": is_async, "diagnostics": False}
                flags |= {"env_kwargs": args.env_kwargs, "pipeline": "positional"}
                limits = {"train_for_env_steps": _MARKS * period, "eval_every_steps": period}
                train(train_dir=folder, **flags, **limits).succeed()
                evaluations = scalars(Path(folder, args.env))["eval/episode_reward"]
            curves.append([reward for _, reward in evaluations[:_MARKS]])
        cells = [
            f"{statistics.fmean(x):,.0f} ({min(x):,.0f} to {max(x):,.0f})"
            for x in zip(*curves, strict=True)
        ]
        print_row([name, *cells])


if __name__ == "__main__":
    main()
