"""A bundle's robot as it hangs, with its base fixed and without contacts."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from scipy.sparse.csgraph import connected_components

from sf_brax.errors import UsageError
from sf_brax.robots.skeleton import Floats

DESCRIPTION = "policy.json"
VERSIONS = 3, 4  # of policy.json
MAX_JOINTS = 64


@dataclass(frozen=True, eq=False)
class Hanging:
    """Arrays by joint follow `names`: the joints that have a motor."""

    folder: Path
    about: Mapping[str, Any]  # policy.json
    model: mujoco.MjModel
    start: Floats  # a `qpos` in the default pose
    names: list[str]

    def column(self, key: str) -> Floats:
        """Return a key of policy.json's `joints`."""
        return np.array([joint[key] for joint in self.about["joints"]], float)

    @property
    def period(self) -> float:
        return float(self.about["control_seconds"])

    @property
    def dofs(self) -> Any:
        """Each joint is a hinge or a slide, so these are also their ids and places in `qpos`."""
        return np.array([self.model.joint(name).id for name in self.names])

    @property
    def is_wheel(self) -> Any:
        return self.column("kp") == 0

    @property
    def passive(self) -> list[str]:
        every = (self.model.joint(k).name for k in range(self.model.njnt))
        return [name for name in every if name not in self.names]

    def at_rest(self) -> mujoco.MjData:
        data = mujoco.MjData(self.model)
        data.qpos = self.start
        mujoco.mj_forward(self.model, data)
        return data

    def _limb_of_dofs(self) -> Any:
        model, data = self.model, self.at_rest()
        is_linked = np.eye(model.nv, dtype=bool)
        for dof, parent in enumerate(model.dof_parentid):
            is_linked[dof, parent] |= parent >= 0
        equalities = data.efc_J.reshape(data.nefc, model.nv)[: data.ne] != 0
        return connected_components(is_linked | (equalities.T @ equalities), directed=False)[1]

    def limbs(self) -> list[Any]:
        """Group the joints by limb. With the base fixed, one limb does not move another."""
        labels = self._limb_of_dofs()[self.dofs]
        return [np.flatnonzero(labels == label) for label in np.unique(labels)]

    def bodies_of(self, limb: Any) -> Any:
        """Return which of the model's bodies are in one of `limbs()`."""
        labels, dofs = self._limb_of_dofs(), self.model.body_dofadr[self.model.body_weldid]
        return (dofs >= 0) & (labels[dofs] == labels[self.dofs[limb[0]]])


def find_bundle(log: Path, typed: str | None) -> Path:
    if typed is not None:
        folder = Path(typed).expanduser()
        folder = folder.parent if folder.name == DESCRIPTION else folder
        if not (folder / DESCRIPTION).is_file():
            raise UsageError(f"--bundle must name a bundle, and {folder} has no {DESCRIPTION}.")
        return folder
    for folder in log.resolve().parents[:2]:
        if (folder / DESCRIPTION).is_file():
            return folder
    raise UsageError(f"{log} does not lie in a bundle. Name the one that wrote it with --bundle.")


def _fixed_model(path: Path, names: list[str]) -> mujoco.MjModel:
    spec = mujoco.MjSpec.from_file(str(path))
    is_free = [joint for joint in spec.joints if joint.type == mujoco.mjtJoint.mjJNT_FREE]
    for element in (*spec.keys, *spec.sensors, *spec.pairs, *is_free):
        spec.delete(element)
    spec.option.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
    spec.option.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = 0
    # The gentle mode keeps within all limits.
    for name in names:
        spec.joint(name).limited = mujoco.mjtLimited.mjLIMITED_FALSE
    for actuator in spec.actuators:
        actuator.ctrllimited = actuator.forcelimited = mujoco.mjtLimited.mjLIMITED_FALSE
        actuator.delay = actuator.nsample = 0  # a rollout has its own
    return spec.compile()


def load_hanging(folder: Path) -> Hanging:
    path = folder / DESCRIPTION
    try:
        about = json.loads(path.read_bytes())
        if about["version"] not in VERSIONS:
            fix = "Export it again" if about["version"] < VERSIONS[0] else "Upgrade sf_brax"
            raise UsageError(
                f"{path} has version {about['version']}, not one of {VERSIONS}. {fix}."
            )
        if "excitation" not in about:
            raise UsageError(f"{folder} is no walker's bundle, and only those have --excite.")
        names = [joint["name"] for joint in about["joints"]]
        if len(names) > MAX_JOINTS:
            raise UsageError(f"The robot has {len(names)} motors. {MAX_JOINTS} can be fitted.")
        model = _fixed_model(folder / about["model"], names)
        return Hanging(folder, about, model, np.array(about["simulation"]["start"][7:]), names)
    except UsageError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        cause = " ".join(str(error).split())
        raise UsageError(f"The bundle {folder} is damaged ({cause}). Export it again.") from None
