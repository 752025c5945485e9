"""Runs one part of `benchmarks.gpu_check`, and prints its section of the report as it goes."""

import argparse
import importlib.metadata
import importlib.util
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from typing import Any

from benchmarks.gpu_envs import (
    G1,
    G1_FILE,
    GO1,
    MOTION,
    PUP_FILE,
    ROOT,
    WALKERS,
    available,
    flags_of,
)
from benchmarks.harness import Command, as_flags, hardware, scalars, table

POLICIES = ROOT / "train_dir" / "gpu_check"
_REFERENCE = flags_of("walker2d:positional") | {"preset": "reference"}  # as in the peers' figures
_SMALL = {"env_agents": 256, "rollout": 8, "num_batches_per_epoch": 4}  # for a rehearsal
_PACKAGES = ("torch", "jax", "jax-cuda13-plugin", "jax-cuda12-plugin", "llvmlite", "numpy", "brax")
_TELLING = r"learns on|Engine:|local memory|CUDA graph|more slowly|Using |Cannot |Restarting"
_SHARES = ("perf/learner_wait_share", "perf/sampler_wait_share", "stats/gpu_utilization")
_TAGS = ("train/skipped_sgd_steps", *_SHARES, "stats/gpu_memory_used_mb")


class OutOfTime(BaseException):
    pass


def _version(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return f"no {package}"


def machine(device: str) -> None:
    print(f"- {hardware()}")
    print(f"- Python {platform.python_version()}, {', '.join(map(_version, _PACKAGES))}")
    if device == "gpu":
        import torch

        from sf_brax.hardware.cuda import Driver

        driver = Driver()
        card, version = driver.card(0), ".".join(map(str, driver.version))
        print(f"- A driver for CUDA {version}, with {driver.device_count()} GPUs")
        print(f"- {card.resident_threads:,} resident threads, in {card.mode.name.lower()} mode")
        print(f"- {torch.cuda.get_device_properties(0)}, for torch's CUDA {torch.version.cuda}")


def _finish(run: Command) -> None:
    """Prints the lines that say what ran. If the run fails or is out of time, all are errors."""
    try:
        run.wait()
    finally:
        run.kill()
        lines = [line for line in run.log.splitlines() if re.search(_TELLING, line)]
        print("```", *lines, "```", "", sep="\n")
        if run.process.returncode:
            print(run.log, file=sys.stderr)
    if run.process.returncode:
        raise RuntimeError(run.log.strip().rpartition("\n")[2])


def training(
    device: str,
    name: str,
    flags: Mapping[str, Any],
    seconds: float,
    frames: int = 10**9,
    module: str = "sf_brax.train",
) -> float:
    """Trains for `frames` or `seconds`, keeps the run as `name`, and returns its FPS.

    A rehearsal is for 100,000 frames.
    """
    print(f"`{' '.join(as_flags(flags))}`\n")
    limits = {"train_for_env_steps": frames, "train_for_seconds": seconds}
    if device != "gpu":
        limits = {"train_for_env_steps": 100_000}
    place = {"train_dir": POLICIES, "experiment": name, "restart_behavior": "overwrite"}
    _finish(run := Command(module, {**flags, "device": device, "seed": 101} | limits | place))
    series = scalars(POLICIES / name)
    row = {"FPS": run.fps, "Frames": int(re.findall(r"Collected \{0: (\d+)", run.log)[-1])}
    if not row["Frames"]:
        raise RuntimeError(f"No update was finished in {seconds} s:\n{run.log}")
    row["Seconds of training"] = row["Frames"] / run.fps
    row["Seconds to start"] = run.seconds_until("Heartbeat connected on Rollout")
    row |= {"Return": curve[-1][2]} if (curve := run.curve()) else {}
    row |= {tag: series[tag][-1][1] for tag in _TAGS if tag in series}
    cells = [f"{x:,.0f}" if abs(x) >= 10 else f"{x:.2g}" for x in row.values()]
    print(table(list(row), [cells]), f"\nThe policy is in `{POLICIES / name}`.\n", sep="\n")
    return run.fps


def _can_run(name: str) -> bool:
    if name not in available():
        print(f"Not measured: this bundle lacks {name}, or the node lacks the JAX to read it.")
    return name in available()


def reference(device: str) -> None:
    print("The target is 20M FPS, and over 12 times Brax's PPO, which the part `peer` times.\n")
    training(device, "walker2d", _REFERENCE, 8, 100_000_000)


def rough_terrain(device: str) -> None:
    print("The target is 1M FPS, with 200M frames in under four minutes.\n")
    if _can_run(G1):
        fps = training(device, G1, flags_of(G1) | {"env_engine": "fused"}, 12)
        print(f"At that rate, 200M frames take {200e6 / fps / 60:.1f} minutes.")


def go1(device: str) -> None:
    if _can_run(GO1):
        training(device, GO1, flags_of(GO1) | {"env_engine": "fused"}, 30, 16_000_000)


def robot_file(device: str, name: str, frames: int, seconds: float, target: str) -> None:
    print(f"The target is {target}.\n")
    if not _can_run(name):
        return
    from benchmarks.walking import behaviour

    training(device, name, flags_of(name), seconds, frames)
    run = flags_of(name) | {"train_dir": POLICIES, "experiment": name, "device": "cpu"}
    run["max_num_episodes"] = 16 if device == "gpu" else 1
    os.environ["JAX_PLATFORMS"] = "cpu"
    print("In C MuJoCo, the worst of four held commands:\n")
    print(table(["Error, m/s", "rad/s", "Falls"], [behaviour(run, with_return=False)]))


def motion(device: str) -> None:
    print("The target is 98% success within 2 cm, after 5 s.\n")
    if not _can_run(MOTION):
        return
    from benchmarks.skills import MEASURES, measured

    training(device, MOTION, flags_of(MOTION), 8, 16_000_000)
    run = flags_of(MOTION) | {"train_dir": POLICIES, "experiment": MOTION, "device": "cpu"}
    os.environ["JAX_PLATFORMS"] = "cpu"
    print("In C MuJoCo:\n")
    print(table(MEASURES, [measured(run, 64 if device == "gpu" else 1)]))


def kernels(device: str) -> None:
    if device != "gpu":
        print("Not measured: this needs a GPU.")
        return
    from benchmarks.kernel_forms import print_forms

    print("For G1 the target is 10 s to load on eight cores, and 1 s once cached.\n")
    print_forms([name for name in (G1, GO1, WALKERS[1]) if name in available()], agents=[4096])


def assembly(device: str) -> None:
    if device != "gpu":
        print("Not measured: this needs a GPU.")
    elif _can_run(GO1):
        from benchmarks.kernel_forms import print_assembly

        print_assembly(GO1)


def paths(device: str) -> None:
    """Go1 has SOAP and tied weights, and walker2d the larger products."""
    from benchmarks.gpu_paths import print_paths

    for flags in [_REFERENCE, *([flags_of(GO1)] if GO1 in available() else [])]:
        print(f"\n`{' '.join(as_flags(flags))}`\n")
        settings = flags | {"device": device, "seed": 101, "async_rl": True}
        if device == "gpu":
            print_paths(settings, 60)
        else:
            print_paths(settings | _SMALL, 2)


def _fenced(command: list[str]) -> None:
    print("```")
    try:
        subprocess.run(command, check=True, stderr=subprocess.STDOUT)
    finally:
        print("\n```")


def tests(device: str, *names: str) -> None:
    marks = "gpu" if device == "gpu" else "not gpu"
    files = [f"tests/device/test_{name}.py" for name in names]
    _fenced([sys.executable, "-u", "-m", "pytest", *files, "-v", "--tb=short", "-m", marks])


def _probe_cpu(environment: Mapping[str, str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        flags = {"env": "walker2d", "device": "cpu", "train_dir": folder, "train_for_env_steps": 1}
        _finish(Command("sf_brax.train", flags, environment))


def threads(device: str) -> None:
    """The bundle's CPU kernels are portable, so they are left aside if the node can compile."""
    has_llvm = bool(importlib.util.find_spec("llvmlite"))
    environment = {"SF_BRAX_BUNDLE": ""} if has_llvm and importlib.util.find_spec("brax") else {}
    try:
        _probe_cpu(environment)
    except RuntimeError as error:
        if not (environment and os.environ.get("SF_BRAX_BUNDLE")):
            raise
        print(f"Compiling on this node failed: {error}\n")
        _probe_cpu(environment := {})
    physics = "compiled for this CPU" if environment else "the bundle's portable kernel"
    learner = "the tuned one, compiled by llvmlite" if has_llvm else "torch's, for want of llvmlite"
    print(f"The physics is {physics}. The learner's path is {learner}.\n")
    command = [sys.executable, "-u", "-m", "benchmarks.threads"]
    command += ["--seconds=8"] if device == "gpu" else ["--seconds=15", "--threads=2"]
    subprocess.run(command, env=os.environ | environment, check=True)


def with_jax(device: str) -> None:
    if importlib.util.find_spec("brax") and importlib.util.find_spec("llvmlite"):
        tests(device, "with_jax")
    else:
        print("Not run: this needs JAX, llvmlite, and a bundle made for this Python.")


def peer(device: str) -> None:
    if device != "gpu" or not importlib.util.find_spec("brax"):
        print("Not measured: this needs a GPU, JAX and Brax.")
        return
    ask = [sys.executable, "-c", "import jax; print(jax.default_backend())"]
    if "gpu" not in subprocess.run(ask, stdout=subprocess.PIPE, text=True, check=True).stdout:
        print("Not measured: JAX has no CUDA support here.")
        return
    from benchmarks.throughput import peer_fps

    fps = peer_fps(sys.executable, "brax_ppo", "--updates=60", "--updates_per_call=20")
    print(f"{fps:,.0f} FPS at the reference settings.")


GAIN_APART = {"flags": _REFERENCE | {"serial_mode": False}, "seconds": 5}
PARTS: Mapping[str, Callable[[str], object]] = {
    "machine": machine,
    "reference": reference,
    "parity": lambda device: tests(device, "parity", "overlap", "graphs"),
    "kernels": kernels,
    "g1": rough_terrain,
    "pup_file": lambda device: robot_file(
        device, PUP_FILE, 10_000_000, 8, "to walk within 0.1 m/s after 2 s, at 5M FPS"
    ),
    "g1_file": lambda device: robot_file(
        device, G1_FILE, 30_000_000, 20, "to walk within 0.15 m/s, with no falls, after 10 s"
    ),
    "motion": motion,
    "paths": paths,
    "processes": lambda device: training(device, "processes", **GAIN_APART),
    "assembly": assembly,
    "default": lambda device: training(device, "default", {"env": "walker2d"}, 10, 100_000_000),
    "go1": go1,
    "ungraphed": lambda device: training(
        device, "ungraphed", **GAIN_APART, module="benchmarks.gpu_ungraphed"
    ),
    "threads": threads,
    "training": lambda device: tests(device, "training"),
    "jax": with_jax,
    "peer": peer,
}


def _out_of_time(*_: object) -> None:
    raise OutOfTime


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, _out_of_time)
    PARTS[args.part](args.device)
