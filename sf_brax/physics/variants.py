"""Each episode may draw its own model. They take turns in one copy, whose meshes are megabytes."""

import copy
import ctypes
import functools
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

_ITERATIONS, _LINE_SEARCH, _TOLERANCE = 100, 50, 1e-8  # MuJoCo's own defaults
_ASSETS = ("mesh_", "bvh_", "oct_", "hfield_", "tex_", "skin_", "key_")  # nothing derives these
_ALIGNMENT = 64  # bytes, of each of a model's arrays


def holder_of(model: Any, path: str) -> tuple[Any, str]:
    *groups, name = path.split(".")
    return functools.reduce(getattr, groups, model), name


def change(model: mujoco.MjModel, values: Mapping[str, Any]) -> mujoco.MjModel:
    """Give the model these arrays, what follows from them, and a solver that converges."""
    for path, value in values.items():
        holder, name = holder_of(model, path)
        old = getattr(holder, name)
        if not np.allclose(new := np.reshape(value, np.shape(old)), old, 1e-6, 0):
            setattr(holder, name, new.astype(np.asarray(old).dtype) if new.ndim else new.item())
    for kind in ("body", "geom", "site"):  # shortcuts that the compiler found for the old places
        getattr(model, f"{kind}_sameframe")[:] = 0
    biases = model.actuator_biasprm.copy()
    mujoco.mj_setConst(model, mujoco.MjData(model))
    model.actuator_biasprm = biases  # or a servo's negative kd would be read as a damping ratio
    model.opt.iterations = max(model.opt.iterations, _ITERATIONS)
    model.opt.ls_iterations = max(model.opt.ls_iterations, _LINE_SEARCH)
    model.opt.tolerance = min(model.opt.tolerance, _TOLERANCE)
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_AUTORESET)
    return model


def _spans(model: mujoco.MjModel, drawn: Mapping[str, int]) -> list[tuple[int, int]]:
    """Return the address and the size of each run of memory that `change` may write.

    The first is the struct's own start: its options, and its statistics, which end with `center`.
    """
    centre = model.stat.center
    spans = [(model._address, centre.ctypes.data + centre.nbytes)]
    named = (getattr(model, x) for x in dir(model) if x in drawn or not x.startswith(_ASSETS))
    views = [x for x in named if isinstance(x, np.ndarray) and x.size and x.flags.writeable]
    for start, size in sorted((x.ctypes.data, x.nbytes) for x in views if not x.flags.owndata):
        first = spans.pop()[0] if 0 <= start - spans[-1][1] < _ALIGNMENT else start
        spans.append((first, start + size))
    return [(start, end - start) for start, end in spans]


class Variants:
    """A variant is the bytes of `model`'s `spans`, end to end. `drawn` has arrays' sizes."""

    def __init__(self, source: mujoco.MjModel, drawn: Mapping[str, int]) -> None:
        self.model, self._drawn = copy.copy(source), drawn
        self.spans = _spans(self.model, drawn) if drawn else []
        self._usual = self._current()

    def _current(self) -> bytes:
        return b"".join(ctypes.string_at(*span) for span in self.spans)

    def load(self, variant: bytes) -> None:
        start = 0
        for address, size in self.spans:
            ctypes.memmove(address, variant[start : (start := start + size)], size)

    def of(self, numbers: bytes) -> bytes:
        """Return the variant whose drawn arrays, end to end, are these floats."""
        self.load(self._usual)
        parts = np.split(np.frombuffer(numbers, np.float32), np.cumsum([*self._drawn.values()]))
        if self._drawn:
            change(self.model, dict(zip(self._drawn, parts, strict=False)))
        return self._current()
