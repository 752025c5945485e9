"""Where a GPU's time goes in an env kernel: registers, local memory and step time by block size."""

import argparse
import time
from collections.abc import Callable

import torch

from benchmarks.gpu_envs import spec_of
from benchmarks.harness import print_row, table
from sf_brax.envs.create import open_envs
from sf_brax.hardware.threads import Threads

BLOCK_SIZES = (16, 32, 64, 128, 256)


def microseconds(call: Callable[[], None], repeats: int = 50) -> float:
    call()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(repeats):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1000 / repeats


def print_kernels(names: list[str], agents: int = 2048) -> None:
    header = ["Env", "Seconds to load", "Registers", "Local bytes", "MB reserved"]
    print(table(header + [f"µs, block {size}" for size in BLOCK_SIZES], []), flush=True)
    for name in names:
        started = time.monotonic()
        envs = open_envs(spec_of(name), "fused", agents, 1000, torch.device("cuda:0"), Threads())
        kernel, row = envs.kernel, [name, time.monotonic() - started]
        row += [kernel.registers, kernel.local_bytes, kernel.reserved_bytes / 1e6]
        action = envs.rows(envs.shape.action_size).uniform_(-1, 1)
        outcome = envs.rows(envs.shape.outcome_rows)
        for kernel.block_size in BLOCK_SIZES:
            obs = envs.reset([0])
            row.append(microseconds(envs.bind(action, obs, obs.clone(), outcome)))
        print_row(row)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="+", help="NAME or NAME:PIPELINE")
    print_kernels(parser.parse_args().envs)
