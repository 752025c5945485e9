"""A robot as plain data: its moving links, each with all that is welded to it.

Places and directions are those of the file's reference pose, in one frame for all links. So no link
is turned against its parent, and a kernel folds those rotations away.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
import numpy.typing as npt
from scipy.spatial.transform import Rotation

from sf_brax.errors import UsageError
from sf_brax.robots.settings import RobotSettings, matching

Floats = npt.NDArray[np.floating[Any]]
MAX_JOINTS = 64
FREE, BALL, SLIDE, HINGE = range(4)  # mjtJoint
SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX, MESH = range(2, 8)  # mjtGeom


@dataclass(frozen=True)
class Shape:
    kind: int
    size: Floats
    centre: Floats
    axes: Floats  # its own, as columns
    colour: Floats
    collides: bool
    vertices: Floats | None = None  # a mesh's, in its own frame
    faces: Any = None


@dataclass(frozen=True)
class Joint:
    name: str
    kind: int
    anchor: Floats
    axis: Floats
    reference: float
    limits: tuple[float, float]  # infinite if there are none
    effort: float  # likewise
    passive: Mapping[str, float]  # by MuJoCo's names: damping, frictionloss, armature and springs


@dataclass(frozen=True)
class Link:
    name: str
    parent: int  # -1 for the base
    origin: Floats
    mass: float
    centre: Floats
    inertia: Floats
    joints: tuple[Joint, ...]
    shapes: tuple[Shape, ...]
    points: Mapping[str, Floats]  # its own origin, those of welded bodies, and sites


def name_of(element: Any, kind: str) -> str:
    return str(element.name or f"{kind}{element.id}")


def _tidy(x: Any) -> Floats:
    """Remove the dust that a maker's 1.5708 leaves."""
    return np.asarray(np.where(abs(x) < 1e-5, 0.0, x))


def _below(model: mujoco.MjModel, base: int) -> list[int]:
    bodies = [base]
    for body in range(base + 1, model.nbody):
        if model.body_parentid[body] in bodies:
            bodies.append(body)
    return bodies


def find_base(model: mujoco.MjModel, settings: RobotSettings) -> int:
    """Return the root of the tree with the most joints."""
    if settings.base:
        names = [name_of(model.body(k), "body") for k in range(1, model.nbody)]
        return 1 + names.index(matching("base", [settings.base], names)[0])
    roots = model.body_rootid[model.jnt_bodyid[model.jnt_type != FREE]]
    if not len(roots):
        raise UsageError("The robot has no joints. Name the file that holds all of its links.")
    root = int(np.bincount(roots).argmax())
    is_mounted = (model.jnt_type[model.jnt_bodyid == root] != FREE).any()
    floating = model.jnt_bodyid[(model.jnt_type == FREE) & (model.jnt_bodyid == root)]
    return 0 if is_mounted and not len(floating) else root


def joints_below(model: mujoco.MjModel, base: int) -> dict[str, int]:
    bodies = _below(model, base)[1:]
    joints = [k for k in range(model.njnt) if model.jnt_bodyid[k] in bodies]
    return {name_of(model.joint(k), "joint"): k for k in joints if model.jnt_type[k] != FREE}


def _effort(model: mujoco.MjModel, joint: int) -> float:
    bounds = [abs(model.jnt_actfrcrange[joint]).max()] * int(model.jnt_actfrclimited[joint])
    on_joint = (model.actuator_trntype == 0) & (model.actuator_trnid[:, 0] == joint)
    for k in np.flatnonzero(on_joint):
        gear, is_motor = abs(model.actuator_gear[k, 0]), model.actuator_biastype[k] == 0
        if model.actuator_forcelimited[k]:
            bounds.append(gear * abs(model.actuator_forcerange[k]).max())
        if is_motor and model.actuator_ctrllimited[k]:
            gain = abs(model.actuator_gainprm[k, 0])
            bounds.append(gear * gain * abs(model.actuator_ctrlrange[k]).max())
    return float(min((x for x in bounds if x > 0), default=np.inf))


def _check_joints(model: mujoco.MjModel, joints: Mapping[str, int], bodies: list[int]) -> None:
    lock = "Name it in robot.locked, or write an env of your own."
    if len(joints) > MAX_JOINTS:
        raise UsageError(
            f"The robot has {len(joints)} joints, and may have {MAX_JOINTS}. Name those that it "
            "can do without in robot.locked."
        )
    coupled = set(model.wrap_objid[model.wrap_type == mujoco.mjtWrap.mjWRAP_JOINT.value])
    for k in range(model.neq):
        ends = {int(model.eq_obj1id[k]), int(model.eq_obj2id[k])}
        if model.eq_type[k] == mujoco.mjtEq.mjEQ_JOINT.value:
            coupled |= ends
        elif model.eq_active0[k] and len(bodies) > 1:
            raise UsageError(
                f"The equality {name_of(model.equality(k), 'equality')!r} closes a chain of links, "
                "and a task needs a tree. Remove it and set robot.locked, or write your own env."
            )
    for name, k in joints.items():
        if model.jnt_type[k] == BALL:
            raise UsageError(f"The joint {name!r} is a ball, which no motor can drive. {lock}")
        if k in coupled:
            raise UsageError(f"The joint {name!r} is tied to others by the file. {lock}")


class _Reader:
    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, origin: Floats, turn: Floats):
        self._model, self._data, self._origin, self._turn = model, data, origin, turn

    def _place(self, point: Floats) -> Floats:
        return np.asarray(self._turn @ (point - self._origin))

    def _shape(self, geom: int) -> Shape:
        model, data, mesh = self._model, self._data, self._model.geom_dataid[geom]
        surface = []
        if model.geom_type[geom] == MESH:
            surface = [
                np.array(model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]),
                np.array(model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]),
            ]
        return Shape(
            int(model.geom_type[geom]),
            np.array(model.geom_size[geom]),
            self._place(data.geom_xpos[geom]),
            self._turn @ data.geom_xmat[geom].reshape(3, 3),
            np.array(model.geom_rgba[geom]),
            bool(model.geom_contype[geom]),
            *surface,
        )

    def _joint(self, k: int) -> Joint:
        model, dof, row = self._model, self._model.jnt_dofadr[k], self._model.jnt_qposadr[k]
        low, high = model.jnt_range[k] if model.jnt_limited[k] else (-np.inf, np.inf)
        names = "damping", "frictionloss", "armature"
        passive = {name: float(getattr(model, f"dof_{name}")[dof]) for name in names}
        passive |= {"stiffness": model.jnt_stiffness[k], "springref": model.qpos_spring[row]}
        return Joint(
            name_of(model.joint(k), "joint"),
            int(model.jnt_type[k]),
            self._place(self._data.xanchor[k]),
            _tidy(self._turn @ self._data.xaxis[k]),
            float(model.qpos0[row]),
            (float(low), float(high)),
            _effort(model, k),
            passive,
        )

    def link(self, bodies: list[int], parent: int, joints: list[int]) -> Link:
        """The first body moves, and the others are welded to it."""
        model, data = self._model, self._data
        masses = model.body_mass[bodies]
        centres = np.array([self._place(data.xipos[body]) for body in bodies])
        centre = masses @ centres / max(masses.sum(), 1e-12)
        inertia = np.zeros((3, 3))
        for body, mass, arm in zip(bodies, masses, centres - centre, strict=True):
            axes = self._turn @ data.ximat[body].reshape(3, 3)
            inertia += axes * model.body_inertia[body] @ axes.T
            inertia += mass * (arm @ arm * np.eye(3) - np.outer(arm, arm))
        sites = np.flatnonzero(np.isin(model.site_bodyid, bodies))
        points = {name_of(model.body(k), "body"): self._place(data.xpos[k]) for k in bodies}
        points |= {name_of(model.site(k), "site"): self._place(data.site_xpos[k]) for k in sites}
        geoms = np.isin(model.geom_bodyid, bodies) & np.isin(model.geom_type, range(SPHERE, 8))
        return Link(
            name_of(model.body(bodies[0]), "body") if bodies[0] else "mount",
            parent,
            self._place(data.xpos[bodies[0]]),
            float(masses.sum()),
            centre,
            inertia,
            tuple(map(self._joint, joints)),
            tuple(map(self._shape, np.flatnonzero(geoms).tolist())),
            {name: point for name, point in points.items() if name != "world"},
        )


def skeleton_of(
    model: mujoco.MjModel, settings: RobotSettings, floats: bool, locked: Mapping[str, float]
) -> tuple[Link, ...]:
    """The base is first. If it `floats`, it is at the origin. `locked` joints get these angles."""
    base, data = find_base(model, settings), mujoco.MjData(model)
    bodies, joints = _below(model, base), joints_below(model, base)
    for name, angle in locked.items():
        if model.jnt_type[k := joints.pop(name)] != BALL:
            data.qpos[model.jnt_qposadr[k]] = angle
    _check_joints(model, joints, bodies)
    mujoco.mj_kinematics(model, data)
    turn = Rotation.from_euler("xyz", settings.orientation, degrees=True).as_matrix()
    reader = _Reader(model, data, data.xpos[base] * floats, turn)
    own = {body: [k for k in joints.values() if model.jnt_bodyid[k] == body] for body in bodies}
    owner = {base: base}
    for body in bodies[1:]:
        owner[body] = body if own[body] else owner[model.body_parentid[body]]
    heads = list(dict.fromkeys(owner.values()))
    parents = [-1, *(heads.index(owner[model.body_parentid[head]]) for head in heads[1:])]
    return tuple(
        reader.link([body for body in bodies if owner[body] == head], parent, own[head])
        for head, parent in zip(heads, parents, strict=True)
    )


def chain(links: tuple[Link, ...], end: int) -> list[int]:
    """Return the links after the base, up to and with this one."""
    return [*chain(links, links[end].parent), end] if end > 0 else []
