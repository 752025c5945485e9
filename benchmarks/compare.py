"""Checks that a change leaves results alone: the same seeded runs on two versions of the code.

Their checkpoints must be equal bit for bit, and their envs' kernels must have as many operations.
Each version is used only through its command, in this Python. Any difference gives exit code 1.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from benchmarks.harness import Command, hardware, print_row, table

SERIAL = {"device": "cpu", "seed": 1, "serial_mode": True, "async_rl": False, "num_threads": 2}
SERIAL |= {"precision": "fp32", "diagnostics": False, "experiment": "run"}
SMALL = {"env_agents": 256, "rollout": 16, "num_batches_per_epoch": 4, "batch_size": 1024}
WALKER = {"env": "walker2d", "pipeline": "positional", **SMALL}
SAC = {"env": "walker2d", "pipeline": "positional", "algo": "SAC"}
CASES: dict[str, dict[str, Any]] = {
    "pendulum": {"env": "inverted_pendulum", "preset": "reference", **SMALL},
    "reference": {"env": "walker2d", "pipeline": "positional", "preset": "reference"},
    "bf16": WALKER | {"precision": "bf16", "shuffle_minibatches": True},
    "two_towers": WALKER | {"actor_critic_share_weights": False, "nonlinearity": "tanh"},
    "vtrace": WALKER | {"with_vtrace": True, "adaptive_stddev": True, "normalize_returns": False},
    "gru": WALKER | {"use_rnn": True, "rnn_size": 32},
    "soap": WALKER | {"with_soap": True, "norm_layer": "layer_norm"},
    "sac": SAC,
    "sac_bf16": SAC | {"precision": "bf16", "num_critics": 2},
    "discrete": {"env": "gymnasium:CartPole-v1"},
    "mjx": {"env": "walker2d", "pipeline": "mjx", "preset": "reference", **SMALL},
    "velocity": {"env": f"velocity:{Path(__file__).parents[1]}/examples/pup.urdf", **SMALL},
    "go1": {"env": "Go1JoystickFlatTerrain", "preset": "reference", **SMALL},
}
FRAMES = 50_000
HEADER = ["Case", "Operations before", "After", "Checkpoint's entries that differ"]


@dataclass(frozen=True)
class Result:
    operations: str
    checkpoint: dict[str, Any]


def differences(a: Any, b: Any, path: str = "") -> list[str]:
    """The paths at which two nested checkpoints are not the same bit for bit."""
    if isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
        return [found for k in a for found in differences(a[k], b[k], f"{path}/{k}")]
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        return differences(dict(enumerate(a)), dict(enumerate(b)), path)
    if type(a) is not type(b) or isinstance(a, dict | list):
        return [path]
    return [] if (torch.equal(a, b) if torch.is_tensor(a) else a == b) else [path]


def unpacked(version: str, scratch: Path) -> Path:
    """A folder that holds that version's package."""
    if Path(version, "sf_brax").is_dir():
        return Path(version).resolve()
    folder = Path(tempfile.mkdtemp(dir=scratch))
    command = ["git", "archive", "--end-of-options", version, "sf_brax"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        sys.exit(f"{version} is neither a checkout nor a commit: {archive.stderr.decode().strip()}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def run(code: Path, case: str, scratch: Path) -> Result:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    flags = SERIAL | CASES[case] | {"train_dir": folder, "train_for_env_steps": FRAMES}
    command = Command("sf_brax.train", flags, {"PYTHONPATH": str(code)}, ["env", "-C", str(code)])
    try:
        counted = re.search(r"([\d,]+) operations\)", command.succeed().log)
    finally:
        command.kill()
    latest = max(folder.glob("run/checkpoint_p0/checkpoint_*.pth"))
    saved = torch.load(latest, weights_only=True)
    learnt = {name: saved[name] for name in ("model", "optimizer", "env_steps", "curr_lr")}
    learnt["sac"] = saved["sf_brax"].get("sac")  # the critics and the temperature
    return Result(counted[1] if counted else "not fused", learnt)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("before", help="a commit, or a checkout's folder")
    parser.add_argument("after", nargs="?", default=".", help="likewise; by default this folder")
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
    args = parser.parse_args()
    changed = []
    with tempfile.TemporaryDirectory() as scratch:
        versions = [unpacked(version, Path(scratch)) for version in (args.before, args.after)]
        print(hardware(), table(HEADER, []), sep="\n", flush=True)
        for case in args.cases:
            before, after = (run(code, case, Path(scratch)) for code in versions)
            paths = differences(before.checkpoint, after.checkpoint)
            found = f"{len(paths)}, such as {paths[0]}" if paths else "none"
            print_row([case, before.operations, after.operations, found])
            if paths or before.operations != after.operations:
                changed.append(case)
    if changed:
        sys.exit(f"Changed: {', '.join(changed)}")


if __name__ == "__main__":
    main()
