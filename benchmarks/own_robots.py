"""Trains makers' robots from their files with no settings, and measures them in C MuJoCo.

pip install --no-deps example-robot-data
python -m benchmarks.own_robots --robots go1 go2 solo12 hyq --seconds 60

The columns are those of `benchmarks.walking`. The first also has the seconds from the command to
the first frame, which is a cold start if SF_BRAX_CACHE is empty.
"""

import argparse
import importlib.metadata
import re
from datetime import datetime
from pathlib import Path

from benchmarks.harness import hardware, print_row, table
from benchmarks.walking import HEADER, behaviour, trained

_URDFS = "example-robot-data", "cmeel.prefix/share/example-robot-data/robots"
_MJCFS = "playground", "mujoco_playground/_src/locomotion"
FILES = {
    "go1": (*_MJCFS, "go1/xmls/go1_mjx.xml"),
    "go2": (*_URDFS, "go2_description/urdf/go2.urdf"),
    "solo12": (*_URDFS, "solo_description/robots/solo12.urdf"),
    "hyq": (*_URDFS, "hyq_description/robots/hyq_no_sensors.urdf"),
    "b1": (*_URDFS, "b1_description/urdf/b1.urdf"),
    "g1": (*_MJCFS, "g1/xmls/g1_mjx_feetonly.xml"),
    "g1_urdf": (*_URDFS, "g1_description/urdf/g1_29dof_rev_1_0.urdf"),
    "t1": (*_MJCFS, "t1/xmls/t1_mjx_feetonly.xml"),
}


def env_of(robot: str) -> str:
    package, *parts = FILES[robot]
    return f"velocity:{importlib.metadata.distribution(package).locate_file(Path(*parts))}"


def seconds_to_start(run: Path, started: datetime) -> float:
    ready = re.findall(r"\[(.*?)\].* Heartbeat connected", (run / "sf_log.txt").read_text())[-1]
    return (datetime.fromisoformat(ready) - started).total_seconds()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--robots", nargs="+", choices=FILES, default=list(FILES)[:4])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument("--train_dir", default="train_dir/own_robots")
    args, more = parser.parse_known_args()
    print(f"{hardware()}\n\n{table(['Robot', 'Start, s', *HEADER[1:]], [])}")
    for robot in args.robots:
        run = {"env": env_of(robot), "train_dir": args.train_dir, "experiment": robot}
        flags = {"seed": args.seed, "train_for_seconds": args.seconds}
        started = datetime.now()
        figures = trained(run | flags | {"restart_behavior": "overwrite"}, more)
        start = seconds_to_start(Path(args.train_dir, robot), started)
        print_row([robot, start, *figures, *behaviour(run, with_return=False)])


if __name__ == "__main__":
    main()
