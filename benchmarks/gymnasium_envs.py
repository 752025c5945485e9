"""Returns of the default command on Gymnasium's classics: `python -m benchmarks.gymnasium_envs`."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import hardware, print_row, scalars, table, train

GOALS = {"CartPole-v1": 475, "Pendulum-v1": -200}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=list(GOALS), choices=GOALS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    args = parser.parse_args()
    print(hardware())
    print(table(["Env", "Seed", "Goal first reported at", "Final return", "Frames/s"], []))
    for name in args.envs:
        for seed in args.seeds:
            with tempfile.TemporaryDirectory() as folder:
                run = train(env=f"gymnasium:{name}", seed=seed, train_dir=folder).succeed()
                returns = scalars(Path(folder, name))["reward/reward"]
            reached = next((frames for frames, mean in returns if mean >= GOALS[name]), "never")
            print_row([name, seed, reached, returns[-1][1], run.fps])


if __name__ == "__main__":
    main()
