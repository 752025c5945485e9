"""The robots' files of MuJoCo Menagerie are found here, so that Playground never downloads them."""

import contextlib
import importlib.util
import os
import re
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sf_brax.envs.sources.playground.table import PUBLISHED
from sf_brax.errors import UsageError

VARIABLE = "SF_BRAX_MENAGERIE"
_REPOSITORY = "https://github.com/google-deepmind/mujoco_menagerie.git"
# Robots whose meshes neither collide nor weigh anything, and where Playground keeps their models.
VISUAL_ONLY = {
    "apptronik_apollo": "locomotion/apollo",
    "berkeley_humanoid": "locomotion/berkeley_humanoid",
    "booster_t1": "locomotion/t1",
    "boston_dynamics_spot": "locomotion/spot",
    "leap_hand": "manipulation/leap_hand",
    "unitree_g1": "locomotion/g1",
    "unitree_go1": "locomotion/go1",
    "unitree_h1": "locomotion/h1",
}
_CORNERS = ((0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1))
_FACES = ((0, 2, 1), (0, 1, 3), (0, 3, 2), (1, 2, 3))


def package_folder() -> Path | None:
    found = importlib.util.find_spec("mujoco_playground")
    return Path(found.origin).parent if found and found.origin else None


def _lacking(name: str, folder: Path) -> list[str]:
    return [robot for robot in PUBLISHED[name].assets if not any(folder.glob(f"{robot}/*.xml"))]


def find(name: str) -> Path | None:
    """Return the user's Menagerie, or else Playground's clone, if it has all this env reads."""
    named, package = os.environ.get(VARIABLE), package_folder()
    if not PUBLISHED[name].assets or not package:
        return None
    folder = Path(os.path.expanduser(named or package / "external_deps" / "mujoco_menagerie"))
    return None if _lacking(name, folder) else folder.absolute()


def _refusal(name: str, commit: str) -> UsageError:
    robots = " and ".join(PUBLISHED[name].assets)
    cause = f"{name} needs {robots} of MuJoCo Menagerie, and nothing is downloaded here."
    if named := os.environ.get(VARIABLE):
        absent = " or ".join(_lacking(name, Path(os.path.expanduser(named))))
        cause = f"{VARIABLE} is {named}, which has no folder {absent} with the models of {name}."
    return UsageError(
        f"{cause} On a machine with a network, run:\n"
        f"  git clone {_REPOSITORY}\n"
        f"  git -C mujoco_menagerie checkout {commit}\n"
        f"Then, where you train:\n  export {VARIABLE}=/path/to/mujoco_menagerie"
    )


def _tetrahedron(suffix: str, size: float) -> bytes:
    corners = [[size * x for x in corner] for corner in _CORNERS]
    if suffix.lower() == ".obj":
        lines = [f"v {x} {y} {z}\n" for x, y, z in corners]
        return "".join(lines + [f"f {a + 1} {b + 1} {c + 1}\n" for a, b, c in _FACES]).encode()
    faces = [struct.pack("<12x9f2x", *corners[a], *corners[b], *corners[c]) for a, b, c in _FACES]
    return struct.pack("<80xI", len(faces)) + b"".join(faces)


def write_stand_ins(models: Path, folder: Path, size: float = 0.01) -> None:
    """Write a speck for each mesh that `models` names and lacks, so every geom keeps its number."""
    texts = [path.read_text() for path in models.rglob("*.xml")]
    files = {file for text in texts for file in re.findall(r'<mesh\b[^>]*\bfile="([^"]+)"', text)}
    (folder / "assets").mkdir(parents=True)
    for name in {Path(file).name for file in files} - {path.name for path in models.rglob("*")}:
        (folder / "assets" / name).write_bytes(_tetrahedron(Path(name).suffix, size))


@contextlib.contextmanager
def provided(name: str) -> Iterator[None]:
    """Give Playground a folder of assets meanwhile, so that it clones none."""
    from etils import epath
    from mujoco_playground._src import mjx_env

    robots, folder = PUBLISHED[name].assets, find(name)
    if robots and not folder and (os.environ.get(VARIABLE) or set(robots) - VISUAL_ONLY.keys()):
        raise _refusal(name, mjx_env.MENAGERIE_COMMIT_SHA)
    with tempfile.TemporaryDirectory() as stand_ins:
        for robot in () if folder else robots:
            write_stand_ins(Path(mjx_env.ROOT_PATH, VISUAL_ONLY[robot]), Path(stand_ins, robot))
        stock, mjx_env.MENAGERIE_PATH = mjx_env.MENAGERIE_PATH, epath.Path(folder or stand_ins)
        try:
            yield
        finally:
            mjx_env.MENAGERIE_PATH = stock
