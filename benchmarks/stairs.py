"""Trains a robot on rough ground, then a blind student, and sends both up and down real stairs.

python -m benchmarks.stairs --robot go2 --seconds 240 --student_seconds 60

The stairs are boxes, with upright risers, which training's height field cannot have. The bundle's
own run.py drives the robot, in plain MuJoCo. Returns are in C MuJoCo, on the hardest level.
Running it again goes on from the runs that are there. Further flags go to the student's training.
"""

import argparse
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mujoco
import numpy as np

from benchmarks.harness import Command, hardware, print_row, table
from benchmarks.own_robots import FILES, env_of
from benchmarks.walking import evaluated, trained
from sf_brax.runs import checkpoint_files
from sf_brax.tools.bundle import run as controller

ROUGH = {"terrain.kind": "rough"}
STEPS, TREAD, LANDING, FIRST, WIDTH = 6, 0.3, 1.2, 1.0, 4.0
LENGTH = LANDING + 2 * (STEPS - 1) * TREAD
SPEED, TRIALS = 0.5, 20


def with_stairs(bundle: Path, rise: float) -> dict:
    """Writes a model with a floor and a flight up and down. Returns the description that has it."""
    about = json.loads((bundle / "policy.json").read_text())
    spec = mujoco.MjSpec.from_file(str(bundle / about["model"]))
    floor = spec.geom("ground")
    floor.type, floor.hfieldname, floor.size = mujoco.mjtGeom.mjGEOM_PLANE, "", [0, 0, 1]
    for k in range(STEPS):
        step = spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, contype=1, conaffinity=0)
        step.size = [LENGTH / 2 - k * TREAD, WIDTH / 2, rise / 2]
        step.pos = [FIRST + LENGTH / 2, 0, (k + 0.5) * rise]
    spec.compile()
    (bundle / "stairs.xml").write_text(spec.to_xml())
    return about | {"model": "stairs.xml"}


def furthest(bundle: Path, about: dict, seed: int) -> tuple[float, float]:
    """How high and how far it gets, in twice the time that its command would take."""
    robot, policy = controller.Simulation(about, bundle), controller.Controller(about, bundle)
    luck, qpos = np.random.default_rng(seed), robot.data.qpos
    half = luck.uniform(-0.1, 0.1)
    qpos[:2], qpos[3:7] = luck.uniform(-0.3, 0.3, 2), [np.cos(half), 0, 0, np.sin(half)]
    robot.release()
    robot.forget()
    heights = [qpos[2]]
    while robot.now() < 2 * (2 * FIRST + LENGTH) / SPEED and qpos[0] < 2 * FIRST + LENGTH:
        if not policy.is_safe(sensors := robot.read(), robot.now()):
            break
        heading = np.arctan2(robot.data.xmat[1, 3], robot.data.xmat[1, 0])
        command = np.array([SPEED, 0, np.clip(-2 * heading, -0.5, 0.5)])  # as a driver would steer
        robot.write(policy.limited(policy.act(policy.observe(sensors, command)), sensors))
        heights.append(qpos[2])
    return max(heights) - heights[0], qpos[0] * (not policy.fault)


def climbs(run: dict, rise: float) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        bundle = Path(scratch, "bundle")
        Command("sf_brax.export", run | {"bundle": bundle, "stress_episodes": 0}).succeed()
        about = with_stairs(bundle, rise)
        heights, ends = np.array([furthest(bundle, about, seed) for seed in range(TRIALS)]).T
    is_up = heights > (STEPS - 1) * rise
    return [f"{x.sum()} of {TRIALS}" for x in (is_up, is_up & (ends >= 2 * FIRST + LENGTH))]


def measured(run: dict, rise: float) -> list:
    result = evaluated(run, [], ROUGH | {"terrain.levels": 1})
    frames = checkpoint_files.frames(
        checkpoint_files.every(Path(run["train_dir"], run["experiment"]))[-1]
    )
    figures = [f"{result[name]:.2f}" for name in ("return", "linear_error", "yaw_error")]
    falls = f"{round(result['falls'] * result['episodes'])} of {result['episodes']}"
    return [run["experiment"], frames, *figures, falls, *climbs(run, rise)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--robot", choices=FILES, default="go2")
    parser.add_argument("--seconds", type=float, default=240)
    parser.add_argument("--student_seconds", type=float, default=60)
    parser.add_argument("--rise", type=float, default=0.1)
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument("--train_dir", default="train_dir/stairs")
    args, for_student = parser.parse_known_args()
    place = {"env": env_of(args.robot), "train_dir": args.train_dir}
    teacher, student = (place | {"experiment": name} for name in ("teacher", "student"))
    for run, seconds, flags, more in [
        (teacher, args.seconds, {"env_kwargs": json.dumps(ROUGH)}, []),
        (student, args.student_seconds, {"teacher": "teacher"}, for_student),
    ]:
        if seconds:
            trained(run | flags | {"seed": args.seed, "train_for_seconds": seconds}, more)
    header = ["Policy", "Frames", "Return", "m/s", "rad/s", "Falls", "Gets up", "And down"]
    print(f"{hardware()}\n\n{table(header, [])}")
    with ThreadPoolExecutor(2) as pool:
        for row in pool.map(lambda run: measured(run, args.rise), (teacher, student)):
            print_row(row)


if __name__ == "__main__":
    main()
