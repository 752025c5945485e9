"""Real sensors read late, and their errors last: offsets, a bias, and an IMU that sits askew."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.tasks.moment import Moment
from sf_brax.tasks.task import Sensor

FALLIBLE = (
    Sensor.ANGULAR_VELOCITY,
    Sensor.GRAVITY,
    Sensor.JOINT_POSITIONS,
    Sensor.JOINT_VELOCITIES,
    Sensor.JOINT_ERRORS,
    Sensor.ORIENTATION_ERROR,
)


def steps_in(seconds: float, m: Moment) -> int:
    """Return how many control steps cover these seconds."""
    return math.ceil(seconds / m.seconds - 1e-6)


def _in_turned_frame(vector: Array, angles: Array) -> Array:
    """Express a vector in a frame that is turned by this rotation vector, a small one."""
    half = -angles / 2
    twice = 2 * jnp.cross(half, vector) / (1 + half @ half)
    return vector + twice + jnp.cross(half, twice)


def misread(m: Moment, sensor: Sensor | None, truths: Array) -> Array:
    """Return what a sensor reads. `truths` is `[step, value]`, with the newest first."""
    if not (errors := m.drawn.get("errors")):
        return truths[0]
    ages = np.arange(len(truths), dtype=np.float32)
    value: Array = jnp.maximum(1 - abs(ages - errors["sensor_delay"] / m.seconds), 0) @ truths
    if sensor in (Sensor.JOINT_POSITIONS, Sensor.JOINT_ERRORS):
        motors = np.array([m.robot.actuated.index(k) for k in m.posed_joints], int)
        return jnp.add(value, errors["encoder_offset"][motors])
    if sensor is Sensor.JOINT_VELOCITIES:
        return value
    if sensor is Sensor.ORIENTATION_ERROR:  # it reads the world's axes
        return jnp.concatenate(
            [_in_turned_frame(x, errors["imu_tilt"]) for x in value.reshape(-1, 3)]
        )
    value = _in_turned_frame(value, errors["imu_tilt"])
    return value + errors["gyro_bias"] if sensor is Sensor.ANGULAR_VELOCITY else value
