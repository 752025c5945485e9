"""A stage of C MuJoCo, such as `mj_step`, as a function from one row of numbers to another."""

import functools
import hashlib
import json
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
import numpy.typing as npt

from sf_brax.physics.variants import Variants

_STATE = {
    **{"time": "TIME", "qpos": "QPOS", "qvel": "QVEL", "act": "ACT", "history": "HISTORY"},
    **{"qacc_warmstart": "WARMSTART", "ctrl": "CTRL", "qfrc_applied": "QFRC_APPLIED"},
    **{"xfrc_applied": "XFRC_APPLIED", "eq_active": "EQ_ACTIVE"},
    **{"mocap_pos": "MOCAP_POS", "mocap_quat": "MOCAP_QUAT"},
}
_BITS = {name: int(getattr(mujoco.mjtState, f"mjSTATE_{bit}")) for name, bit in _STATE.items()}
INPUTS = tuple(sorted(_BITS, key=_BITS.__getitem__))  # in the order of `mj_setState`
SIGNATURE = sum(_BITS.values())
_VARIANTS_KEPT = 4096
Floats = npt.NDArray[Any]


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
        self.function, self.source, self.drawn, self._outputs = function, source, drawn, outputs
        self.state_size: int = mujoco.mj_stateSize(source, SIGNATURE)
        self.drawn_size = sum(drawn.values())
        self.result_size = 1 + sum(x.size for x in self.outputs_in(self._data))
        # In float32, a delay of whole steps would be one step longer. So these are rounded.
        self.clock_rows = _clock_rows(source)
        self._variant = functools.lru_cache(_VARIANTS_KEPT)(lambda x: self._variants.of(x))

    @functools.cached_property
    def _data(self) -> mujoco.MjData:
        return mujoco.MjData(self.source)

    @functools.cached_property
    def _variants(self) -> Variants:
        return Variants(self.source, self.drawn)

    def outputs_in(self, data: mujoco.MjData) -> list[Floats]:
        return [getattr(data, name).reshape(-1) for name in self._outputs]

    def __call__(self, given: Any) -> Floats:
        """Take the rows one by one. XLA calls this, and a kernel's own calls are checked by it."""
        rows, data = np.asarray(given).reshape(-1, given.shape[-1]), self._data
        results = np.full((len(rows), self.result_size), np.nan, np.float32)
        model, outputs, clocks = self._variants.model, self.outputs_in(data), self.clock_rows
        for row, result, is_finite in zip(rows, results, np.isfinite(rows).all(1), strict=True):
            if is_finite:
                state = row[: self.state_size].astype(float)
                self._variants.load(self._variant(row[self.state_size :].tobytes()))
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
        about = json.dumps([self.function, self.drawn, self._outputs])
        return about.encode() + b"\n" + model_bytes(self.source)

    @classmethod
    def of_kernel(cls, kept: bytes) -> "CStage":
        about, _, model = kept.partition(b"\n")
        function, drawn, outputs = json.loads(about)
        return cls(function, model_from(model), drawn, outputs)

    def __repr__(self) -> str:
        """This goes into the digest of a traced step."""
        return f"CStage({hashlib.sha256(self.for_kernel()).hexdigest()})"
