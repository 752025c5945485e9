"""The local memory of each env's CUDA kernel, from its emitted code. It needs no GPU.

A kernel in chunks declares its scratch memory. One that is a single function declares none, and the
assembler spills instead: there the figure is an estimate, namely what its chunks would have kept.
"""

import argparse

from benchmarks.gpu_envs import spec_of
from benchmarks.harness import print_row, table
from sf_brax.envs.agent import Agent
from sf_brax.envs.engines.fuse import rare_collections, step_program
from sf_brax.kernel.binary import scratch_bytes
from sf_brax.kernel.emit import emit
from sf_brax.kernel.graph import Unsupported
from sf_brax.kernel.target import CUDA, portable_cpu

H100_THREADS = 132 * 2048
ENVS = [
    f"{robot}JoystickFlatTerrain" for robot in ("Go1", "G1", "T1", "BerkeleyHumanoid", "Apollo")
]
ENVS += ["walker2d", "SpotFlatTerrainJoystick", "H1JoystickGaitTracking", "LeapCubeReorient"]


@rare_collections()
def measure(name: str) -> list[str | int]:
    try:
        program, _ = step_program(Agent(spec_of(name)))
        source = emit(program, CUDA)
    except Unsupported as cause:
        return [name, f"No kernel: {cause}", "", ""]
    size = scratch_bytes(emit(program, portable_cpu()) if source.whole else source)
    about = "about " if source.whole else ""
    reserved = size * H100_THREADS / 1e9
    return [name, source.operations, f"{about}{size / 1024:.1f}", f"{about}{reserved:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=ENVS, help="NAME or NAME:PIPELINE")
    names = parser.parse_args().envs
    print(table(["Env", "Operations", "KB per thread", "GB on an H100"], []), flush=True)
    for name in names:
        print_row(measure(name))


if __name__ == "__main__":
    main()
