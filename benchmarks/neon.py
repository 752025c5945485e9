"""Counts the instructions and spills of kernels for ARM, beside x86's. It runs and times nothing.

python -m benchmarks.neon

Counts are of the code, not of a run. A spill is a store or a load that LLVM marks as one.
"""

import argparse
import re

import llvmlite.binding as llvm
import torch

from benchmarks.gpu_envs import spec_of
from benchmarks.harness import print_row, table
from sf_brax.algorithms.ppo.loss_kernel import LossGradient
from sf_brax.envs.agent import Agent
from sf_brax.envs.engines.fuse import Step, build_entries
from sf_brax.kernel.target import Target
from sf_brax.nn import kernels

TARGETS = [
    Target("x86_64-unknown-linux-gnu", "znver3", "+avx2,+fma", 8),
    Target("aarch64-unknown-linux-gnu", "neoverse-v2", "+neon,-sve,-sme", 4),
    Target("arm64-apple-darwin", "apple-m1", "+neon,-sve,-sme", 4),
]


def listening(listings: list[str]) -> None:
    """From now on, the assembly of all that is compiled goes to `listings`."""
    emit_object = llvm.TargetMachine.emit_object

    def emit_both(machine: llvm.TargetMachine, module: llvm.ModuleRef) -> bytes:
        machine.set_asm_verbosity(True)
        listings.append(machine.emit_assembly(module.clone()))
        return emit_object(machine, module)

    llvm.TargetMachine.emit_object = emit_both


def counts(listing: str) -> list[int]:
    return [len(re.findall(x, listing, re.M)) for x in (r"^\t[a-z]", r"Spill$", r"Reload$")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=["walker2d:positional", "Go1JoystickFlatTerrain"])
    envs = parser.parse_args().envs
    torch.set_num_threads(1)
    listening(listings := [])
    print(table(["Kernel", "CPU", "Lanes", "Operations", "Instructions", "Spills", "Reloads"], []))
    for name in (*envs, "PPO's loss, 12 actions"):
        if name in envs:
            binaries = [x.binary for x in build_entries(Step(Agent(spec_of(name))), TARGETS)]
        else:
            binaries = [kernels.compiled(LossGradient(12, 0.0), x) for x in TARGETS]
        for target, binary, listing in zip(TARGETS, binaries, listings[-3:], strict=True):
            print_row([name, target.cpu, target.width, binary.operations, *counts(listing)])


if __name__ == "__main__":
    main()
