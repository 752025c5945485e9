"""The local memory of each env's CUDA kernel, from its emitted code. It needs no GPU.

A kernel in chunks declares its scratch memory. One that is a single function declares none, and the
assembler spills instead: there the figure is an estimate, namely what its chunks would have kept.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

from benchmarks.gpu_envs import spec_of
from benchmarks.harness import print_row, table
from sf_brax.envs.agent import Agent
from sf_brax.envs.engines.fuse import Step
from sf_brax.hardware.garbage import rare_collections
from sf_brax.kernel.binary import compile_module, scratch_bytes
from sf_brax.kernel.emit import Module, emit
from sf_brax.kernel.graph import Unsupported
from sf_brax.kernel.target import CUDA, portable_cpu
from tests.kernel.compare import ptxas

H100_THREADS = 132 * 2048
ENVS = ["walker2d", "SpotFlatTerrainJoystick", "H1JoystickGaitTracking", "Go1JoystickFlatTerrain"]
ENVS += [f"{robot}JoystickRoughTerrain" for robot in ("G1", "T1", "BerkeleyHumanoid")]
ENVS += ["ApolloJoystickFlatTerrain", "LeapCubeReorient", "Go1Getup"]


def assembled(source: Module) -> str:
    """What NVIDIA's assembler says that a thread's stack needs, for an H100."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "step.ptx").write_bytes(compile_module(source, CUDA).code)
        command = [ptxas(), "-v", "-O1", "-arch=sm_90", "step.ptx", "-o", "step.cubin"]
        said = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    sizes = re.findall(r"(\d+) bytes (?:stack frame|cumulative stack size)", said.stderr)
    return f"{max(map(int, sizes)) / 1024:.1f}"


@rare_collections()
def measure(name: str, assemble: bool) -> list[str | int]:
    try:
        program, _ = Step(Agent(spec_of(name))).program()
        source = emit(program, CUDA)
    except Unsupported as cause:
        return [name, f"No kernel: {cause}", "", "", ""]
    size = scratch_bytes(emit(program, portable_cpu()) if source.whole else source)
    about = "about " if source.whole else ""
    reserved = size * H100_THREADS / 1e9
    sizes = [f"{about}{size / 1024:.1f}", f"{about}{reserved:.1f}"]
    return [name, source.operations, *sizes, assembled(source) if assemble else ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=ENVS, help="NAME or NAME:PIPELINE")
    parser.add_argument("--assemble", action="store_true", help="also ask ptxas, for minutes")
    args = parser.parse_args()
    header = ["Env", "Operations", "KB per thread", "GB on an H100", "KB by ptxas"]
    print(table(header, []), flush=True)
    for name in args.envs:
        print_row(measure(name, args.assemble))


if __name__ == "__main__":
    main()
