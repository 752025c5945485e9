"""What is drawn for each episode, and the model that follows from it."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.robots.robot import Robot
from sf_brax.tasks.settings import Settings

Drawn = dict[str, Array]


def between(key: Array, ends: Sequence[Any], *shape: int) -> Array:
    return jnp.asarray(ends[0] + (ends[1] - ends[0]) * jax.random.uniform(key, shape))


def draw(key: Array, robot: Robot, settings: Settings) -> Drawn:
    keys, joints = jax.random.split(key, 7), len(robot.joints)
    drawn = {
        "masses": between(keys[0], settings["random.mass"], len(robot.links)),
        "kp": between(keys[1], settings["random.gains"], joints),
        "kd": between(keys[2], settings["random.gains"], joints),
        "delay": between(keys[3], settings["random.delay"]),
    }
    if robot.floats:
        drawn["friction"] = between(keys[4], settings["random.friction"])
        drawn["payload"] = between(keys[5], settings["random.payload"])
        drawn["centre"] = between(keys[6], (-1, 1), 3) * settings["random.centre"]
    return drawn


def drawn_model(model: Any, robot: Robot, drawn: Drawn) -> Any:
    """The payload is a share of the whole mass. The heaviest link gets it, and is shifted."""
    factors = jnp.concatenate([jnp.ones(1), drawn["masses"]])
    kp = np.array(robot.column("kp"), np.float32) * drawn["kp"]
    kd = np.array(robot.column("kd") - robot.column("damping"), np.float32) * drawn["kd"]
    changes = {
        "body_mass": model.body_mass * factors,
        "body_inertia": model.body_inertia * factors[:, None],
        "actuator_gainprm": model.actuator_gainprm.at[:, 0].set(kp),
        "actuator_biasprm": model.actuator_biasprm.at[:, 1].set(-kp).at[:, 2].set(-kd),
    }
    if robot.floats:
        trunk = 1 + int(np.argmax([link.mass for link in robot.links]))
        own = changes["body_mass"][trunk]
        loaded = jnp.maximum(own + drawn["payload"] * robot.mass, 0.1 * own)
        changes["body_mass"] = changes["body_mass"].at[trunk].set(loaded)
        changes["body_ipos"] = model.body_ipos.at[trunk].add(drawn["centre"])
        changes["geom_friction"] = model.geom_friction.at[0, 0].set(drawn["friction"])
    return model.replace(**changes)
