"""Runs one part of `benchmarks.gpu_check`, and prints its section of the report as it goes."""

import argparse
import functools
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
from pathlib import Path
from typing import Any

from benchmarks.gpu_envs import ROBOTS, bundled
from benchmarks.harness import Command, as_flags, hardware, scalars, table

TARGET_FPS = 5_000_000
_PACKAGES = ("torch", "jax", "jax-cuda13-plugin", "jax-cuda12-plugin", "llvmlite", "numpy", "brax")
_TELLING = r"learns on|Engine:|local memory|CUDA graph|Using |Cannot |Restarting"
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


def training(device: str, seconds: float, module: str = "sf_brax.train", **flags: Any) -> None:
    """For 100M frames or `seconds`, whichever comes first. A rehearsal is for 100,000 frames."""
    flags = {"env": "walker2d", **flags}
    if flags["env"] == "walker2d" and flags.get("preset") == "reference":
        flags["pipeline"] = "positional"  # as in the peers' figures
    print(f"`{' '.join(as_flags(flags))}`\n")
    flags |= {"device": device, "seed": 101, "train_for_env_steps": 100_000}
    if device == "gpu":
        flags |= {"train_for_env_steps": 100_000_000, "train_for_seconds": seconds}
    with tempfile.TemporaryDirectory() as folder:
        _finish(run := Command(module, flags | {"train_dir": folder, "experiment": "run"}))
        series = scalars(Path(folder, "run"))
    row = {"FPS": run.fps, "Frames": int(re.findall(r"Collected \{0: (\d+)", run.log)[-1])}
    if not row["Frames"]:
        raise RuntimeError(f"No update was finished in {seconds} s:\n{run.log}")
    row["Seconds to start"] = run.seconds_until("Heartbeat connected on Rollout")
    row |= {"Return": curve[-1][2]} if (curve := run.curve()) else {}
    row |= {tag: series[tag][-1][1] for tag in _TAGS if tag in series}
    cells = [f"{x:,.0f}" if abs(x) >= 10 else f"{x:.2g}" for x in row.values()]
    print(table(list(row), [cells]))


def reference(device: str) -> None:
    print(f"On one H100 the target is {TARGET_FPS:,} FPS.\n")
    training(device, 40, preset="reference")


def robot(device: str, name: str) -> None:
    if os.environ.get("SF_BRAX_BUNDLE") and name not in bundled():
        print(f"Not measured: this bundle has no {name}.")
        return
    small = {"env_agents": 256, "batch_size": 1280, "num_batches_per_epoch": 4}
    sizes = {} if device == "gpu" else small
    training(device, 30, env=name, preset="reference", env_engine="fused", **sizes)
    if name == ROBOTS["go1"]:  # SOAP and tied weights
        training(device, 15, env=name, env_engine="fused")


def kernels(device: str) -> None:
    if device != "gpu":
        print("Not measured: this needs a GPU.")
        return
    from benchmarks.gpu_profile import print_kernels

    print("One step of 2048 agents.\n")
    print_kernels(bundled() if os.environ.get("SF_BRAX_BUNDLE") else [*bundled(), ROBOTS["go1"]])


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


_brief = functools.partial(training, seconds=10, preset="reference")
PARTS: Mapping[str, Callable[[str], None]] = {
    "machine": machine,
    "reference": reference,
    "parity": lambda device: tests(device, "parity", "graphs"),
    **{part: functools.partial(robot, name=name) for part, name in ROBOTS.items()},
    "kernels": kernels,
    "default": lambda device: training(device, 10),
    "serial": functools.partial(_brief, serial_mode=True),
    "bf16": functools.partial(_brief, precision="bf16"),
    "ungraphed": functools.partial(_brief, module="benchmarks.gpu_ungraphed"),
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
