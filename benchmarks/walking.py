"""Trains a joystick robot for a fixed time, and measures how it follows commands in C MuJoCo.

python -m benchmarks.walking --env Go1JoystickFlatTerrain --seconds 180 --seeds 101 102 103
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import COLLECTED, Command, as_flags, hardware, print_row, table
from sf_brax.hardware.limits import usable_cores

COMMANDS = ((0.5, 0, 0), (-0.4, 0, 0), (0, 0.3, 0), (0, 0, 0.7))
HEADER = ["Seed", "Frames", "FPS", "Worst error, m/s", "Worst error, rad/s", "Falls"]


def evaluated(run: dict, command: tuple, env_kwargs: str) -> dict:
    flags = as_flags(run | {"physics": "mujoco", "json": True, "env_kwargs": env_kwargs})
    words = [sys.executable, "-m", "sf_brax.evaluate", *flags, "--command", *map(str, command)]
    return json.loads(subprocess.run(words, check=True, capture_output=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="Go1JoystickFlatTerrain")
    parser.add_argument("--seconds", type=float, default=180)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--train_dir", default="train_dir/walking")
    parser.add_argument("--env_kwargs", default="{}", help="In the evaluation, to turn pushes off")
    args = parser.parse_args()
    print(f"{hardware()}\n\n{table(HEADER, [])}")
    for seed in args.seeds:
        run = {"env": args.env, "train_dir": args.train_dir, "experiment": f"{args.env}_{seed}"}
        flags = {"seed": seed, "train_for_seconds": args.seconds, "restart_behavior": "overwrite"}
        frames, fps = Command("sf_brax.train", run | flags).succeed().wait_for(COLLECTED)
        with ThreadPoolExecutor(usable_cores()) as pool:
            jobs = [pool.submit(evaluated, run, command, args.env_kwargs) for command in COMMANDS]
        results = [job.result() for job in jobs]
        errors = [f"{max(x[name] for x in results):.2f}" for name in ("linear_error", "yaw_error")]
        falls = round(sum(x["falls"] * x["episodes"] for x in results))
        episodes = sum(x["episodes"] for x in results)
        print_row([seed, int(frames), float(fps), *errors, f"{falls} of {episodes}"])


if __name__ == "__main__":
    main()
