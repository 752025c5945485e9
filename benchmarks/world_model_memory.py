"""The world model's memory, and its wait for data, on recordings of several sizes."""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.curves import RESULTS
from benchmarks.harness import Command, hardware, print_row, scalars, table

HEADER = [
    "Steps",
    "On disk, MB",
    "Recorded steps/s",
    "Recording, MB",
    "Training, MB",
    "Waiting for data",
]


def peak_megabytes(run: Command) -> float:
    """Waits for the process. The kernel's own high-water mark misses no spike."""
    _, status, usage = os.wait4(run.process.pid, 0)
    run.process.returncode = os.waitstatus_to_exitcode(status)
    if run.wait() not in (0, 143):
        raise RuntimeError(run.log)
    return usage.ru_maxrss / 1000


def measure(source: Path, steps: int, train_steps: int, folder: Path) -> list[float | str]:
    flags = {"train_dir": source.parent, "experiment": source.name, "output": folder / "data"}
    run = Command("sf_brax.world_model record", flags | {"steps": steps})
    recording = peak_megabytes(run)
    rate = steps / (time.monotonic() - run.started)
    size = sum(path.stat().st_size for path in folder.glob("data/*.npy")) / 1e6
    flags = {"train_dir": folder, "experiment": "model", "dataset": folder / "data"}
    run = Command("sf_brax.world_model train", flags | {"eval_every_steps": train_steps})
    run.wait_for("Eval at step", timeout=3600)
    run.process.terminate()
    training = peak_megabytes(run)
    waits = [share for _, share in scalars(folder / "model")["perf/dataloader_wait_frac"]]
    return [steps, size, rate, recording, training, f"{statistics.fmean(waits):.2%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", type=Path, default=RESULTS / "walker2d_101")
    parser.add_argument("--steps", nargs="+", type=float, default=[2e6, 24e6])
    parser.add_argument("--train_steps", type=int, default=1200, help="past a change of buffer")
    args = parser.parse_args()
    print(hardware(), table(HEADER, []), sep="\n", flush=True)
    for steps in args.steps:
        with tempfile.TemporaryDirectory(dir=args.run.parent) as folder:
            print_row(measure(args.run, int(steps), args.train_steps, Path(folder)))


if __name__ == "__main__":
    main()
