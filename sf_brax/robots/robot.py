"""A robot with all that a task needs to know of it, and its models."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np

from sf_brax.physics.mirror import Swap
from sf_brax.robots import assembly, self_collision
from sf_brax.robots.assembly import HIDDEN, PASSIVE, SHOWN, VELOCITY, Heights, KinematicModel, Motor
from sf_brax.robots.legs import Leg
from sf_brax.robots.shapes import Ball
from sf_brax.robots.skeleton import Floats, Joint, Link, Shape, chain
from sf_brax.robots.ties import NO_TIES, Ties, add_ties
from sf_brax.robots.whole_body import Collisions, WholeBody, add_whole_body, fit_whole_body

_STABLE = 1.0  # damping times the step over the inertia. An explicit step diverges at 2


@dataclass(frozen=True, eq=False)
class Robot:
    file_name: str
    links: tuple[Link, ...]
    motors: Mapping[str, Motor]  # of every joint, in their order
    driven: tuple[int, ...]  # the joint that each action moves. Motors hold the others still
    locked: Mapping[str, float]  # the file's joints that are welded, with their angles
    legs: tuple[Leg, ...]  # none if its base is fixed
    feet: tuple[Shape, ...]
    soles: tuple[Ball, ...]  # as many for each foot
    trunk: tuple[Ball, ...]
    limbs: tuple[Ball, ...]
    height: float  # of its base, in its pose and with its feet on the ground
    joint_swap: Swap | None  # of the driven joints
    foot_swap: Swap | None
    changes: tuple[str, ...]
    ties: Ties = NO_TIES
    collisions: Collisions = Collisions()

    @functools.cached_property
    def joints(self) -> list[Joint]:
        return assembly.joints_of(self.links)

    @property
    def actuated(self) -> list[int]:
        """These joints have the model's actuators, in this order. The others are passive."""
        return [k for k, motor in enumerate(self.motors.values()) if motor.kind != PASSIVE]

    @property
    def wheels(self) -> list[int]:
        return [k for k, motor in enumerate(self.motors.values()) if motor.kind == VELOCITY]

    @property
    def tied(self) -> list[int]:
        """These joints are coupled to others, or lie on a closed chain."""
        return sorted({k for equality in self.ties.equalities for k in equality.joints})

    @property
    def floats(self) -> bool:
        return bool(self.legs)

    @property
    def mass(self) -> float:
        return sum(link.mass for link in self.links)

    @property
    def leg_length(self) -> float:
        return float(np.mean([leg.length for leg in self.legs] or 0))

    def column(self, name: str) -> Floats:
        """Return a field of `Motor`, for every joint."""
        return np.array([getattr(motor, name) for motor in self.motors.values()])

    @property
    def action_gains(self) -> Floats:
        """Return each action's ordinary size, which is over 1 where the unit is small."""
        driven = list(self.driven)
        return np.asarray(self.column("swing")[driven] / self.column("action_scale")[driven])

    def mirror_images(self) -> dict[str, str]:
        """Return each driven joint's partner, after a minus if its angle has the other sign."""
        if not (swap := self.joint_swap):
            return {}
        names = [self.joints[k].name for k in self.driven]
        pairs = zip(names, swap.sources, swap.signs, strict=True)
        return {name: "-" * (sign < 0) + names[other] for name, other, sign in pairs}

    def home(self) -> Floats:
        """Return the `qpos` in which the robot stands."""
        base = [0, 0, self.height, 1, 0, 0, 0] * self.floats
        return np.concatenate([base, self.column("pose")])

    def _posed(self) -> KinematicModel:
        kinematics = KinematicModel(self.links)
        kinematics.pose(self.column("pose"))
        return kinematics

    @functools.cached_property
    def whole_body(self) -> WholeBody:
        """These are the "fitted" shapes."""
        return fit_whole_body(self._posed(), self.legs, self.feet, self.collisions)

    @functools.cached_property
    def _kept_apart(self) -> set[self_collision.Pair]:
        return self_collision.links_kept_apart(self._posed(), self.column("pose"))

    @functools.cached_property
    def meeting_parts(self) -> list[self_collision.Pair]:
        """These pairs of the fitted shapes collide with each other."""
        if not self.collisions.with_itself:
            return []
        pose, parts = self.column("pose"), self.whole_body.rounded
        return self_collision.meeting_parts(self._posed(), pose, parts, self._kept_apart)

    def _spec(self, ground: Heights | None, timestep: float) -> mujoco.MjSpec:
        spec = assembly.bare_spec(self.links, self.floats)
        spec.modelname, spec.option.timestep = Path(self.file_name).stem, timestep
        assembly.add_motors(spec, self.joints, self.motors)
        add_ties(spec, self.links, self.ties)
        spec.add_key(name=assembly.HOME, qpos=self.home(), ctrl=self.column("pose")[self.actuated])
        if self._is_stiff(spec.compile()):
            spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        else:  # which spares a factorisation in each step
            spec.option.integrator = mujoco.mjtIntegrator.mjINT_EULER
            spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_EULERDAMP.value
        assembly.add_ground(spec, ground)
        return spec

    def _is_stiff(self, model: mujoco.MjModel) -> bool:
        own = slice(6 * self.floats, None)
        damping = np.maximum(self.column("kd"), model.dof_damping[own])
        return bool(any(damping * model.opt.timestep * model.dof_invweight0[own] > _STABLE))

    def simple_spec(self, ground: Heights | None, timestep: float) -> mujoco.MjSpec:
        """Give the robot feet with friction, and balls without, skipped while none touches."""
        spec = self._spec(ground, timestep)
        for leg, foot in zip(self.legs, self.feet, strict=True):
            assembly.add_shape(spec, self.links[leg.foot], foot)
        for ball in (*self.trunk * self.floats, *self.limbs):
            assembly.add_shape(spec, self.links[ball.link], ball.shape(), condim=1)
        return spec

    def fitted_spec(self, ground: Heights | None, timestep: float) -> mujoco.MjSpec:
        """Give the whole body a few primitives with friction."""
        spec = self._spec(ground, timestep)
        add_whole_body(spec, self.links, self.whole_body)
        if self.meeting_parts:
            self_collision.add_pairs(spec, self.links, self.whole_body.rounded, self.meeting_parts)
        return spec

    def training_spec(self, ground: Heights | None, timestep: float, shapes: str) -> mujoco.MjSpec:
        """`shapes` is the setting of that name."""
        if shapes == "simple":
            return self.simple_spec(ground, timestep)
        if shapes == "fitted":
            return self.fitted_spec(ground, timestep)
        return self.original_spec(ground, timestep, legs_meet=False)

    def original_spec(
        self, ground: Heights | None, timestep: float, legs_meet: bool = True
    ) -> mujoco.MjSpec:
        """Return a spec with the file's own shapes. Meshes collide by their convex hulls."""
        spec, bits = self._spec(ground, timestep), [0] * len(self.links)
        for number, leg in enumerate(self.legs if legs_meet else ()):
            count = len(leg.joints) + (leg.wheel is not None)
            for k in chain(self.links, leg.foot)[-count:][1:]:
                bits[k] = 2 << number
        every = sum(set(bits))
        if self.collisions.with_itself:  # without friction, which the ground and objects bring
            spec.geom(assembly.GROUND).condim = 3
            for a, b in sorted(self._kept_apart):
                spec.add_exclude(bodyname1=self.links[a].name, bodyname2=self.links[b].name)
        for link, bit in zip(self.links, bits, strict=True):
            has_looks = not all(shape.collides for shape in link.shapes)
            for shape in link.shapes:
                others = {"contype": bit, "conaffinity": 1 | (every & ~bit if bit else 0)}
                if self.collisions.with_itself:
                    others = {"contype": 2, "conaffinity": 3, "condim": 1}
                group = HIDDEN if shape.collides and has_looks else SHOWN
                masks = others if shape.collides else {}
                assembly.add_shape(spec, link, shape, group=group, **masks)
        return spec
