"""The robot follows a velocity. The terms are scaled by its size, so their weights carry over."""

import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.robots.robot import Robot
from sf_brax.robots.skeleton import Floats
from sf_brax.tasks import gauges, sensing
from sf_brax.tasks.commands import Goal
from sf_brax.tasks.moment import Moment
from sf_brax.tasks.settings import can_stand
from sf_brax.tasks.task import Reward, Task
from sf_brax.tasks.terrain_terms import TerrainLevels

_SWING, _MOST_SWING = 0.45, 0.68  # of a cycle, in a walk and in a run
_STROKE = 0.75  # of a leg's length: the base gets no further while a foot is down
_ROLLS_WITHIN = 0.15  # of `tracking.speed`: wheels step only to go sideways faster than that
_AHEAD_SECONDS = np.array([0.15, 0.35], np.float32)  # a swinging foot must clear the ground there
_AROUND = 0.1 * np.array([[1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0]], np.float32)  # in legs
_TRACKED_SHARE = 0.3  # of the commands, which ask for only one of the three velocities
_WIDTH_SHARE = 0.3  # of the asked speed
_EXACT_SHARE = 0.3  # of `tracking.speed`
_CLEARANCE = 0.2  # of a leg's length, between the axes of two shins
_SHOVED = 0.5  # of `tracking.speed`
_SAG = 0.95  # of its pose's height, at which a robot should walk
_FALLEN_COSINE, _FALLEN_HEIGHT = 0.5, 0.45


def draw_command(m: Moment, key: Array) -> Array:
    """A command lies anywhere in the ranges, or along one axis, or asks to stand still."""
    draws, names = jax.random.uniform(key, (5,)), ("forward", "sideways", "turn")
    low, high = jnp.array([m.settings[f"commands.{name}"] for name in names]).T
    axis = (draws[3] * (3 / _TRACKED_SHARE)).astype(int)
    is_kept = ((axis == np.arange(3)) | (axis > 2)) & (draws[4] >= m.settings["commands.still"])
    return jnp.where(is_kept, low + draws[:3] * (high - low), 0.0)


class VelocityCommand(Goal):
    """Its gauges tell a run whether the robot follows it, and whether it stands when told to."""

    def metrics(self, m: Moment) -> dict[str, Array]:
        if m.command.shape != (3,):
            return super().metrics(m)
        velocity = jnp.append(m.linear_velocity[:2], m.angular_velocity[2])
        feet_up = jnp.mean(~m.foot_contacts) if can_stand(m.robot) else None
        return super().metrics(m) | gauges.readings(m.command, velocity, feet_up)


def beats(robot: Robot) -> Floats:
    """Return when each foot lifts. Neighbours alternate: four legs trot, and six make tripods."""
    places = np.array([robot.joints[leg.joints[0]].anchor[0] for leg in robot.legs])
    left = np.array([leg.tip[1] > 0 for leg in robot.legs])
    ahead = ((places > places[:, None]) & (left == left[:, None])).sum(1)
    return np.asarray((ahead + left) % 2 / 2, np.float32)


def is_moving(m: Moment) -> Array:
    return jnp.any(m.command != 0)


def is_stepping(m: Moment) -> Array:
    if m.robot.wheels:
        return jnp.asarray(abs(m.command[1]) > _ROLLS_WITHIN * m.settings["tracking.speed"])
    return is_moving(m) | (not can_stand(m.robot))


def asked_speed(m: Moment) -> Array:
    return jnp.sqrt(jnp.sum(m.command[:2] ** 2))


def speed(m: Moment) -> Array:
    """The width grows for a run, which would otherwise earn nothing until it had been learnt."""
    width = jnp.maximum(m.settings["tracking.speed"], _WIDTH_SHARE * asked_speed(m))
    return jnp.exp(-jnp.sum(((m.linear_velocity[:2] - m.command[:2]) / width) ** 2))


def exact_speed(m: Moment) -> Array:
    """This has a sharp peak, where `speed` is flat, and so removes the last of the error."""
    miss = jnp.sqrt(jnp.sum((m.linear_velocity[:2] - m.command[:2]) ** 2))
    return jnp.exp(-miss / (_EXACT_SHARE * m.settings["tracking.speed"]))


def turn(m: Moment) -> Array:
    return jnp.exp(-(((m.angular_velocity[2] - m.command[2]) / m.settings["tracking.turn"]) ** 2))


def _ground_ahead(m: Moment) -> Array:
    steps = _AHEAD_SECONDS[:, None, None] * (m.command[:2] @ sensing.heading(m))
    return m.ground(m.feet + steps).max(0)


def _swings(m: Moment) -> tuple[Array, Array]:
    """Return how far each foot is through its swing, or past it, and how high it should be."""
    stride = (asked_speed(m) + 1e-3) / m.settings["gait.frequency"]
    down_share = _STROKE * m.robot.leg_length / stride
    part = (m.phase + beats(m.robot)) % 1 / jnp.clip(1 - down_share, _SWING, _MOST_SWING)
    arc = m.settings["gait.lift"] * 4 * part * (1 - part)
    return part, arc


def gait(m: Moment) -> Array:
    """Return 1 if each foot is down, or as high as its arc, when the clock says so.

    A robot that is pushed while it stands may step as it likes.
    """
    part, arc = _swings(m)
    rise = jnp.maximum(_ground_ahead(m) - m.ground(m.feet), 0)
    lifted = jnp.clip(m.foot_heights / jnp.maximum(arc + rise * (part < 0.7), 1e-3), 0, 1)
    down = jnp.clip(1 - 2 * m.foot_heights / m.settings["gait.lift"], 0, 1)
    is_shoved = jnp.sum(m.linear_velocity[:2] ** 2) > (_SHOVED * m.settings["tracking.speed"]) ** 2
    standing = jnp.where(is_shoved & ~is_moving(m), 1.0, down)
    return jnp.where(is_stepping(m), jnp.where(part < 1, lifted, down), standing).mean()


def tuck(m: Moment) -> Array:
    """Return how far each swinging leg is shorter than the others, as a share of its arc.

    Unlike `gait`, this pays before a foot leaves the ground, and so leads to the first steps.
    """
    hips = m.data.xanchor[np.array([1 + leg.joints[0] for leg in m.robot.legs])]
    spans, (part, arc) = jnp.sqrt(jnp.sum((m.feet - hips) ** 2, 1)), _swings(m)
    shorter = (spans.sum() - spans) / (len(spans) - 1) - spans
    shares = jnp.clip(shorter, -arc, arc) / m.settings["gait.lift"]
    return jnp.where((part < 1) & is_stepping(m), shares, 0).sum()


def high_step(m: Moment) -> Array:
    """Return how far the feet swing past `gait.lift`, over the highest ground that they meet."""
    under = m.ground(m.feet)
    heights = m.foot_heights + under - jnp.maximum(_ground_ahead(m), under.max())
    return jnp.clip(heights / m.settings["gait.lift"] - 1, 0, 1).mean()


def stand(m: Moment) -> Array:
    """Return 1 if the robot is told to stand, and does, with every foot down and at rest."""
    speeds = jnp.sqrt(jnp.sum(m.foot_velocities**2, 1)) / m.settings["tracking.speed"]
    return (~is_moving(m) & can_stand(m.robot)) * jnp.exp(-speeds.mean())


def slip(m: Moment) -> Array:
    """A wheel is meant to move along the ground, and slips only along its axle."""
    slides = m.foot_velocities @ m.rotation[:, 1:2] if m.robot.wheels else m.foot_velocities[:, :2]
    return jnp.mean(m.foot_contacts * jnp.sum(slides**2, 1)) / (9.81 * m.robot.leg_length)


def stumble(m: Moment) -> Array:
    """Return the share of the feet that are up against a step."""
    around = m.ground(m.feet + m.robot.leg_length * _AROUND[:, None]).max(0) - m.ground(m.feet)
    return jnp.mean(around - m.foot_heights > 0.06 * m.robot.leg_length)


def pose(m: Moment) -> Array:
    """Joints that swing a leg ahead are nearly free, unless the robot is to stand."""
    sideways = [1 - abs(m.robot.joints[k].axis[1]) for k in m.posed_joints]
    weights = np.array(sideways, np.float32) + jnp.where(is_stepping(m), 0.05, 0.5)
    return jnp.mean(weights * m.joint_positions**2)


def joint_limits(m: Moment) -> Array:
    """Return the radians into the outer tenth of the way from the pose to each limit."""
    limits = np.array([m.robot.joints[k].limits for k in m.posed_joints]).T
    low, high = np.array(0.9 * (limits - m.robot.column("pose")[m.posed_joints]), np.float32)
    return jnp.sum(abs(m.joint_positions - jnp.clip(m.joint_positions, low, high)))


def speed_limits(m: Moment) -> Array:
    """Return the shares by which the ground, or other joints, drive motors past their limits."""
    limits = np.array(m.robot.column("speed_limit")[list(m.robot.driven)], np.float32)
    return jnp.maximum(abs(m.joint_velocities) / limits - 1, 0).sum()


def feet_apart(m: Moment) -> Array:
    """Return how far the left feet have closed in on the right. Legs do not collide in training."""
    usual = np.array([leg.tip[1] for leg in m.robot.legs], np.float32)
    across = (m.feet - m.data.qpos[:3]) @ m.rotation[:, 1]
    return jnp.maximum(0.7 - across @ usual / max(usual @ usual, 1e-6), 0)


def crowding(legs: Array, clearance: float) -> Array:
    """Sum the shares of a clearance that pairs of legs take up. `legs` is `[leg, point, 3]`."""
    first, second = np.triu_indices(len(legs), 1)
    gaps = jnp.sqrt(jnp.sum((legs[first, :, None] - legs[second, None]) ** 2, -1).min((1, 2)))
    return jnp.maximum(1 - gaps / clearance, 0).sum()


def legs_apart(m: Moment) -> Array:
    """Return how far any two shins have come within a shin's width, as a front and a hind may."""
    shins = jnp.stack([m.knees, (m.knees + m.feet) / 2, m.feet], 1)
    return crowding(shins, _CLEARANCE * m.robot.leg_length)


def torque(m: Moment) -> Array:
    limits = np.array(m.robot.column("torque_limit")[list(m.robot.driven)], np.float32)
    return jnp.mean((m.torques / limits) ** 2)


def action_rate(m: Moment) -> Array:
    """The change is in ordinary actions, so that its weight holds whatever their unit."""
    return jnp.mean(((m.action - m.previous_action) / m.robot.action_gains) ** 2)


def fell(m: Moment) -> Array:
    is_low = m.height < _FALLEN_HEIGHT * m.robot.height
    return m.trunk_contact | is_low | (-m.gravity[2] < _FALLEN_COSINE)


def by_legs(usual: Any, biped: Any) -> Callable[[Robot], Any]:
    """A biped that gains little by lifting a foot would rather shuffle than risk a fall."""
    return lambda robot: biped if len(robot.legs) == 2 else usual


REWARDS = {
    "speed": Reward(speed, 3.0),
    "exact_speed": Reward(exact_speed, by_legs(1.5, 2)),
    "turn": Reward(turn, by_legs(2, 3)),
    "gait": Reward(gait, by_legs(4, 12)),
    "tuck": Reward(tuck, by_legs(0, 6)),
    "stand": Reward(stand, by_legs(2, 3)),
    "high_step": Reward(high_step, by_legs(-8, -12)),
    "tilt": Reward(lambda m: jnp.sum(m.gravity[:2] ** 2), -3.0),
    "height": Reward(lambda m: (m.height / m.robot.height - _SAG) ** 2, -10.0),
    "bounce": Reward(lambda m: m.linear_velocity[2] ** 2 / m.robot.leg_length, -0.3),
    "wobble": Reward(lambda m: jnp.sum(m.angular_velocity[:2] ** 2) * m.robot.leg_length, -0.05),
    "slip": Reward(slip, -6.0),
    "stumble": Reward(stumble, -3.0),
    "body_contact": Reward(lambda m: jnp.sum(m.limb_contacts), -1.0),
    "torque": Reward(torque, -0.5),
    "action_rate": Reward(action_rate, -0.6),
    "pose": Reward(pose, -3.0),
    "joint_limits": Reward(joint_limits, -1.0),
    "speed_limits": Reward(speed_limits, -10.0),
    "feet_apart": Reward(feet_apart, -3.0),
    "legs_apart": Reward(legs_apart, -6.0),
}


def velocity(robot: str | os.PathLike[str], **settings: Any) -> Task:
    """Build the task of `--env velocity:ROBOT`. `settings` nest, as `terrain={"kind": "rough"}`."""
    return Task(
        robot,
        observations=sensing.MEASURED,
        privileged=sensing.PRIVILEGED,
        rewards=REWARDS,
        terminations={"fell": fell},
        command=VelocityCommand(draw_command, is_velocity=True),
        curricula={"level": TerrainLevels(score=speed)},
        walks=True,
        settings=settings,
    )
