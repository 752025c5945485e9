"""What a walking robot can measure, and what only its critic is told."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.robots.robot import Robot
from sf_brax.robots.skeleton import Floats
from sf_brax.tasks.moment import Moment
from sf_brax.tasks.task import Observation

SCAN_SHAPE = 9, 5  # points ahead, and across
_SCAN_FROM, _SCAN_STEP = -3, 0.25  # the first row, and the spacing in lengths of a leg


def scan_points(robot: Robot) -> Floats:
    """`[point, 2]`: ahead of the base and to its left, in a frame that only yaws."""
    rows, columns = SCAN_SHAPE
    places = [[_SCAN_FROM + x, y - columns // 2] for x in range(rows) for y in range(columns)]
    return np.asarray(np.array(places) * round(_SCAN_STEP * robot.leg_length, 3), np.float32)


def heading(m: Moment) -> Array:
    """`[2, 3]`: ahead and to the left, both level."""
    x, y = m.rotation[:2, 0] / jnp.sqrt(jnp.sum(m.rotation[:2, 0] ** 2) + 1e-9)
    return jnp.array([[x, y, 0], [-y, x, 0]])


def height_scan(m: Moment) -> Array:
    """The ground, above where it would be if the robot stood on the level."""
    points = m.data.qpos[:3] + scan_points(m.robot) @ heading(m)
    return jnp.asarray(m.ground(points) - points[:, 2] + m.robot.height)


def clock(m: Moment) -> Array:
    return jnp.stack([jnp.cos(2 * np.pi * m.phase), jnp.sin(2 * np.pi * m.phase)])


MEASURED = {
    "angular_velocity": Observation(
        lambda m: m.angular_velocity, noise=0.2, history=True, mirror="spin"
    ),
    "gravity": Observation(lambda m: m.gravity, noise=0.05, history=True, mirror="vector"),
    "joint_positions": Observation(
        lambda m: m.joint_positions, noise=0.02, history=True, mirror="joints"
    ),
    "joint_velocities": Observation(
        lambda m: m.joint_velocities, noise=1.0, history=True, mirror="joints"
    ),
    "last_action": Observation(lambda m: m.action, history=True, mirror="joints"),
    "command": Observation(lambda m: m.command, mirror="command"),
    "clock": Observation(clock, mirror="negated"),  # the sides are half a cycle apart
}
HEIGHT_SCAN = {"height_scan": Observation(height_scan, noise=0.01, mirror="scan")}
PRIVILEGED = {
    "linear_velocity": Observation(lambda m: m.linear_velocity, mirror="vector"),
    "height": Observation(lambda m: m.height, mirror="same"),
    "foot_heights": Observation(lambda m: m.foot_heights, mirror="feet"),
    "foot_contacts": Observation(lambda m: m.foot_contacts, mirror="feet"),
    "friction": Observation(lambda m: m.drawn["friction"], mirror="same"),
    "payload": Observation(lambda m: m.drawn["payload"], mirror="same"),
    "delay": Observation(lambda m: m.drawn["delay"], mirror="same"),
}
