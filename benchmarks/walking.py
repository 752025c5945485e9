"""Trains a joystick robot for a fixed time, and measures how it follows commands in C MuJoCo.

python -m benchmarks.walking --env Go1JoystickFlatTerrain --seconds 180 --seeds 101 102 103

Further flags go to the training. Pushes are off in the evaluation. The return is for the env's own
commands, and without randomisation too. Rough terrain has an edge, which a robot that follows its
command can reach within an episode. That counts as a fall, and the table says how many did.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.harness import COLLECTED, Command, as_flags, hardware, print_row, table
from sf_brax.hardware.limits import usable_cores

COMMANDS = ((0.5, 0, 0), (-0.4, 0, 0), (0, 0.3, 0), (0, 0, 0.7))
HEADER = ["Seed", "Frames", "FPS", "Peak GB", "m/s", "rad/s", "Falls"]
EDGE = 10.0  # metres from the middle of Playground's rough terrain


def trained(flags: dict, more: list[str]) -> list:
    """Its frames, its FPS, and the largest sum of its processes' resident sizes."""
    run = Command(" ".join(["sf_brax.train", *more]), flags)
    peak = run.peak_bytes(every=2)
    frames, fps = run.succeed().wait_for(COLLECTED)
    return [int(frames), float(fps), f"{peak / 1e9:.1f}"]


def evaluated(run: dict, more: list[str], settings: dict | None = None) -> dict:
    flags = run | {"physics": "mujoco", "json": True}
    if run["env"].startswith("velocity:"):
        flags["env_kwargs"] = json.dumps({**(settings or {}), "random.push": 0.0})
    elif not run["env"].startswith("Go1"):  # its pushes are off as it is
        flags["env_kwargs"] = '{"push_config.enable": false}'
    words = [sys.executable, "-m", "sf_brax.evaluate", *as_flags(flags), *more]
    return json.loads(subprocess.run(words, check=True, capture_output=True).stdout)


def over_the_edge(trajectories: Path) -> int:
    with np.load(trajectories) as saved:
        fell, steps = saved["fell"], saved["steps"]
        places = saved["qpos"][np.arange(len(steps)), steps - 1, :2]
    return int((fell & (abs(places).max(1) > EDGE)).sum())


def behaviour(run: dict, with_return: bool) -> list[str]:
    with ThreadPoolExecutor(usable_cores()) as pool, tempfile.TemporaryDirectory() as folder:
        paths = {Path(folder, f"{k}.npz"): command for k, command in enumerate(COMMANDS)}
        trials = [
            ["--command", *map(str, command), "--save_trajectories", str(path)]
            for path, command in paths.items()
        ]
        trials += [["--domain_randomization=False"]] * with_return
        results = list(pool.map(lambda more: evaluated(run, more), trials))
        beyond = sum(map(over_the_edge, paths)) if "Rough" in run["env"] else 0
    held, free = results[: len(COMMANDS)], results[len(COMMANDS) :]
    errors = [f"{max(x[name] for x in held):.2f}" for name in ("linear_error", "yaw_error")]
    falls = round(sum(x["falls"] * x["episodes"] for x in held))
    fallen = f"{falls} of {sum(x['episodes'] for x in held)}"
    fallen += f", {beyond} over the edge" * bool(beyond)
    return [*errors, fallen, *(f"{x['return']:.1f}" for x in free)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="Go1JoystickFlatTerrain")
    parser.add_argument("--seconds", type=float, default=180)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--train_dir", default="train_dir/walking")
    parser.add_argument("--with_return", action="store_true")
    args, more = parser.parse_known_args()
    print(f"{hardware()}\n\n{table(HEADER + ['Return'] * args.with_return, [])}")
    for seed in args.seeds:
        run = {"env": args.env, "train_dir": args.train_dir, "experiment": f"{args.env}_{seed}"}
        flags = {"seed": seed, "train_for_seconds": args.seconds, "restart_behavior": "overwrite"}
        print_row([seed, *trained(run | flags, more), *behaviour(run, args.with_return)])


if __name__ == "__main__":
    main()
