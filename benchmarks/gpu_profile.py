"""Where a GPU's time goes in an env kernel: its registers, spills and step time by block size."""

import argparse
from collections.abc import Callable

import torch

from benchmarks.harness import table
from sf_brax.config.env_spec import EnvSpec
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


def kernel_table(specs: list[EnvSpec], agents: int = 2048) -> str:
    rows = []
    for spec in specs:
        envs = open_envs(spec, "fused", agents, 1000, torch.device("cuda:0"), Threads())
        action = envs.rows(envs.shape.action_size).uniform_(-1, 1)
        times = []
        for envs.kernel.block_size in BLOCK_SIZES:
            obs = envs.reset([0])
            times.append(
                microseconds(
                    envs.bind(action, obs, obs.clone(), envs.rows(envs.shape.outcome_rows))
                )
            )
        rows.append(
            [
                spec,
                envs.kernel.local_bytes,
                envs.kernel.registers,
                *(f"{time:.0f}" for time in times),
            ]
        )
    header = ["Env", "Local bytes", "Registers", *(f"µs, block {size}" for size in BLOCK_SIZES)]
    return table(header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="+", help="NAME:PIPELINE")
    print(kernel_table([EnvSpec(*name.split(":")) for name in parser.parse_args().envs]))
