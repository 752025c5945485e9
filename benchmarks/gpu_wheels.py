"""The wheels in a GPU bundle. The node's own JAX, torch and llvmlite are never among them."""

import importlib
import importlib.metadata
import os
import platform
import subprocess
import sys
import zipfile
from pathlib import Path

PYTHONS = ("3.11", "3.12", "3.13")
BASIC = ["signal-slot-mp", "faster-fifo", "psutil", "tensorboard", "protobuf", "absl-py"]
BASIC += ["google-crc32c"]
BASIC += ["pytest", "pytest-timeout", "pluggy", "iniconfig", "packaging", "pygments"]
BASIC += ["gymnasium", "farama-notifications", "cloudpickle"]
# Brax also needs SciPy, Flax, Optax, Orbax and Pillow, which a node with JAX tends to have.
PHYSICS = ["brax", "mujoco", "mujoco-mjx", "jaxopt", "ml-collections", "trimesh"]


def _download(folder: Path, python: str, names: list[str]) -> None:
    tags = [f"manylinux{tag}_{platform.machine()}" for tag in ("2014", "_2_17", "_2_28", "2010")]
    command = [sys.executable, "-m", "pip", "download", "-qq", "--no-deps", "-d", str(folder)]
    command += ["--only-binary=:all:", "--python-version", python]
    subprocess.run([*command, *(f"--platform={tag}" for tag in tags), *names], check=True)


def download(folder: Path, python: str) -> None:
    """MuJoCo is too large to carry for more than one `python`."""
    for each in sorted({*PYTHONS, python}):
        _download(folder, each, BASIC)
    version = importlib.metadata.version
    bindings = [] if version("mujoco").startswith("3.") else ["mujoco-core"]
    _download(folder / "physics", python, [f"{x}=={version(x)}" for x in PHYSICS + bindings])


def _fits(wheel: Path) -> bool:
    abi = wheel.name.split("-")[-2]
    return abi in ("none", "abi3", f"cp{sys.version_info.major}{sys.version_info.minor}")


def needed(folder: Path, installed: set[str]) -> list[Path]:
    """The physics comes whole, and only where there is a JAX to run it and no Brax."""
    basic = [x for x in folder.glob("*.whl") if x.name.split("-")[0].lower() not in installed]
    physics = list(folder.glob("physics/*.whl"))
    if not ("jax" in installed and "brax" not in installed and all(map(_fits, physics))):
        physics = []
    return sorted(filter(_fits, basic + physics))


def use_bundle(root: Path) -> None:
    """For this process and its children. Wheels are only unzipped, so pip is not needed."""
    site = root / "site"
    installed = {x.name.lower().replace("-", "_") for x in importlib.metadata.distributions()}
    for wheel in needed(root / "wheels", installed):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
    sys.path.append(str(site))
    paths = [str(root), *filter(None, [os.environ.get("PYTHONPATH")]), str(site)]
    os.environ.update(SF_BRAX_BUNDLE=str(root / "kernels"), PYTHONPATH=os.pathsep.join(paths))
    importlib.invalidate_caches()
