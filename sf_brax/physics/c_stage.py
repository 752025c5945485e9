"""A stage of C MuJoCo, such as `mj_step`, as a function from one row of numbers to another."""

import copy
import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np
import numpy.typing as npt

_STATE = {
    **{"time": "TIME", "qpos": "QPOS", "qvel": "QVEL", "act": "ACT", "history": "HISTORY"},
    **{"qacc_warmstart": "WARMSTART", "ctrl": "CTRL", "qfrc_applied": "QFRC_APPLIED"},
    **{"xfrc_applied": "XFRC_APPLIED", "eq_active": "EQ_ACTIVE"},
    **{"mocap_pos": "MOCAP_POS", "mocap_quat": "MOCAP_QUAT"},
}
_BITS = {name: int(getattr(mujoco.mjtState, f"mjSTATE_{bit}")) for name, bit in _STATE.items()}
INPUTS = tuple(sorted(_BITS, key=_BITS.__getitem__))  # in the order of `mj_setState`
SIGNATURE = sum(_BITS.values())
_ITERATIONS, _LINE_SEARCH, _TOLERANCE = 100, 50, 1e-8  # MuJoCo's own defaults
_MODELS_KEPT = 4096
Floats = npt.NDArray[Any]


def holder_of(model: Any, path: str) -> tuple[Any, str]:
    *groups, name = path.split(".")
    return functools.reduce(getattr, groups, model), name


def changed(source: mujoco.MjModel, values: Mapping[str, Any]) -> mujoco.MjModel:
    """Return a copy with these arrays, whose solver runs to convergence."""
    model = copy.copy(source)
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


def model_bytes(model: mujoco.MjModel) -> bytes:
    mujoco.mj_saveModel(model, None, saved := np.zeros(mujoco.mj_sizeModel(model), np.uint8))
    return saved.tobytes()


def model_from(saved: bytes) -> mujoco.MjModel:
    return mujoco.MjModel.from_binary_path("model.mjb", {"model.mjb": saved})


def _clock_rows(model: mujoco.MjModel) -> list[int]:
    """Return where a state has times, if anything is delayed. Two numbers precede each history."""
    firsts = np.r_[model.actuator_historyadr, model.sensor_historyadr]
    counts = np.r_[model.actuator_history[:, 0], model.sensor_history[:, 0]]
    start = mujoco.mj_stateSize(model, SIGNATURE & (_BITS["history"] - 1)) + 2
    stamps = [start + first + k for first, n in zip(firsts, counts, strict=True) for k in range(n)]
    return [0, *stamps] if stamps else []


class CStage:
    """A row has an agent's `INPUTS`, and then its own numbers of the model's `drawn` arrays.

    The result has the time, and then the data's `outputs`. It is NaN unless the row is finite.
    """

    def __init__(
        self, function: str, source: mujoco.MjModel, drawn: dict[str, int], outputs: Sequence[str]
    ) -> None:
        self.function, self.source, self._drawn, self._outputs = function, source, drawn, outputs
        self.state_size: int = mujoco.mj_stateSize(source, SIGNATURE)
        self.drawn_size = sum(drawn.values())
        self.result_size = 1 + sum(x.size for x in self.outputs_in(self._data))
        # In float32, a delay of whole steps would be one step longer. So these are rounded.
        self.clock_rows = _clock_rows(source)
        self.model_of = functools.lru_cache(_MODELS_KEPT)(self._model_of)

    @functools.cached_property
    def _data(self) -> mujoco.MjData:
        return mujoco.MjData(self.source)

    def outputs_in(self, data: mujoco.MjData) -> list[Floats]:
        return [getattr(data, name).reshape(-1) for name in self._outputs]

    def _model_of(self, numbers: bytes) -> mujoco.MjModel:
        parts = np.split(np.frombuffer(numbers, np.float32), np.cumsum([*self._drawn.values()]))
        return changed(self.source, dict(zip(self._drawn, parts, strict=False)))

    def __call__(self, given: Any) -> Floats:
        """Take the rows one by one. XLA calls this, and a kernel's own calls are checked by it."""
        rows, data = np.asarray(given).reshape(-1, given.shape[-1]), self._data
        results = np.full((len(rows), self.result_size), np.nan, np.float32)
        outputs, clocks = self.outputs_in(data), self.clock_rows
        for row, result, is_finite in zip(rows, results, np.isfinite(rows).all(1), strict=True):
            if is_finite:
                state = row[: self.state_size].astype(float)
                model = self.model_of(row[self.state_size :].tobytes())
                if clocks:
                    step = model.opt.timestep
                    state[clocks] = (state[clocks] / step).round() * step
                mujoco.mj_setState(model, data, state, SIGNATURE)
                getattr(mujoco, self.function)(model, data)
                result[0] = data.time
                np.concatenate(outputs, out=result[1:], casting="same_kind")
        return results.reshape(*given.shape[:-1], self.result_size)

    def for_kernel(self) -> bytes:
        """Return what a cached kernel keeps of the stage, so that it runs without JAX."""
        about = json.dumps([self.function, self._drawn, self._outputs])
        return about.encode() + b"\n" + model_bytes(self.source)

    @classmethod
    def of_kernel(cls, kept: bytes) -> "CStage":
        about, _, model = kept.partition(b"\n")
        function, drawn, outputs = json.loads(about)
        return cls(function, model_from(model), drawn, outputs)

    def __repr__(self) -> str:
        """This goes into the digest of a traced step."""
        return f"CStage({hashlib.sha256(self.for_kernel()).hexdigest()})"
