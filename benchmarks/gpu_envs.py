"""The envs that the GPU check covers. Importing this imports neither JAX nor torch.

Run as a program, it compiles their kernels into the cache, which a bundle has ready.
"""

import importlib.util
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.own_robots import env_of
from sf_brax.config.settings import Config
from sf_brax.envs.own_presets import cached_or_read
from sf_brax.envs.prepare import prepare
from sf_brax.envs.spec import EnvSpec
from sf_brax.envs.specify import env_spec
from sf_brax.hardware.limits import usable_cores
from sf_brax.kernel.target import CUDA
from sf_brax.settings.resolve import resolve
from sf_brax.supervisor.continuing import task_for

ROOT = Path(__file__).parent.parent
GO1, G1 = "Go1JoystickFlatTerrain", "G1JoystickRoughTerrain"
WALKERS = ["walker2d", "walker2d:positional"]  # the default, and that of the reference settings
PUP_FILE, G1_FILE = "pup_file", "g1_file"  # `velocity:` tasks
MOTION = "motion"
FROM_FILES = [PUP_FILE, MOTION, G1_FILE]
ALL = [*WALKERS, GO1, G1, *FROM_FILES]
LIST_FILE = "envs.txt"  # beside a bundle's kernels
PUP_PATH, BUNDLED_G1_PATH = "examples/pup.urdf", "kernels/g1_mjx_feetonly.xml"
DANCE_PATHS = "examples/pup_dance.toml", "examples/pup_dance.csv"


def flags_of(name: str) -> dict[str, Any]:
    """The flags for `NAME`, `NAME:PIPELINE`, or one of the robots' files."""
    if name == PUP_FILE:
        return {"env": f"velocity:{ROOT / PUP_PATH}"}
    if name == MOTION:
        return {"env": f"motion:{ROOT / DANCE_PATHS[0]}"}
    if name == G1_FILE:
        is_bundled = (ROOT / BUNDLED_G1_PATH).exists()
        return {"env": f"velocity:{ROOT / BUNDLED_G1_PATH}" if is_bundled else env_of("g1")}
    env, _, pipeline = name.partition(":")
    return {"env": env} | ({"pipeline": pipeline} if pipeline else {})


def config_of(name: str, **flags: Any) -> Config:
    """The config of a new run on a GPU."""
    config = resolve(flags_of(name) | {"device": "gpu"} | flags, bring=cached_or_read)
    return config.with_task(task_for(config, None, cached_or_read))


def spec_of(name: str) -> EnvSpec:
    return env_spec(config_of(name).env)


def available() -> list[str]:
    """The envs that can run here. A robot's file is read with Brax's help, even in a bundle."""
    folder = os.environ.get("SF_BRAX_BUNDLE")
    names = Path(folder, LIST_FILE).read_text().split() if folder else ALL
    has_brax = importlib.util.find_spec("brax")
    return [name for name in names if has_brax or name not in FROM_FILES]


def _compile(name: str) -> None:
    prepare(spec_of(name), "fused", CUDA)


if __name__ == "__main__":
    os.environ["JAX_PLATFORMS"] = "cpu"
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(min(usable_cores(), len(ALL)), context) as pool:
        list(pool.map(_compile, reversed(ALL)))  # the largest first
