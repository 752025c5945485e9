"""Packs what `make gpu-check` needs on a node that has only Python, torch and NumPy.

That is the sources, ready kernels with their recorded Brax steps, and wheels: a few small ones, and
Brax with MuJoCo for a node that has JAX. The CPU kernels in it are linked here by `cc`, since the
node may have no LLVM to load object code.
"""

import argparse
import dataclasses
import itertools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import gpu_wheels
from benchmarks.gpu_envs import (
    ALL,
    BUNDLED_G1_PATH,
    DANCE_PATHS,
    G1_FILE,
    LIST_FILE,
    PUP_PATH,
    ROOT,
    WALKERS,
    config_of,
    flags_of,
    spec_of,
)
from sf_brax.algorithms.gpu_kernels import gpu_kernels
from sf_brax.algorithms.ppo.loss_kernel import LossGradient
from sf_brax.algorithms.sac.kernels import CriticSlopes, DrawActions, LowestValue, PolicySlopes
from sf_brax.config.registry import ACTIVATIONS, chosen
from sf_brax.envs import kernel_cache
from sf_brax.envs.agent import Agent
from sf_brax.envs.engines import jax_device
from sf_brax.envs.engines.fuse import Step, build_entries
from sf_brax.kernel import cache
from sf_brax.kernel.target import CUDA, portable_cpu
from sf_brax.nn import kernels
from sf_brax.nn.backend.activations import ActivationKernel

MAX_BYTES = 60 << 20
SOURCES = [
    "sf_brax",
    "benchmarks",
    "tests/__init__.py",
    "tests/conftest.py",
    "tests/device",
    "pyproject.toml",
    "Makefile",
    PUP_PATH,
    *DANCE_PATHS,
]


def linked(entry: cache.Entry) -> cache.Entry:
    if entry.binary.form != "object":
        return entry
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "kernel.o"), Path(folder, "kernel.so")
        source.write_bytes(entry.binary.code)
        subprocess.run(["cc", "-shared", "-nostdlib", "-o", library, source], check=True)
        binary = dataclasses.replace(entry.binary, form="library", code=library.read_bytes())
    return dataclasses.replace(entry, binary=binary)


def write_kernels(folder: Path, names: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    targets, entries, of_learners = [CUDA, portable_cpu()], [], []
    for name in names:
        spec = spec_of(name)
        print(f"Compiling {spec}", flush=True)
        keys = [kernel_cache.kernel_key(spec, target) for target in targets]
        built = [kernel_cache.find(spec, target) for target in targets]
        if not all(built):
            with jax_device.physics_on(jax_device.cpu()):
                built = build_entries(Step(Agent(spec)), targets)
        for key, entry in zip(keys, built, strict=True):
            kernel_cache.keep(key, entry)
            entries.append((key, entry))
        shape = kernel_cache.shape_of(spec, built[0])
        for flags in ({}, {"preset": "reference"}, {"rollout": 8}):  # the last is the tests'
            of_learners += gpu_kernels(config_of(name, **flags), shape)
    sizes = {entry.notes["action_size"] for _, entry in entries}
    wanted = [(LossGradient(n, 0.0), target) for n in sizes for target in targets]
    of_sac = [DrawActions(6), CriticSlopes(1), LowestValue(1), PolicySlopes(6, 1)]  # walker2d's
    wanted += [(kernel, CUDA) for kernel in of_learners + of_sac]
    activations = [chosen(ACTIVATIONS, name)() for name in ACTIVATIONS]
    variants = itertools.product(activations, ("float32", "bfloat16"), (False, True))
    wanted += [(ActivationKernel(*variant), portable_cpu()) for variant in variants]
    entries += [
        (kernels.kernel_key(*pair), cache.Entry(kernels.compiled(*pair))) for pair in wanted
    ]
    for key, entry in entries:
        (folder / key.bundle_name()).write_bytes(linked(entry).to_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("dist/gpu-bundle"), help="plus .tar.gz")
    parser.add_argument("--envs", nargs="+", default=ALL, help="NAME or NAME:PIPELINE")
    parser.add_argument("--python", default="3.12", help="the node's, for MuJoCo's wheel")
    args = parser.parse_args()
    names = list(dict.fromkeys([*WALKERS, *args.envs]))  # most parts train one
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "gpu-bundle")
        write_kernels(folder / "kernels", names)
        if G1_FILE in names:
            shutil.copy(flags_of(G1_FILE)["env"].partition(":")[2], folder / BUNDLED_G1_PATH)
        (folder / "kernels" / LIST_FILE).write_text("\n".join(names))
        gpu_wheels.download(folder / "wheels", args.python)
        for name in SOURCES:
            (folder / name).parent.mkdir(exist_ok=True)
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__py*"))
            else:
                shutil.copy(ROOT / name, folder / name)
        archive = Path(shutil.make_archive(str(args.output), "gztar", scratch, folder.name))
    print(f"{archive}: {archive.stat().st_size / 2**20:.1f} MiB")
    if archive.stat().st_size > MAX_BYTES:
        sys.exit(f"That is over {MAX_BYTES >> 20} MiB. Name fewer --envs.")


if __name__ == "__main__":
    main()
