"""A moment is what a term can ask about one agent, at the end of a control step."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.errors import UsageError
from sf_brax.physics.terrain import Terrain
from sf_brax.robots.robot import Robot
from sf_brax.robots.shapes import Ball
from sf_brax.robots.skeleton import FREE, HINGE, SLIDE, quaternion
from sf_brax.tasks import touching
from sf_brax.tasks.events import Clock, FeetBefore
from sf_brax.tasks.randomisation import Randomisation, servos
from sf_brax.tasks.scene import Scene
from sf_brax.tasks.settings import Settings
from sf_brax.tasks.terms import Command, Term
from sf_brax.tasks.terrain_terms import WrapAround

_TOUCHES_WITHIN = 0.012  # of a leg's length
_NEEDED = object()
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Moment:
    """Arrays are JAX's. Joints are the driven ones, and the base's frame has x ahead and z up."""

    data: Any  # MJX's, with its bodies' places up to date
    model: Any  # MJX's, before any event has changed it
    settings: Settings  # by dotted name
    scene: Scene
    terms: Mapping[str, Term]
    info: Mapping[str, Any]  # with the terms' states, under their names
    action: Array  # that led here
    _known: dict[Any, Any] = field(default_factory=dict, init=False)

    def once(self, function: Callable[["Moment"], T]) -> T:
        """This is `function(self)`, which is traced once however many terms ask for it."""
        if function not in self._known:
            self._known[function] = function(self)
        return cast(T, self._known[function])

    def _name_of(self, term: Term | type[Term]) -> str | None:
        kind = term if isinstance(term, type) else ()
        return next((k for k, x in self.terms.items() if x is term or isinstance(x, kind)), None)

    def state(self, term: Term | type[Term], default: Any = _NEEDED) -> Any:
        """This is the state of a term of the task's, or of the first of a class."""
        if (name := self._name_of(term)) and name in self.info:
            return self.info[name]
        if default is _NEEDED:
            raise UsageError(f"the task has no {term!r}, or resets it only later")
        return default

    def lasting(self, term: Term | type[Term], default: Any = _NEEDED) -> Any:
        """This is what a curriculum has kept from earlier episodes."""
        name = self._name_of(term)
        return self.info["lasting"][name.partition(".")[2]] if name else self.state(term, default)

    @property
    def robot(self) -> Robot:
        return self.scene.robot

    @property
    def seconds(self) -> float:
        """A control step takes this long."""
        return float(self.settings["control.seconds"])

    @property
    def timestep(self) -> float:
        """A step of the physics takes this long."""
        return self.seconds / int(self.settings["control.substeps"])

    @property
    def previous_action(self) -> Array:
        return jnp.asarray(self.info["action"])

    @property
    def command(self) -> Array:
        return jnp.asarray(self.state(Command, jnp.zeros(0)))

    @property
    def phase(self) -> Array:
        """The gait's clock runs from 0 to 1."""
        return jnp.asarray(self.state(Clock))

    @property
    def drawn(self) -> dict[str, Any]:
        """These are the episode's friction, masses, gains and delay, and its hardware's errors."""
        return dict(self.state(Randomisation, {}))

    def ground(self, points: Array) -> Array:
        """This is the height of the ground under points `[..., 3]`."""
        if not self.scene.course:
            return jnp.full(points.shape[:-1], self.scene.floor, jnp.float32)
        return Terrain.of(self.model, 0).surface(points)[0]

    def placed(self, name: str, position: Any, yaw: Any = None) -> Any:
        """This is the data with a free object moved, for an event to return.

        With a `yaw`, the object is turned by that angle from how the scene has it.
        """
        row = self.scene.first_qpos(name)
        qpos = self.data.qpos.at[row : row + 3].set(jnp.asarray(position))
        if yaw is not None:
            w, x, y, z = quaternion(self.scene.objects[name].rotation)
            parts = np.array([[w, x, y, z], [-z, -y, x, w]], np.float32)
            turn = jnp.cos(yaw / 2) * parts[0] + jnp.sin(yaw / 2) * parts[1]
            qpos = qpos.at[row + 3 : row + 7].set(turn)
        return self.data.replace(qpos=qpos)

    def in_world(self, links: Any, points: Any) -> Array:
        """This is where points of links have gone. The objects count as links after the robot's."""
        arms = np.array(
            points - np.array([link.origin for link in self.scene.links])[links], np.float32
        )
        moved: Array = jnp.einsum("...ij,...j->...i", self.data.xmat[links + 1], arms)
        return moved + jnp.asarray(self.data.xpos[links + 1])

    def _centres(self, balls: Sequence[Ball]) -> Array:
        centres = np.array([ball.centre for ball in balls]).reshape(-1, 3)
        return self.in_world(np.array([ball.link for ball in balls], int), centres)

    def _clearances(self, balls: Sequence[Ball]) -> Array:
        centres = self._centres(balls)
        return (
            centres[:, 2] - np.array([x.radius for x in balls], np.float32) - self.ground(centres)
        )

    def position(self, name: str) -> Array:
        """This is where an object, a link or a site is in the world."""
        link, point = self.scene.locate(name)
        return self.in_world(np.array(link), point)

    def orientation(self, name: str) -> Array:
        """This matrix is an object's rotation, or how a link has turned from the file's pose."""
        return jnp.asarray(self.data.xmat[self.scene.locate(name)[0] + 1])

    def _motion(self, name: str) -> tuple[Array, Array]:
        """Each joint between it and the world adds its part."""
        body, point, data = self.scene.locate(name)[0] + 1, self.position(name), self.data
        velocity, spin = jnp.zeros(3), jnp.zeros(3)
        while body:
            for k in np.flatnonzero(self.model.jnt_bodyid == body):
                speeds, kind = data.qvel[self.model.jnt_dofadr[k] :], self.model.jnt_type[k]
                if kind == FREE:
                    moved, turned = speeds[:3], data.xmat[body] @ speeds[3:6]
                else:
                    moved, turned = (
                        speeds[0] * data.xaxis[k] * (kind == x) for x in (SLIDE, HINGE)
                    )
                velocity += moved + jnp.cross(turned, point - data.xanchor[k])
                spin += turned
            body = self.model.body_parentid[body]
        return velocity, spin

    def velocity(self, name: str) -> Array:
        """An object, a link or a site moves at this velocity in the world."""
        return self._motion(name)[0]

    def spin(self, name: str) -> Array:
        """It turns at this angular velocity in the world."""
        return self._motion(name)[1]

    def touches(self, first: str, second: str) -> Array:
        """This says whether two of the objects, the links and the "ground" are within 1 mm."""
        return touching.touches(self, first, second)

    @property
    def posed_joints(self) -> list[int]:
        """These are the driven joints whose angles matter, which a wheel's does not."""
        return [k for k in self.robot.driven if k not in self.robot.wheels]

    @property
    def joint_positions(self) -> Array:
        """The angles count from the standing pose. Wheels are left out."""
        joints = np.array(self.posed_joints, int)
        pose = np.array(self.robot.column("pose")[joints], np.float32)
        return jnp.asarray(self.data.qpos[joints + 7 * self.robot.floats] - pose)

    @property
    def _driven_dofs(self) -> Any:
        return np.array(self.robot.driven) + 6 * self.robot.floats

    @property
    def joint_velocities(self) -> Array:
        return jnp.asarray(self.data.qvel[self._driven_dofs])

    @property
    def torques(self) -> Array:
        """The motors gave these in the last step of the physics, which began at earlier speeds."""
        motors = np.array([self.robot.actuated.index(k) for k in self.robot.driven])
        speeds = self.joint_velocities - self.timestep * self.data.qacc[self._driven_dofs]
        back_emf = servos(self.robot, self.drawn).back_emf[motors]
        return jnp.asarray(self.data.actuator_force[motors] - back_emf * speeds)

    @property
    def rotation(self) -> Array:
        """Its columns are the base's axes."""
        return jnp.asarray(self.data.xmat[1])

    @property
    def gravity(self) -> Array:
        """This is gravity's direction in the base's frame."""
        return -self.rotation[2]

    @property
    def angular_velocity(self) -> Array:
        """The base turns at this rate in its own frame."""
        return jnp.asarray(self.data.qvel[3:6] if self.robot.floats else np.zeros(3))

    @property
    def linear_velocity(self) -> Array:
        """The base moves at this speed in its own frame."""
        return jnp.asarray(self.data.qvel[:3] if self.robot.floats else np.zeros(3)) @ self.rotation

    @property
    def feet(self) -> Array:
        """The feet's places in the world are `[foot, 3]`."""
        centres = np.array([foot.centre for foot in self.robot.feet]).reshape(-1, 3)
        return self.in_world(np.array([leg.foot for leg in self.robot.legs], int), centres)

    @property
    def knees(self) -> Array:
        """The knees' places in the world are `[leg, 3]`."""
        return self._centres(self.robot.limbs[: len(self.robot.legs)])

    @property
    def foot_velocities(self) -> Array:
        """The feet's mean velocities over the step are `[foot, 3]`, in the world."""
        before = self.state(FeetBefore) + self.state(WrapAround, jnp.zeros(3))
        return jnp.asarray((self.feet - before) / self.seconds)

    @property
    def foot_heights(self) -> Array:
        """Each foot's lowest point is this far above the ground."""
        return self._clearances(self.robot.soles).reshape(len(self.robot.legs), -1).min(1)

    @property
    def foot_contacts(self) -> Array:
        return self.foot_heights < _TOUCHES_WITHIN * self.robot.leg_length

    @property
    def height(self) -> Array:
        """The base is this far above the ground under its feet."""
        return jnp.asarray(self.data.qpos[2] - self.ground(self.feet).mean())

    @property
    def limb_contacts(self) -> Array:
        """This says whether each knee, hand or head touches the ground."""
        return self._clearances(self.robot.limbs) < 0

    @property
    def trunk_contact(self) -> Array:
        return (self._clearances(self.robot.trunk) < 0).any()
