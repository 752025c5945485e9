"""Domain randomisation draws each episode's masses, motors, sensors and floor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.config.limits import Limit
from sf_brax.robots.robot import Robot
from sf_brax.robots.servo import Servo, servo
from sf_brax.robots.skeleton import SLIDE, Floats
from sf_brax.tasks.terms import Event

if TYPE_CHECKING:
    from sf_brax.tasks.moment import Moment
    from sf_brax.tasks.terms import Keys

_FACTORS = ("strength", "speed_limit", "armature", "damping")
EXACT_HARDWARE: dict[str, Any] = {f"random.{name}": [1.0, 1.0] for name in _FACTORS} | {
    "random.joint_friction": [0.0, 0.0],
    "random.sensor_delay": [0.0, 0.0],
    "random.encoder_offset": 0.0,
    "random.gyro_bias": 0.0,
    "random.imu_tilt": 0.0,
}


def between(key: Array, ends: Sequence[Any] | Floats, *shape: int) -> Array:
    return jnp.asarray(ends[0] + (ends[1] - ends[0]) * jax.random.uniform(key, shape))


def of_motors(robot: Robot, name: str) -> Any:
    return np.array(robot.column(name)[robot.actuated], np.float32)


def _drawn_value(robot: Robot, drawn: Mapping[str, Any], name: str) -> Any:
    return of_motors(robot, name) * (1 + drawn.get("errors", {}).get(name, 0))


def servos(robot: Robot, drawn: Mapping[str, Any]) -> Servo:
    """Return the actuators of an episode with these draws. Without any, they are the robot's."""
    strength = _drawn_value(robot, drawn, "strength")
    own_kd = of_motors(robot, "kd") - of_motors(robot, "damping")
    return servo(
        kp=strength * of_motors(robot, "kp") * drawn.get("kp", 1),
        kd=strength * own_kd * drawn.get("kd", 1),
        damping=_drawn_value(robot, drawn, "damping"),
        torque_limit=strength * of_motors(robot, "torque_limit"),
        speed_limit=_drawn_value(robot, drawn, "speed_limit"),
        is_wheel=np.isin(robot.actuated, robot.wheels).astype(np.float32),
    )


def _errors(m: Moment, key: Array) -> dict[str, Array]:
    """Draw how far the motors and the sensors are from ideal. Each error is 0 if there is none."""
    keys, motors = iter(jax.random.split(key, 9)), len(m.robot.actuated)
    errors = {x: between(next(keys), m.settings[f"random.{x}"], motors) - 1 for x in _FACTORS}
    errors["joint_friction"] = between(next(keys), m.settings["random.joint_friction"], motors)
    errors["sensor_delay"] = between(next(keys), m.settings["random.sensor_delay"])
    for name, size in (("encoder_offset", motors), ("gyro_bias", 3), ("imu_tilt", 3)):
        errors[name] = between(next(keys), (-1, 1), size) * m.settings[f"random.{name}"]
    slides = [m.robot.joints[k].kind == SLIDE for k in m.robot.actuated]
    errors["encoder_offset"] *= np.logical_not(slides)  # it is an angle
    return errors


def _motor_changes(robot: Robot, drawn: Mapping[str, Any], model: Any) -> dict[str, Array]:
    """A servo closes its loop on its encoder's reading, and so is off by the same offset."""
    dofs, errors = np.array(robot.actuated) + 6 * robot.floats, drawn["errors"]
    gain, kp, kd, limit, damping, _ = servos(robot, drawn)
    bias = jnp.stack([-kp * errors["encoder_offset"], -kp, -kd], 1)
    friction = errors["joint_friction"] * of_motors(robot, "torque_limit")
    friction += of_motors(robot, "friction")
    return {
        "actuator_gainprm": model.actuator_gainprm.at[:, 0].set(gain),
        "actuator_biasprm": model.actuator_biasprm.at[:, :3].set(bias),
        "actuator_forcerange": jnp.stack([-limit, limit], 1),
        "dof_damping": model.dof_damping.at[dofs].set(damping),
        "dof_armature": model.dof_armature.at[dofs].set(_drawn_value(robot, drawn, "armature")),
        "dof_frictionloss": model.dof_frictionloss.at[dofs].set(friction),
    }


class Randomisation(Event):
    """Its state is what was drawn for this episode. Only a walker has friction and a payload."""

    calm: ClassVar = (
        EXACT_HARDWARE
        | {f"random.{name}": [1.0, 1.0] for name in ("mass", "gains", "friction")}
        | {"random.payload": [0.0, 0.0], "random.delay": [0.0, 0.0], "random.centre": 0.0}
    )

    def settings(self, robot: Robot) -> dict[str, Any]:
        values: dict[str, Any] = {
            "mass": [0.9, 1.1],
            "gains": [0.85, 1.15],
            "delay": [0.0, 0.02],
            "sensor_delay": [0.0, 0.01],
            "strength": [0.85, 1.1],
            "speed_limit": [0.9, 1.1],
            "armature": [0.8, 1.25],
            "damping": [0.8, 1.25],
            "joint_friction": [0.0, 0.015],
            "encoder_offset": 0.03,
            "gyro_bias": 0.05,
            "imu_tilt": 0.055,
        }
        if robot.floats:
            values |= {"friction": [0.4, 1.2], "payload": [-0.05, 0.15]}
            values["centre"] = 0.05 * robot.leg_length
        return {f"random.{name}": value for name, value in values.items()}

    def limits(self, settings: Mapping[str, Any]) -> list[Limit]:
        most, hint = settings["control.max_delay"], "For a longer one, raise control.max_delay."
        return [Limit(f"random.{x}", 0, most, True, hint) for x in ("delay", "sensor_delay")]

    def reset(self, m: Moment, keys: Keys) -> tuple[Any, dict[str, Any]]:
        each, settings, motors = jax.random.split(next(keys), 8), m.settings, len(m.robot.actuated)
        drawn = {
            "masses": between(each[0], settings["random.mass"], len(m.robot.links)),
            "kp": between(each[1], settings["random.gains"], motors),
            "kd": between(each[2], settings["random.gains"], motors),
            "delay": between(each[3], settings["random.delay"]),
            "errors": _errors(m, each[7]),
        }
        if m.robot.floats:
            drawn["friction"] = between(each[4], settings["random.friction"])
            drawn["payload"] = between(each[5], settings["random.payload"])
            drawn["centre"] = between(each[6], (-1, 1), 3) * settings["random.centre"]
        return m.data, drawn

    def model(self, m: Moment, state: dict[str, Array], model: Any) -> Any:
        """The payload is a share of the whole mass. The heaviest link gets it, and is shifted."""
        robot = m.robot
        factors = jnp.concatenate([jnp.ones(1), state["masses"], jnp.ones(len(m.scene.objects))])
        changes = _motor_changes(robot, state, model) | {
            "body_mass": model.body_mass * factors,
            "body_inertia": model.body_inertia * factors[:, None],
        }
        if robot.floats:
            trunk = 1 + int(np.argmax([link.mass for link in robot.links]))
            own = changes["body_mass"][trunk]
            loaded = jnp.maximum(own + state["payload"] * robot.mass, 0.1 * own)
            changes["body_mass"] = changes["body_mass"].at[trunk].set(loaded)
            changes["body_ipos"] = model.body_ipos.at[trunk].add(state["centre"])
            changes["geom_friction"] = model.geom_friction.at[0, 0].set(state["friction"])
        return model.replace(**changes)
