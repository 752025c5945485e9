"""Training FPS on walker2d, on the CPU at the reference settings, against `--num_threads`."""

import argparse

from benchmarks.harness import hardware, print_row, table
from benchmarks.throughput import measure
from sf_brax.hardware.limits import usable_cores


def main() -> None:
    cores = usable_cores()
    doubling = sorted({cores, *(2**k for k in range(cores.bit_length()))})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=doubling)
    parser.add_argument("--seconds", type=float, default=10, help="of training, for each row")
    args = parser.parse_args()
    print(hardware(), end="\n\n")
    print(table(["Threads", "FPS", "Over the first row", "Peak memory, MB"], []), flush=True)
    first = 0.0
    for count in args.threads:
        result = measure(args.seconds, num_threads=count)
        first = first or result.fps
        print_row([count, result.fps, f"{result.fps / first:.2f}", result.megabytes])


if __name__ == "__main__":
    main()
