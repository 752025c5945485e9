"""Trains for an hour and watches the memory, open files and threads of all the run's processes.

Batches are small and saves frequent, so that a leak per update or per save would show. Time in
which the run is suspended does not count.
"""

import argparse
import re
import sys
import tempfile
import time

import psutil

from benchmarks.harness import FRAMES, hardware, table, train

FLAGS = {
    "env": "walker2d",
    "pipeline": "positional",
    "device": "cpu",
    "env_agents": 64,
    "num_batches_per_epoch": 2,
}
FLAGS |= {"train_for_env_steps": 10**12, "save_every_sec": 2, "max_restarts": 0}
ROWS = 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    args = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        run = train(train_dir=folder, **FLAGS)
        try:
            run.wait_for(FRAMES, 3)
            top, awake = psutil.Process(run.process.pid), 0.0
            while len(rows) <= ROWS:
                if awake >= len(rows) * args.minutes * 60 / ROWS:
                    family = run.family()
                    sums = [
                        (p.memory_info().rss / 1e6, p.num_fds(), p.num_threads()) for p in family
                    ]
                    counts = [
                        awake / 60,
                        int(re.findall(FRAMES, run.log)[-1]),
                        run.log.count("Saving"),
                    ]
                    rows.append([*counts, *map(sum, zip(*sums, strict=True))])
                started = time.monotonic()
                time.sleep(1)
                if run.process.poll() is not None:
                    sys.exit(f"The run ended:\n{run.log[-3000:]}")
                if top.status() != psutil.STATUS_STOPPED:
                    awake += time.monotonic() - started
        finally:
            run.kill()
    header = ["Minutes", "Frames", "Saves", "Memory, MB", "Open files", "Threads"]
    print(hardware(), table(header, [[f"{x:,.0f}" for x in row] for row in rows]), sep="\n")
    settled, last = rows[1], rows[-1]
    if last[3] > 1.03 * settled[3] or last[4] > settled[4] + 2 or last[5] > settled[5]:
        sys.exit("Not flat.")


if __name__ == "__main__":
    main()
