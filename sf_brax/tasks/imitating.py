"""The robot imitates motion clips. Lengths scale with its legs, so the weights carry over."""

import dataclasses
import math
import os
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.clips.checks import clearances
from sf_brax.clips.loading import files_named, robot_and_clips
from sf_brax.clips.settings import LOOP, MIRROR, NAMES
from sf_brax.config.told import FAILED_AT, TURN
from sf_brax.errors import UsageError
from sf_brax.robots.robot import Robot
from sf_brax.robots.settings import robot_settings
from sf_brax.robots.tracked import tracked_points
from sf_brax.tasks import sensing, walking
from sf_brax.tasks.events import Push
from sf_brax.tasks.moment import Moment
from sf_brax.tasks.playback import (
    MAX_CLIPS,
    Drift,
    FailedAt,
    MeanAction,
    Playback,
    ReferenceTargets,
    StartOnTape,
    Turn,
    reference,
    row_at,
)
from sf_brax.tasks.scene import Scene
from sf_brax.tasks.tape import AHEAD, Row, Tape, free_joints, tape_of
from sf_brax.tasks.task import Loader, Measure, Observation, Reward, Sensor, Task
from sf_brax.tasks.walking import by_legs

_FINE = 0.3
_USUAL_ROWS = 1500  # the preset is for half a minute of clips
_NEAR_GROUND = 0.01  # in lengths of a leg: a part that is no foot then needs its shape
_CLEARANCE = 0.22  # in lengths of a leg, between the axes of two. G1's touch at up to 0.2
_LOST_HEIGHT, _LOST_GRAVITY = 0.38, 0.8  # in lengths of a leg, 25 cm on G1; and of its z


def _with_fine_actions(robot: Robot) -> Robot:
    """The tape's targets nearly do for a limb that bears no load, so its actions are small."""
    motors = dict(robot.motors)
    for name in (robot.joints[k].name for k in free_joints(robot)):
        unit = _FINE * motors[name].action_scale
        motors[name] = dataclasses.replace(motors[name], action_scale=unit, swing=unit)
    return dataclasses.replace(robot, motors=motors)


class ClipLoader(Loader):
    names = NAMES

    def load(self, robot: str, settings: Mapping[str, Any]) -> tuple[Robot, Mapping[str, Any]]:
        if settings.get("terrain.kind", "flat") != "flat" or settings.get("terrain.map"):
            raise UsageError("A clip is played on flat ground. Leave out the terrain's settings.")
        loaded, clips = robot_and_clips(robot, settings)
        if len(clips) > MAX_CLIPS:
            raise UsageError(f"motion.file has {len(clips):,} clips, and may have {MAX_CLIPS:,}.")
        assets = tape_of(loaded, clips, settings["control.seconds"]).as_assets()
        lowest = min(clearances(loaded, clip.qpos)[1].min() for clip in clips)
        if lowest < _NEAR_GROUND * loaded.leg_length:
            return loaded, assets | {"settings": {"robot.shapes": "fitted"}}
        is_scaled = bool(robot_settings(settings).action_scale)
        return loaded if is_scaled else _with_fine_actions(loaded), assets

    def files(self, settings: Mapping[str, Any]) -> list[str]:
        return files_named(settings)

    def resolved(self, scene: Scene) -> Mapping[str, Any]:
        return {MIRROR: False, LOOP: False}

    def effort(self, scene: Scene) -> float:
        """Clips have much in common, so four times their length takes twice the frames."""
        rows = sum(track.last - track.first for track in Tape.of(scene.assets).tracks)
        return math.sqrt(max(rows / _USUAL_ROWS, 1))


class _Push(Push):
    def settings(self, robot: Robot) -> dict[str, Any]:
        """A biped's pushes are gentle, and it needs many to learn to catch itself."""
        return super().settings(robot) | (
            {"random.push_seconds": 3.0} if len(robot.legs) == 2 else {}
        )


def _points(m: Moment) -> Array:
    points = tracked_points(m.robot)
    return m.in_world(np.array([x.link for x in points]), np.array([x.place for x in points]))


def _body_misses(m: Moment) -> Array:
    """Return `[point, 3]`, with the reference moved to the root's place and turned as it heads."""
    asked = reference(m).moment
    turn = m.rotation @ asked.rotation.T
    twist = jnp.stack([turn[0, 0] + turn[1, 1], turn[1, 0] - turn[0, 1]])
    c, s = twist / jnp.sqrt(jnp.sum(twist**2) + 1e-12)
    x, y, z = (asked.once(_points) - asked.data.qpos[:3]).T
    return jnp.asarray(m.once(_points) - m.data.qpos[:3]) - jnp.stack(
        [c * x - s * y, s * x + c * y, z], 1
    )


def body_error(m: Moment) -> Array:
    return jnp.sqrt(jnp.sum(m.once(_body_misses) ** 2, 1)).mean()


def _root_miss(m: Moment) -> Array:
    return jnp.asarray(m.data.qpos[:3] - reference(m).moment.data.qpos[:3])


def root_error(m: Moment) -> Array:
    return jnp.sqrt(jnp.sum(_root_miss(m) ** 2))


def _recent_root_miss(m: Moment) -> Array:
    return _root_miss(m) - jnp.append(m.state(Drift), 0)


def _velocity_miss(m: Moment) -> Array:
    """The miss is in the base's frame, so that an error of the heading is paid for only once."""
    return m.linear_velocity - jnp.asarray(reference(m).row.linear_velocity)


def _height_misses(m: Moment) -> Array:
    """Return the errors in the heights of the root, the feet and the other limbs' ends."""
    ends = np.flatnonzero([x.is_end for x in tracked_points(m.robot)])
    misses = m.once(_points) - reference(m).moment.once(_points)
    return jnp.append(_root_miss(m)[2], misses[ends, 2])


def lost(m: Moment) -> Array:
    is_off = abs(_height_misses(m)).max() > _LOST_HEIGHT * m.robot.leg_length
    return jnp.asarray(is_off | (abs(m.gravity[2] - reference(m).row.gravity[2]) > _LOST_GRAVITY))


def _near(miss: Callable[[Moment], Any], width: float, in_legs: bool = False) -> Callable[..., Any]:
    """Return a term that is 1 without a miss, and 1/e where its numbers' RMS is the width."""

    def term(m: Moment) -> Array:
        return jnp.exp(-jnp.mean(miss(m) ** 2) / (width * m.robot.leg_length**in_legs) ** 2)

    return term


def _joint_misses(m: Moment) -> Array:
    return m.joint_positions - reference(m).moment.joint_positions


def joint_limits(m: Moment) -> Array:
    """A joint may come as near to its limit as the reference does."""
    return jnp.maximum(walking.joint_limits(m) - walking.joint_limits(reference(m).moment), 0)


def legs_apart(m: Moment) -> Array:
    """Legs pass through each other in training, as they may in a clip. On hardware they trip."""
    owners = [link for link, x in enumerate(m.robot.links) for _ in x.joints]
    anchors = [(owners[x.joints[0]], m.robot.joints[x.joints[0]].anchor) for x in m.robot.legs]
    hips = m.in_world(*map(np.array, zip(*anchors, strict=True)))
    thighs = [hips + x * (m.knees - hips) for x in (0.5, 0.75)]
    shins = [m.knees + x * (m.feet - m.knees) for x in (0, 0.25, 0.5, 0.75, 1)]
    return walking.crowding(jnp.stack([*thighs, *shins], 1), _CLEARANCE * m.robot.leg_length)


def seen(robot: Robot, now: Row, soon: Row) -> list[Any]:
    """Return what the actor is told of the tape, in parts. The rows may be one, or many."""
    posed = np.array([k for k in robot.driven if k not in robot.wheels], int)
    angles = now.angles[..., posed]
    speeds, change = now.speeds[..., np.array(robot.driven)], soon.angles[..., posed] - angles
    return [now.root, soon.root, angles, speeds, change]


def _seen_of_tape(m: Moment) -> Array:
    now = reference(m).row
    return jnp.concatenate(seen(m.robot, now, row_at(m, now.links[AHEAD])))


OBSERVATIONS = {
    **{name: sensing.MEASURED[name] for name in ("angular_velocity", "gravity")},
    "orientation_error": Observation(
        lambda m: m.rotation,
        noise=0.05,
        sensor=Sensor.ORIENTATION_ERROR,
        then=lambda m, axes: reference(m).moment.rotation.T[:2] @ axes.reshape(3, 3),
    ),
    "joint_errors": dataclasses.replace(
        sensing.MEASURED["joint_positions"],
        sensor=Sensor.JOINT_ERRORS,
        then=lambda m, angles: angles - reference(m).moment.joint_positions,
    ),
    **{name: sensing.MEASURED[name] for name in ("joint_velocities", "last_action")},
    "mean_action": Observation(lambda m: m.state(MeanAction), sensor=Sensor.MEAN_ACTION),
    "reference": Observation(_seen_of_tape, sensor=Sensor.REFERENCE),
}
PRIVILEGED = {
    "velocity_error": Observation(_velocity_miss),
    "root_error": Observation(lambda m: _recent_root_miss(m) @ m.rotation),
    "body_error": Observation(body_error),
    "height_errors": Observation(_height_misses),
    "biases": Observation(lambda m: jnp.append(m.drawn["centre"], m.drawn["errors"]["imu_tilt"])),
    **{name: sensing.PRIVILEGED[name] for name in ("foot_heights", "friction", "payload", "delay")},
}
REWARDS = {
    "bodies": Reward(_near(lambda m: m.once(_body_misses), 0.09, in_legs=True), 1.5),
    "exact_bodies": Reward(lambda m: jnp.exp(-body_error(m) / (0.06 * m.robot.leg_length)), 4.0),
    "joints": Reward(_near(_joint_misses, 0.25), 0.5),
    "feet": Reward(
        _near(lambda m: m.foot_heights - reference(m).moment.foot_heights.clip(0), 0.06, True), 1.0
    ),
    "orientation": Reward(_near(lambda m: m.rotation - reference(m).moment.rotation, 0.15), 1.0),
    "root": Reward(_near(_recent_root_miss, 0.13, in_legs=True), 0.5),
    "velocity": Reward(_near(_velocity_miss, 0.5, in_legs=True), 1.0),
    "spin": Reward(
        _near(lambda m: m.angular_velocity - reference(m).row.angular_velocity, 1.2), 0.5
    ),
    "action_rate": Reward(walking.action_rate, -1.0),
    "torque": Reward(walking.torque, -0.5),
    "joint_limits": Reward(joint_limits, -1.0),
    "speed_limits": Reward(walking.speed_limits, -3.0),
    "legs_apart": Reward(legs_apart, by_legs(-6, -25)),
}


# A biped's networks cost more than its physics, so it takes few and cautious steps on many frames.
_PRESET = {
    "episode_length": 400,
    "env_agents": by_legs(512, 1024),
    "num_epochs": by_legs(2, 1),
    "ppo_clip_ratio": by_legs(0.2, 0.12),
    "initial_stddev": by_legs(0.25, 0.4),
    "max_stddev": 0.5,
    "encoder_mlp_layers": by_legs((128, 64), (256, 128)),
    "critic_mlp_layers": by_legs((128, 64), (256, 128)),
    "gamma": by_legs(0.975, 0.98),
    "learning_rate": by_legs(1.5e-3, 1e-3),
    "exploration_loss_coeff": by_legs(0.002, 0.006),
    "anneal_half_life": by_legs(3_000_000, 15_000_000),
    "train_for_env_steps": by_legs(12_000_000, 60_000_000),
}
_ON_GPU = {
    "env_agents": 4096,
    "anneal_half_life": by_legs(6_000_000, 25_000_000),
    "train_for_env_steps": by_legs(24_000_000, 100_000_000),
}


def motion(robot: str | os.PathLike[str], **settings: Any) -> Task:
    """Build the task of `--env motion:ROBOT`. `settings` nest, as `motion={"file": "a.npz"}`."""
    unused = dict.fromkeys(("clock", "was_moving", "feet_before"))
    return Task(
        robot,
        observations=OBSERVATIONS,
        privileged=PRIVILEGED,
        rewards=REWARDS,
        terminations={"lost": lost},
        measures={
            "success": Measure(lambda m: ~lost(m), over="last"),
            "body_error": Measure(body_error, unit="m", at_most=0.08),
            "root_error": Measure(root_error, unit="m"),
        },
        action=ReferenceTargets(),
        command=Playback(),
        events={
            "start": StartOnTape(),
            "push": _Push(),
            "drift": Drift(),
            "mean_action": MeanAction(),
            **unused,
        },
        curricula={TURN: Turn(), FAILED_AT: FailedAt()},
        loader=ClipLoader(),
        walks=True,
        settings={"history": 1, **settings},
        preset=_PRESET,
        gpu_preset=_ON_GPU,
    )
