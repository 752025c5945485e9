"""Trains a task with its own preset, and measures its success in C MuJoCo, without pushes.

python -m benchmarks.skills --env motion:g1.urdf --env_kwargs '{"motion.file": "dance.npz"}'
python -m benchmarks.skills --env recover:go2.urdf --seeds 101 102

Further flags go to the training.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import as_flags, hardware, print_row, table
from benchmarks.walking import trained

MEASURES = ("success", "body_error", "root_error")


def measured(run: dict, episodes: int) -> list[str]:
    """Its figures, of `MEASURES`. An arm is never pushed."""
    flags = run | {"physics": "mujoco", "json": True, "max_num_episodes": episodes}
    flags["env_kwargs"] = "{}" if run["env"].startswith("lift:") else '{"random.push": 0}'
    words = [sys.executable, "-m", "sf_brax.evaluate", *as_flags(flags)]
    figures = json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout)
    return [f"{figures[name]:.3f}" if name in figures else "" for name in MEASURES]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--env", required=True)
    parser.add_argument("--env_kwargs", default="{}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[101])
    parser.add_argument("--episodes", type=int, default=256)
    parser.add_argument("--train_dir", default="train_dir/skills")
    args, more = parser.parse_known_args()
    print(f"{hardware()}\n\n{table(['Seed', 'Frames', 'FPS', 'Peak GB', *MEASURES], [])}")
    for seed in args.seeds:
        name = f"{Path(args.env.replace(':', '/')).stem}_{seed}"
        run = {"env": args.env, "train_dir": args.train_dir, "experiment": name}
        new = {"env_kwargs": args.env_kwargs, "seed": seed, "restart_behavior": "overwrite"}
        print_row([seed, *trained(run | new, more), *measured(run, args.episodes)])


if __name__ == "__main__":
    main()
