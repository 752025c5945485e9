"""A robot as plain data: its moving links, each with all that is welded to it.

Places and directions are those of the file's reference pose, in one frame for all links. So no link
is turned against its parent, and a kernel folds those rotations away.
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import mujoco
import numpy as np
import numpy.typing as npt
from scipy.spatial.transform import Rotation

from sf_brax.errors import UsageError
from sf_brax.robots.settings import RobotSettings, matching

Floats = npt.NDArray[np.floating[Any]]
Placing = Callable[[Floats], Floats]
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
    is_of_ball: bool = False  # it is one of three hinges, which are named after a ball joint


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


def quaternion(axes: Floats) -> Floats:
    return np.asarray(np.roll(Rotation.from_matrix(axes).as_quat(), 1))


def _tidy(x: Any) -> Floats:
    """Remove the dust that a maker's 1.5708 leaves."""
    return np.asarray(np.where(abs(x) < 1e-5, 0.0, x))


def bodies_below(model: mujoco.MjModel, base: int) -> list[int]:
    """Return the base and all that it carries. The world does not carry its free bodies."""
    bodies, free = [base], model.jnt_bodyid[model.jnt_type == FREE]
    for body in range(base + 1, model.nbody):
        if model.body_parentid[body] in bodies and body not in free:
            bodies.append(body)
    return bodies


def find_base(model: mujoco.MjModel, settings: RobotSettings, floats: bool) -> int:
    """Return the root of the tree with the most joints, or the world if an arm is hinged to it."""
    if settings.base:
        names = [name_of(model.body(k), "body") for k in range(1, model.nbody)]
        return 1 + names.index(matching("base", [settings.base], names)[0])
    roots = model.body_rootid[model.jnt_bodyid[model.jnt_type != FREE]]
    if not len(roots):
        raise UsageError("The robot has no joints. Name the file that holds all of its links.")
    root = int(np.bincount(roots).argmax())
    kinds = model.jnt_type[model.jnt_bodyid == root]
    return 0 if len(kinds) and FREE not in kinds and not floats else root


def joints_below(model: mujoco.MjModel, base: int) -> dict[str, int]:
    bodies = bodies_below(model, base)[1:]
    joints = [k for k in range(model.njnt) if model.jnt_bodyid[k] in bodies]
    return {name_of(model.joint(k), "joint"): k for k in joints if model.jnt_type[k] != FREE}


def _effort(model: mujoco.MjModel, joint: int) -> float:
    bounds = [abs(model.jnt_actfrcrange[joint]).max()] * int(model.jnt_actfrclimited[joint])
    on_joint = (model.actuator_trntype == 0) & (model.actuator_trnid[:, 0] == joint)
    for k in np.flatnonzero(on_joint).tolist():
        gear, control = abs(gear_of(model, k)), model.actuator_ctrladr[k]
        is_motor = model.actuator_biastype[k] == 0
        if model.actuator_forcelimited[k]:
            bounds.append(gear * abs(model.actuator_forcerange[k]).max())
        if is_motor and model.actuator_ctrllimited[control]:
            gain = abs(model.actuator_gainprm[k, 0])
            bounds.append(gear * gain * abs(model.actuator_ctrlrange[control]).max())
    return float(min((x for x in bounds if x > 0), default=np.inf))


def gear_of(model: mujoco.MjModel, actuator: int) -> float:
    return float(model.actuator_gear[model.actuator_outadr[actuator], 0])


def _axes_of_ball(rod: Floats) -> Floats:
    """Three hinges lock when the second turns by 90 degrees, so that one gets the least motion.

    The first swings the rod ahead, and the last is the rod's own axis, about which it spins freely.
    """
    along = rod / np.linalg.norm(rod) if np.linalg.norm(rod) > 1e-6 else np.eye(3)[2]
    second = np.cross(along, np.eye(3)[1 if abs(along[1]) < 0.9 else 0])
    second /= np.linalg.norm(second)
    return _tidy(np.array([np.cross(second, along), second, along]))


def shape_of(
    model: mujoco.MjModel, data: mujoco.MjData, geom: int, place: Placing, turn: Floats
) -> Shape:
    """Return a geom in another frame, into which `place` takes points, and `turn` directions."""
    mesh, surface = model.geom_dataid[geom], []
    if model.geom_type[geom] == MESH:
        surface = [
            np.array(model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]),
            np.array(model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]),
        ]
    return Shape(
        int(model.geom_type[geom]),
        np.array(model.geom_size[geom]),
        place(data.geom_xpos[geom]),
        turn @ data.geom_xmat[geom].reshape(3, 3),
        np.array(model.geom_rgba[geom]),
        bool(model.geom_contype[geom]),
        *surface,
    )


def lumped(
    model: mujoco.MjModel, data: mujoco.MjData, bodies: list[int], place: Placing, turn: Floats
) -> tuple[float, Floats, Floats]:
    """Return the mass, its centre and the inertia of welded bodies, in such another frame."""
    masses = model.body_mass[bodies]
    centres = np.array([place(data.xipos[body]) for body in bodies]).reshape(-1, 3)
    centre = masses @ centres / max(masses.sum(), 1e-12)
    inertia = np.zeros((3, 3))
    for body, mass, arm in zip(bodies, masses, centres - centre, strict=True):
        axes = turn @ data.ximat[body].reshape(3, 3)
        inertia += axes * model.body_inertia[body] @ axes.T
        inertia += mass * (arm @ arm * np.eye(3) - np.outer(arm, arm))
    return float(masses.sum()), centre, inertia


class Reader:
    """A reader sees a compiled file in the skeleton's frame, with its `locked` joints welded.

    A base that `floats` is at the origin, but for `shift`, which moves the origin away from it.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        settings: RobotSettings,
        floats: bool,
        locked: Mapping[str, float],
        shift: Floats | float = 0.0,
    ) -> None:
        base = find_base(model, settings, floats)
        self.model, self.data, self.joints = model, mujoco.MjData(model), joints_below(model, base)
        for name, angle in locked.items():
            if model.jnt_type[k := self.joints.pop(name)] != BALL:
                self.data.qpos[model.jnt_qposadr[k]] = angle
        mujoco.mj_kinematics(model, self.data)
        self.turn = Rotation.from_euler("xyz", settings.orientation, degrees=True).as_matrix()
        self._origin, self._shift = self.data.xpos[base] * floats, shift
        moving = {int(model.jnt_bodyid[k]) for k in self.joints.values()}
        self.link_of, count = {base: 0}, itertools.count(1)  # by body
        for body in bodies_below(model, base)[1:]:
            parent = self.link_of[model.body_parentid[body]]
            self.link_of[body] = next(count) if body in moving else parent

    def place(self, point: Floats) -> Floats:
        return np.asarray(self.turn @ (point - self._origin) - self._shift)

    def _joint(self, k: int) -> Joint:
        model, dof, row = self.model, self.model.jnt_dofadr[k], self.model.jnt_qposadr[k]
        low, high = model.jnt_range[k] if model.jnt_limited[k] else (-np.inf, np.inf)
        names = "damping", "frictionloss", "armature"
        passive = {name: float(getattr(model, f"dof_{name}")[dof]) for name in names}
        passive |= {"stiffness": model.jnt_stiffness[k], "springref": model.qpos_spring[row]}
        return Joint(
            name_of(model.joint(k), "joint"),
            int(model.jnt_type[k]),
            self.place(self.data.xanchor[k]),
            _tidy(self.turn @ self.data.xaxis[k]),
            float(model.qpos0[row]),
            (float(low), float(high)),
            _effort(model, k),
            passive,
        )

    def _joints(self, k: int) -> list[Joint]:
        """A ball joint becomes three hinges."""
        if (joint := self._joint(k)).kind != BALL:
            return [joint]
        passive, widest = {**joint.passive, "springref": 0.0}, joint.limits[1]
        hinge = replace(joint, kind=HINGE, reference=0.0, limits=(-widest, widest), passive=passive)
        rod = self.place(self.data.xipos[self.model.jnt_bodyid[k]]) - joint.anchor
        axes = zip("xyz", _axes_of_ball(rod), strict=True)
        return [
            replace(hinge, name=f"{joint.name}_{x}", axis=axis, is_of_ball=True) for x, axis in axes
        ]

    def _link(self, number: int) -> Link:
        """Its first body moves, and the others are welded to that."""
        model, data = self.model, self.data
        bodies = [body for body, link in self.link_of.items() if link == number]
        joints = [k for k in self.joints.values() if model.jnt_bodyid[k] == bodies[0]]
        sites = np.flatnonzero(np.isin(model.site_bodyid, bodies))
        points = {name_of(model.body(k), "body"): self.place(data.xpos[k]) for k in bodies}
        points |= {name_of(model.site(k), "site"): self.place(data.site_xpos[k]) for k in sites}
        geoms = np.isin(model.geom_bodyid, bodies) & np.isin(model.geom_type, range(SPHERE, 8))
        return Link(
            name_of(model.body(bodies[0]), "body") if bodies[0] else "mount",
            self.link_of[model.body_parentid[bodies[0]]] if number else -1,
            self.place(data.xpos[bodies[0]]) + (0.0 if number else self._shift),
            *lumped(model, data, bodies, self.place, self.turn),
            tuple(joint for k in joints for joint in self._joints(k)),
            tuple(
                shape_of(model, data, k, self.place, self.turn)
                for k in np.flatnonzero(geoms).tolist()
            ),
            {name: point for name, point in points.items() if name != "world"},
        )

    def links(self) -> tuple[Link, ...]:
        """The base is first, and each link comes after its parent."""
        return tuple(map(self._link, range(max(self.link_of.values()) + 1)))


def chain(links: tuple[Link, ...], end: int) -> list[int]:
    """Return the links after the base, up to and with this one."""
    return [*chain(links, links[end].parent), end] if end > 0 else []


def joints_to(links: tuple[Link, ...], end: int) -> list[int]:
    firsts = np.cumsum([0, *(len(link.joints) for link in links)])
    return [k for link in chain(links, end) for k in range(firsts[link], firsts[link + 1])]
