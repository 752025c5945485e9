"""Two one-core ranks in separate network namespaces, beside one. It needs root and iproute2."""

import argparse
import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Command, hardware, last_scalar, print_row, table
from sf_brax.runs.resolve import resolve

HEADER = [
    "Preset",
    "One rank, FPS",
    "Two ranks, FPS",
    "Of linear",
    "Bytes per update",
    "Collectives",
]
ROWS = {
    "reference": {"preset": "reference"},
    "tuned": {"preset": "tuned"},
    "tuned, serial": {"preset": "tuned", "serial_mode": True, "async_rl": False},
}
_OTHER_COLLECTIVES = 6  # a meeting, the valid share, three sets of moments, and the weights
_ADDRESSES = ("10.213.0.1", "10.213.0.2")


def ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True)


@contextlib.contextmanager
def namespaces() -> Iterator[list[str]]:
    """Two hosts with a cable between them, and no other network."""
    names = [f"sf_brax_{os.getpid()}_{k}" for k in range(2)]
    with contextlib.ExitStack() as stack:
        for name in names:
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
        ip(f"link add cable netns {names[0]} type veth peer name cable netns {names[1]}")
        for name, address in zip(names, _ADDRESSES, strict=True):
            ip(f"-n {name} address add {address}/24 dev cable")
            ip(f"-n {name} link set cable up")
            ip(f"-n {name} link set lo up")
        yield names


def measure(hosts: list[str], row: str, seconds: float) -> tuple[float, float]:
    """The total FPS, and the bytes that each rank puts into collectives per update."""
    cores, runs = sorted(os.sched_getaffinity(0)), []
    with tempfile.TemporaryDirectory() as folder:
        flags = {
            "env": "walker2d",
            "pipeline": "positional",
            "seed": 0,
            "device": "cpu",
            **ROWS[row],
        }
        flags |= {"train_dir": folder, "train_for_seconds": seconds}
        for rank, host in enumerate(hosts):
            place = {"RANK": str(rank), "WORLD_SIZE": str(len(hosts))}
            place |= {"MASTER_ADDR": _ADDRESSES[0], "MASTER_PORT": "29500"}
            wrapper = ["ip", "netns", "exec", host, "taskset", "--cpu-list", str(cores[rank])]
            runs.append(Command("sf_brax.train", flags, place, wrapper))
        for run in runs:
            run.succeed()
        sent = last_scalar(Path(folder, "walker2d"), "perf/bytes_per_update") if hosts[1:] else 0
    return runs[0].fps, sent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=8, help="of training, for each figure")
    parser.add_argument("--rows", nargs="+", default=list(ROWS), choices=ROWS)
    args = parser.parse_args()
    if os.geteuid() or len(os.sched_getaffinity(0)) < 2:
        parser.error("this needs root, to make network namespaces, and two cores")
    print(hardware(), table(HEADER, []), sep="\n", flush=True)
    with namespaces() as hosts:
        for row in args.rows:
            (one, _), (two, sent) = (measure(hosts[:n], row, args.seconds) for n in (1, 2))
            batch = resolve({"env": "walker2d", "pipeline": "positional", **ROWS[row]}).batch
            count = batch.sgd_steps + _OTHER_COLLECTIVES
            print_row([row, one, two, f"{two / one / 2:.0%}", sent, count])


if __name__ == "__main__":
    main()
