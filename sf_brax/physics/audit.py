"""The audit compares a model's step and sensors with C MuJoCo's, and names what differs."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import mujoco
import numpy as np
import numpy.typing as npt

from sf_brax.physics.colliders.table import BOX, CAPSULE, CYLINDER, ELLIPSOID, PLANE, SPHERE
from sf_brax.physics.refusals import geom_name

Floats = npt.NDArray[Any]
BEFORE = ("qpos", "qvel", "act", "ctrl", "qacc_warmstart", "time")
AFTER = ("qvel", "act", "actuator_force", "qfrc_passive", "sensordata")
_STEPS, _STATES = 192, 32
# A share of the value. Where a contact is found by another method than MuJoCo's, it is the larger.
_TIGHT, _LOOSE, _NEGLIGIBLE = 0.02, 0.6, 1e-3
_SAME_METHOD = {(PLANE, kind) for kind in (SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX)}
_SAME_METHOD |= {(SPHERE, kind) for kind in (SPHERE, CAPSULE, CYLINDER, BOX)} | {(CAPSULE, CAPSULE)}


class Trial(NamedTuple):
    """Steps of C MuJoCo under random controls. Arrays are `[step, ...]`."""

    before: dict[str, Floats]
    after: dict[str, Floats]
    tolerance: Floats
    touching: list[tuple[int, int]]  # the pairs of geoms that were met


def trial_of(model: mujoco.MjModel) -> Trial:
    model = copy.copy(model)
    data, rng = mujoco.MjData(model), np.random.default_rng(0)
    if model.nkey:
        mujoco.mj_resetDataKeyframe(model, data, 0)
    data.qvel += rng.uniform(-0.2, 0.2, model.nv)
    low, high = np.where(model.actuator_ctrllimited, model.actuator_ctrlrange.T, [[-1], [1]])
    usual, touching = data.ctrl.copy(), set()
    steps: list[Any] = []
    for _ in range(_STEPS):
        data.ctrl = usual + 0.3 * (rng.uniform(low, high) - usual)
        before = {name: np.array(getattr(data, name)) for name in BEFORE}
        mujoco.mj_step(model, data)
        if data.time <= before["time"]:  # it blew up, and MuJoCo has started again
            break
        pairs = {(int(a), int(b)) for a, b in data.contact.geom if min(a, b) >= 0}
        is_same = all(tuple(model.geom_type[list(pair)]) in _SAME_METHOD for pair in pairs)
        after = {name: np.array(getattr(data, name)) for name in AFTER}
        steps.append((before, after, _TIGHT if is_same else _LOOSE))
        touching |= pairs
    kept = steps[:: max(len(steps) // _STATES, 1)]
    before, after = (
        {name: np.array([step[side][name] for step in kept], np.float32) for name in names}
        for side, names in enumerate((BEFORE, AFTER))
    )
    return Trial(before, after, np.array([step[2] for step in kept]), sorted(touching))


def probe(step: Callable[[Any], Any], blank: Any, before: dict[str, Any]) -> dict[str, Any]:
    """Return one agent's `Trial.after`, by a `step` of MJX's data."""
    stepped = step(blank.replace(**before))
    return {name: getattr(stepped, name) for name in AFTER}


def _word(kind: Any, value: int) -> str:
    return str(kind(value).name).partition("_")[2].lower()


def _named(what: str, element: Any) -> str:
    return f"the {what} {element.name!r}" if element.name else f"the {what} number {element.id}"


def _actuator(model: mujoco.MjModel, k: int) -> str:
    kinds = [("dyn", mujoco.mjtDyn), ("gain", mujoco.mjtGain), ("bias", mujoco.mjtBias)]
    features = [
        f"{x}type {_word(kind, getattr(model, f'actuator_{x}type')[k])}" for x, kind in kinds
    ]
    features.append(f"a {_word(mujoco.mjtTrn, model.actuator_trntype[k])} transmission")
    features = ["its delay"] if model.actuator_delay[k] else features
    return f"the force of {_named('actuator', model.actuator(k))} ({', '.join(features)})"


def _sensor(model: mujoco.MjModel, k: int) -> str:
    name = _named(f"{_word(mujoco.mjtSensor, model.sensor_type[k])} sensor", model.sensor(k))
    is_late = model.sensor_delay[k] or model.sensor_interval[k, 0]
    return name + " (its delay or interval)" * bool(is_late)


def _elements(model: mujoco.MjModel) -> Iterator[tuple[str, str, Any]]:
    """Yield each element's array, description and columns. Causes come before their effects."""
    for k in range(model.nu):
        yield "actuator_force", _actuator(model, k), [k]
    joints = [(_named("joint", model.joint(k)), model.dof_jntid == k) for k in range(model.njnt)]
    for name, dofs in joints:
        yield "qfrc_passive", f"the passive force on {name} (springs, damping, fluid)", dofs
    for k, (first, count) in enumerate(
        zip(model.actuator_actadr, model.actuator_actnum, strict=True)
    ):
        name = _actuator(model, k).replace("force", "activation", 1)
        yield "act", name, slice(first, first + count)
    for name, dofs in joints:
        yield "qvel", f"the acceleration of {name}", dofs
    for k, (first, count) in enumerate(zip(model.sensor_adr, model.sensor_dim, strict=True)):
        yield "sensordata", _sensor(model, k), slice(first, first + count)


def _differs(theirs: Floats, ours: Floats, tolerance: Floats, floor: float) -> bool:
    """Return whether the values differ in most of the steps where they are not about zero."""
    size = np.maximum(*(np.linalg.norm(np.nan_to_num(x), axis=1) for x in (theirs, ours)))
    error = np.linalg.norm(theirs - ours, axis=1)
    is_wrong = ~(error <= tolerance * size + floor)
    return bool(is_wrong.sum() > max(1, (is_wrong | (size > floor)).sum() / 2))


def differences(model: mujoco.MjModel, trial: Trial, after: dict[str, Floats]) -> list[str]:
    """Describe what differs. Of arrays that follow from one another, only the first is told."""
    theirs, ours = dict(trial.after), dict(after)
    for side in (theirs, ours):
        side["qvel"] = (side["qvel"] - trial.before["qvel"]) / model.opt.timestep
    found: dict[str, list[str]] = {}
    for array, name, columns in _elements(model):
        floor = _NEGLIGIBLE * (
            1 + np.median(abs(theirs[array]).max(1, initial=0)) * (array == "qvel")
        )
        floor *= 20 if array in ("qvel", "sensordata") else 1
        if _differs(theirs[array][:, columns], ours[array][:, columns], trial.tolerance, floor):
            found.setdefault(array, []).append(name)
    sensors = found.pop("sensordata", [])
    if list(found) == ["qvel"]:
        pairs = [" against ".join(geom_name(model, k) for k in x) for x in trial.touching[:2]]
        causes = [*pairs, *["equalities"] * bool(model.neq), *["tendons"] * bool(model.ntendon)]
        causes.append(f"the {_word(mujoco.mjtIntegrator, model.opt.integrator)} integrator")
        found["qvel"][0] += f" (look at {', '.join(causes)})"
    return [*next(iter(found.values()), []), *sensors]


def delays(model: mujoco.MjModel) -> list[str]:
    """Name the actuators and sensors with a delay or an interval, which only C MuJoCo applies."""
    actuators = [_actuator(model, k) for k in np.flatnonzero(model.actuator_delay).tolist()]
    late = np.flatnonzero(model.sensor_delay + model.sensor_interval[:, 0])
    return actuators + [_sensor(model, k) for k in late.tolist()]
