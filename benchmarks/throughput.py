"""Training FPS on walker2d at the reference settings, beside the peers and the matmul limit."""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks.harness import as_flags, hardware, last_scalar, table, train
from benchmarks.limit import Gauge, matmul_limit
from sf_brax.kernel.target import cpu_has_bf16

REFERENCE = {"env": "walker2d", "pipeline": "positional", "preset": "reference", "device": "cpu"}
FLOP_PER_FRAME = 1.47e6  # one pass to act, and five forwards and backwards to learn


@dataclass(frozen=True)
class Result:
    fps: float
    megabytes: float


def peer_fps(python: str, module: str, *flags: str) -> float:
    command = [python, "-m", f"benchmarks.peers.{module}", *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    if not (found := re.search(r"PEER_FPS (\S+)", result.stdout)):
        raise RuntimeError(f"{module} failed:\n{result.stderr[-2000:]}")
    return float(found[1])


def engine_fps(python: str, frames: int = 24 * 65536) -> float:
    """Sample Factory's runner on our env, in its faster placement, between its own log lines."""
    rates = []
    for placement in ({}, {"serial_mode": True, "async_rl": False}):
        with tempfile.TemporaryDirectory() as folder:
            flags = {**REFERENCE, **placement, "engine": "sample_factory", "train_dir": folder}
            flags["train_for_env_steps"] = frames
            command = [python, "-m", "sf_brax.train", *as_flags(flags)]
            log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        rates.append(float(re.findall(r"Fps is \(10 sec: \S+ 60 sec: ([\d.]+)", log)[-1]))
    return max(rates)


def measure(seconds: float, **flags) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        flags = {**REFERENCE, "precision": "fp32", "seed": 0, **flags}
        run = train(train_dir=folder, train_for_seconds=seconds, **flags)
        peak = run.peak_bytes()
        run.succeed()
        if skipped := last_scalar(Path(folder, "walker2d"), "train/skipped_sgd_steps"):
            raise RuntimeError(f"{skipped:.0f} SGD steps were skipped, so this run does not count")
    return Result(run.fps, peak / 1e6)


def first_frames(cache: str) -> float:
    """Seconds from the command until an update has been trained and saved."""
    with tempfile.TemporaryDirectory() as folder:
        run = train({"SF_BRAX_CACHE": cache}, train_dir=folder, train_for_env_steps=0, **REFERENCE)
        return run.succeed().seconds_until("Stopping LearnerWorker")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="of training, for each row")
    parser.add_argument("--sample_factory_python", default=".venv-sf/bin/python")
    parser.add_argument("--no_peers", action="store_true")
    args = parser.parse_args()
    print(hardware(), flush=True)
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = first_frames(cache), first_frames(cache)
    print(f"First frames: {cold:.1f} s on a cold cache, {warm:.1f} s on a warm one", flush=True)
    limits, peers = {"fp32": matmul_limit(torch.float32) / FLOP_PER_FRAME}, {}
    if not args.no_peers:
        peers["Sample Factory"] = peer_fps(args.sample_factory_python, "sample_factory_appo")
        peers["Brax's PPO"] = peer_fps(sys.executable, "brax_ppo")
    hosted = [] if args.no_peers else [engine_fps(args.sample_factory_python)]
    variants = {
        "sf_brax": {},
        "sf_brax, serial and synchronous": {"serial_mode": True, "async_rl": False},
        "sf_brax, autograd learner": {"learner_engine": "autograd"},
        "sf_brax, 20,480 agents": {"env_agents": 20480, "train_for_env_steps": 4 * 655360},
    }
    if cpu_has_bf16():
        variants["sf_brax, bf16"] = {"precision": "bf16"}
        limits["bf16"] = matmul_limit(torch.bfloat16) / FLOP_PER_FRAME
    gauge, ours, sustained = Gauge(torch.float32), {}, []
    for name, flags in variants.items():
        ours[name] = measure(600 if "env_agents" in flags else args.seconds, **flags)
        sustained.append(gauge.sustained(2) / FLOP_PER_FRAME)
    best_peer = max(peers.values(), default=float("nan"))

    def row(name: str, fps: float, memory: str = "") -> list[str]:
        limit = limits["bf16" if name.endswith("bf16") else "fp32"]
        return [name, f"{fps:,.0f}", f"{fps / best_peer:.1f}", f"{fps / limit:.0%}", memory]

    rows = [
        *(row(name, fps) for name, fps in peers.items()),
        *(row("Sample Factory on our fused env", fps) for fps in hosted),
        *(row(name, result.fps, f"{result.megabytes:,.0f}") for name, result in ours.items()),
        *(row(f"Matmul limit, {precision}", fps) for precision, fps in limits.items()),
        row("Sustained matmul rate, fp32", statistics.mean(sustained)),
    ]
    print(table(["Trainer", "FPS", "Over the faster peer", "Of the limit", "Memory, MB"], rows))


if __name__ == "__main__":
    main()
