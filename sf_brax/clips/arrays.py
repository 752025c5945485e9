"""This module finds the motion among the named arrays of an `.npz` file or a pickle."""

import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.lib import format as npy

from sf_brax.clips.pickles import read_pickle
from sf_brax.clips.take import FROM_XYZW, BadClip, Take
from sf_brax.clips.text import rate_of
from sf_brax.errors import first_few
from sf_brax.robots.skeleton import Floats

_TRAJECTORIES_VERSIONS = (1, 2)  # the second may have fps and joint_names
_SHORTEST_EPISODE = 2  # steps


class Archive(Mapping[str, Any]):
    """An `.npz` file's arrays are read when asked for, and those of objects by `read_pickle`."""

    def __init__(self, file: zipfile.ZipFile) -> None:
        self._file = file
        self._names = [x.removesuffix(".npy") for x in file.namelist() if x.endswith(".npy")]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Any:
        with self._file.open(f"{name}.npy") as entry:
            is_first = npy.read_magic(entry) == (1, 0)
            header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            if header(entry)[2].hasobject:
                return read_pickle(entry)
            entry.seek(0)
            return npy.read_array(entry, allow_pickle=False)


def _numbers(arrays: Mapping[str, Any], name: str, *shape: int | None) -> Floats:
    """None in `shape` allows any length."""
    if name not in arrays:
        raise BadClip(f"lacks the array {name}. See docs/clips.md for the formats.")
    values = np.asarray(arrays[name])
    if values.dtype.kind not in "fiub":
        raise BadClip(f"has no array of numbers in {name}. Save it as a NumPy array.")
    fits = [wanted in (None, size) for wanted, size in zip(shape, values.shape, strict=False)]
    if values.ndim != len(shape) or not all(fits):
        wanted = ", ".join("any" if x is None else str(x) for x in shape)
        raise BadClip(f"has {name} of shape {values.shape}, not ({wanted}). Correct the file.")
    return values


def _rate(arrays: Mapping[str, Any]) -> float:
    for name in ("fps", "frequency", "framerate"):
        if name in arrays:
            return float(_numbers({name: np.ravel(arrays[name])}, name, 1)[0])
    return next((rate_of(_numbers(arrays, x, None)) for x in ("times", "time") if x in arrays), 0.0)


def _names(arrays: Mapping[str, Any]) -> tuple[str, ...]:
    names = next((arrays[x] for x in ("joint_names", "dof_names") if x in arrays), None)
    return () if names is None else tuple(np.ravel(names).astype(str).tolist())


def _from_qpos(qpos: Floats, arrays: Mapping[str, Any], **more: Any) -> Take:
    if qpos.shape[1] < 8:
        raise BadClip(f"has {qpos.shape[1]} numbers in a frame, too few for a root and joints.")
    names = _names(arrays)
    if len(names) == qpos.shape[1] - 6:  # the first is the free joint's
        names = names[1:]
    return Take(qpos[:, None, :7], qpos[:, 7:], names, _rate(arrays), **more)


def _episodes(arrays: Mapping[str, Any]) -> list[Take]:
    """Return the episodes of `evaluate --save_trajectories` that did not fall."""
    if _numbers(arrays, "version") not in _TRAJECTORIES_VERSIONS:
        raise BadClip("has trajectories in a format that needs a newer sf_brax.")
    qpos = _numbers(arrays, "qpos", None, None, None)
    steps, fell = (_numbers(arrays, name, len(qpos)).astype(int) for name in ("steps", "fell"))
    if not (kept := np.flatnonzero((fell == 0) & (steps >= _SHORTEST_EPISODE)).tolist()):
        raise BadClip("has only episodes that fell. Record a better policy, or more episodes.")
    parts = {k: f", episode {k}" * (len(qpos) > 1) for k in kept}
    return [_from_qpos(qpos[k, : steps[k]], arrays, part=parts[k], is_ours=True) for k in kept]


def _with_bodies(arrays: Mapping[str, Any], joints: str, places: str, turns: str) -> Take:
    angles = _numbers(arrays, joints, None, None)
    has_root = angles.shape[1] == len(_names(arrays)) + 7 and bool(_names(arrays))
    if "joint_vel" in arrays:  # a free joint has seven positions and six speeds
        has_root |= angles.shape[1] == _numbers(arrays, "joint_vel", None, None).shape[1] + 1
    if has_root:
        return _from_qpos(angles, arrays)
    positions = _numbers(arrays, places, len(angles), None, 3)
    poses = np.concatenate([positions, _numbers(arrays, turns, *positions.shape[:2], 4)], axis=2)
    return Take(poses, angles, _names(arrays), _rate(arrays))


def takes_in(arrays: Any) -> list[Take]:
    """The names of the arrays tell the format."""
    if not isinstance(arrays, Mapping):
        raise BadClip("holds no dict of arrays. See docs/clips.md for the formats.")
    if "fell" in arrays and "version" in arrays:
        return _episodes(arrays)
    if "qpos" in arrays:
        return [_from_qpos(_numbers(arrays, "qpos", None, None), arrays)]
    if "root_rot" in arrays:  # GMR's
        angles = _numbers(arrays, "dof_pos", None, None)
        root = [_numbers(arrays, x, len(angles), n) for x, n in (("root_pos", 3), ("root_rot", 4))]
        return [Take(np.hstack(root)[:, None, FROM_XYZW], angles, _names(arrays), _rate(arrays))]
    if "joint_pos" in arrays:  # mjlab's, holosoma's, and those of BeyondMimic on Isaac Lab
        return [_with_bodies(arrays, "joint_pos", "body_pos_w", "body_quat_w")]
    if "dof_positions" in arrays:  # those of Isaac Lab's AMP
        return [_with_bodies(arrays, "dof_positions", "body_positions", "body_rotations")]
    raise BadClip(
        f"has {first_few([str(x) for x in arrays]) or 'nothing'}, and none of qpos, joint_pos and "
        "root_rot. A person's motion must first be retargeted to the robot. See docs/clips.md."
    )
