"""These terms say how far a robot has got up, and whether it stands."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.robots.legs import levelling
from sf_brax.robots.motors import GRAVITY
from sf_brax.robots.robot import Robot
from sf_brax.tasks.moment import Moment
from sf_brax.tasks.settings import can_stand

MOST_TILT, MOST_ERROR, MOST_RMS_ERROR = math.radians(15), 0.5, 0.2  # of a robot that stands
_LEAST_HEIGHT, _MOST_SPEED = 0.85, 0.15  # likewise: of its pose's, and of the root of g times a leg
_FULL_HEIGHT, _KNEELING = 0.95, 0.65  # of the height of the pose's centre of mass


def driven_column(m: Moment, name: str) -> Any:
    return np.array(m.robot.column(name)[list(m.robot.driven)], np.float32)


def pendulum_rate(robot: Robot) -> float:
    """A pendulum as long as a leg swings at this many rad/s."""
    return math.sqrt(GRAVITY / robot.leg_length)


def length(x: Array) -> Array:
    return jnp.sqrt(jnp.sum(x**2, -1))


def _centre_of_mass(m: Moment) -> Array:
    shares = np.array([link.mass / m.robot.mass for link in m.robot.links], np.float32)
    return jnp.asarray(shares @ m.data.xipos[1 : 1 + len(shares)])


def centre_height(m: Moment) -> Array:
    """Return the height of the centre of mass, as a share of that in the pose."""
    return jnp.asarray(m.once(_centre_of_mass)[2] / m.scene.assets["centre_height"])


def lean(m: Moment) -> Array:
    """Return the way from the middle of the feet to the centre of mass, in lengths of a leg."""
    return (m.once(_centre_of_mass) - m.feet.mean(0)) / m.robot.leg_length


def _splay(m: Moment) -> Array:
    """Return how much further the feet are from their middle than in the pose, in legs."""
    spread = length(m.feet - m.feet.mean(0)).mean() - m.scene.assets["foot_spread"]
    return jnp.maximum(spread, 0) / m.robot.leg_length


def pose_error(m: Moment) -> Array:
    return jnp.sqrt(jnp.mean(m.joint_positions**2))


def _not_inverted(m: Moment) -> Array:
    """Return 1 for a robot that is level or better, and 0 for one that is upside down."""
    return jnp.minimum(1 - m.gravity[2], 1)


def stands(m: Moment) -> Array:
    """Return whether it stands in its pose. A biped on point feet may keep stepping."""
    is_up = (-m.gravity[2] > math.cos(MOST_TILT)) & (m.height > _LEAST_HEIGHT * m.robot.height)
    is_posed = (abs(m.joint_positions).max() < MOST_ERROR) & (pose_error(m) < MOST_RMS_ERROR)
    if not can_stand(m.robot):
        return is_up & is_posed & m.foot_contacts.any()
    is_slow = length(m.linear_velocity) < _MOST_SPEED * pendulum_rate(m.robot) * m.robot.leg_length
    return is_up & is_posed & is_slow & m.foot_contacts.all()


def upright(m: Moment) -> Array:
    """This is linear in the angle, so it also leads a robot off its back."""
    return 1 - jnp.arctan2(length(m.gravity[:2]), -m.gravity[2]) / np.pi


def height(m: Moment) -> Array:
    return jnp.minimum(centre_height(m) / _FULL_HEIGHT, 1) * _not_inverted(m)


def footing(m: Moment) -> Array:
    """Return 1 if the feet are on the ground and under the weight, with any soles level.

    This is what makes a squat worth more than kneeling, sitting or the splits.
    """
    planted = jnp.exp(-jnp.maximum(m.foot_heights, 0) / (0.25 * m.robot.leg_length))
    if all(leg.is_flat for leg in m.robot.legs):
        ups = [m.data.xmat[leg.foot + 1][2] @ levelling(leg.tilt)[2] for leg in m.robot.legs]
        planted *= ((1 + jnp.array(ups)) / 2) ** 2
    astray = 1.5 * length(lean(m)[:2]) + _splay(m)
    return planted.mean() * jnp.exp(-astray) * _not_inverted(m)


def knees_down(m: Moment) -> Array:
    """Return 1 if no knee is above the base.

    This leads a quadruped on its back to swing its thighs to the ground, where they can roll it.
    """
    above = (m.knees[:, 2] - m.data.qpos[2]) / (0.5 * m.robot.leg_length)
    return 1 - jnp.clip(above, 0, 1).mean()


def risen(m: Moment) -> Array:
    """This goes from 0 to 1 as the robot comes up, and lets in the rewards for how it stands."""
    high = jnp.clip((centre_height(m) - _KNEELING) / 0.2, 0, 1)
    return high * jnp.clip((-m.gravity[2] - 0.5) / 0.4, 0, 1)


def pose(m: Moment) -> Array:
    """The worst joint counts too, as it does for `stands`."""
    return m.once(risen) * jnp.exp(-(pose_error(m) + 0.3 * abs(m.joint_positions).max()) / 0.7)


def still(m: Moment) -> Array:
    speeds = jnp.sqrt(jnp.mean(m.joint_velocities**2)) + length(m.angular_velocity)
    speeds += length(m.linear_velocity) / m.robot.leg_length
    return m.once(risen) * jnp.exp(-speeds / pendulum_rate(m.robot))


def speed_shares(m: Moment) -> Array:
    """Return each driven joint's speed, as a share of its limit."""
    return jnp.asarray(abs(m.joint_velocities) / driven_column(m, "speed_limit"))
