"""The robot gets up after a fall. The terms are scaled by its size, so their weights carry over."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.config.told import TURN
from sf_brax.robots.motors import GRAVITY
from sf_brax.robots.robot import Robot
from sf_brax.tasks import fallen, rising, sensing, smoothing, walking
from sf_brax.tasks.fallen import Assist, Progress, strictness
from sf_brax.tasks.moment import Moment
from sf_brax.tasks.playback import Turn
from sf_brax.tasks.rising import driven_column, length, pendulum_rate
from sf_brax.tasks.task import Measure, Observation, Reward, Task

_SAFE_SHARE, _LAST_SHARE = 0.65, 0.85  # of a motor's speed limit


def haste(m: Moment) -> Array:
    """Return the shares by which the base turns, and rises or sinks, faster than is gentle."""
    rate = m.settings["recover.pace"] * pendulum_rate(m.robot)
    turning = length(m.angular_velocity) / (0.7 * rate)
    rising = abs(m.data.qvel[2]) / (0.2 * rate * m.robot.leg_length)
    return jnp.maximum(turning - 1, 0) + jnp.maximum(rising - 1, 0)


def joint_speeds(m: Moment) -> Array:
    """Return the shares by which the joints move faster than is gentle."""
    gentle = 1.5 * m.settings["recover.pace"] * pendulum_rate(m.robot)
    return jnp.maximum(abs(m.joint_velocities) / gentle - 1, 0).mean()


def speed_limits(m: Moment, share: float = _SAFE_SHARE) -> Array:
    """This begins well short of each motor's limit, to leave a margin."""
    return jnp.maximum(rising.speed_shares(m) - share, 0).sum()


def overspeed(m: Moment) -> Array:
    """This steep penalty comes in later than the others, since it would stop all exploration."""
    return strictness(m) * speed_limits(m, _LAST_SHARE)


def impact(m: Moment) -> Array:
    """Return the base's mean acceleration over the step, in g."""
    return length(m.data.qvel[:3] - m.state(Progress).velocity) / (GRAVITY * m.seconds)


def overreach(m: Moment) -> Array:
    """Return the radians by which targets lie past the joints' limits, where they do nothing."""
    low, high = np.array([m.robot.joints[k].limits for k in m.robot.driven], np.float32).T
    targets = driven_column(m, "pose") + driven_column(m, "action_scale") * smoothing.smoothed(m)
    return jnp.asarray(abs(targets - jnp.clip(targets, low, high)).mean())


def action_rate(m: Moment) -> Array:
    """Return the mean square of the targets' speeds, in those of a pendulum as long as a leg."""
    speeds = smoothing.change(m) * driven_column(m, "action_scale") / m.seconds
    is_angle = ~np.isin(m.robot.driven, m.robot.wheels)
    return jnp.mean((is_angle * speeds / pendulum_rate(m.robot)) ** 2)


def seconds_to_stand(m: Moment) -> Array:
    """For a robot that has not stood yet, this is the time so far."""
    return jnp.asarray((m.state(Progress).steps_down + 1) * m.seconds)


def got_up(m: Moment) -> Array:
    """It stood in time, and it stands now."""
    is_early = seconds_to_stand(m) < m.settings["recover.seconds"] + m.seconds / 2
    return jnp.asarray(m.once(rising.stands) & is_early)


def _penalty(term: Callable[[Moment], Array], weight: float) -> Reward:
    return Reward(lambda m: strictness(m) * term(m), weight)


REWARDS = {
    "upright": Reward(rising.upright, walking.by_legs(6, 3)),
    "height": Reward(rising.height, 8.0),
    "footing": Reward(rising.footing, walking.by_legs(2, 6)),
    "knees_down": Reward(rising.knees_down, walking.by_legs(3, 0)),
    "pose": Reward(rising.pose, 6.0),
    "still": Reward(rising.still, 2.0),
    "stands": Reward(lambda m: m.once(rising.stands), 2.0),
    "overreach": Reward(overreach, -2.0),
    "haste": _penalty(haste, -30.0),
    "joint_speeds": _penalty(joint_speeds, -60.0),
    "speed_limits": _penalty(speed_limits, -60.0),
    "overspeed": _penalty(overspeed, -500.0),
    "impact": _penalty(lambda m: jnp.maximum(impact(m) - 1, 0), -4.0),
    "torque": _penalty(walking.torque, -4.0),
    "action_rate": _penalty(action_rate, -2.0),
}
MEASURES = {
    "success": Measure(lambda m: got_up(m) & ~fallen.too_fast(m), "last"),
    "got_up": Measure(got_up, "last"),
    "seconds_to_stand": Measure(seconds_to_stand, "last", "s"),
    "pose_error": Measure(rising.pose_error, "last", "rad"),
    "peak_speed": Measure(lambda m: rising.speed_shares(m).max(), "max", "x limit"),
    "too_fast": Measure(fallen.too_fast, "last"),
    "hardest_impact": Measure(impact, "max", "g"),
}
_MEASURED = {k: x for k, x in sensing.MEASURED.items() if k not in ("command", "clock")}
_MEASURED["last_action"] = dataclasses.replace(_MEASURED["last_action"], term=smoothing.smoothed)
_PRIVILEGED = {
    "centre_height": Observation(rising.centre_height, mirror="same"),
    "lean": Observation(lambda m: rising.lean(m) @ m.rotation, mirror="vector"),
    "strictness": Observation(strictness, mirror="same"),
    "assist": Observation(lambda m: m.state(Assist, 0.0), mirror="same"),
}


def _layers(robot: Robot) -> tuple[int, int]:
    return (192, 128) if len(robot.legs) == 2 else (128, 64)


def _preset(frames: tuple[int, int]) -> dict[str, Any]:
    """Return what follows a run's length, which is given for more than two legs and for two."""

    def share(part: float) -> Callable[[Robot], int]:
        return lambda robot: round(part * walking.by_legs(*frames)(robot))

    def schedule(robot: Robot) -> dict[str, Any]:
        return {"recover.practice": [[share(0.5)(robot), 1.0], [share(0.75)(robot), 0.0]]}

    return {
        "train_for_env_steps": share(1),
        "anneal_half_life": share(0.35),
        "save_best_after": share(0.75),
        "env_schedule": schedule,
    }


_PRESET = _preset((12_000_000, 16_000_000)) | {
    "episode_length": walking.by_legs(200, 500),
    "stagger_episodes": True,
    "practice_frames": walking.by_legs(120, 192),
    "gamma": 0.99,
    "gae_lambda": walking.by_legs(0.9, 0.95),
    "encoder_mlp_layers": _layers,
    "critic_mlp_layers": _layers,
    "initial_stddev": 0.7,
    "max_stddev": 0.7,
    "exploration_loss_coeff": walking.by_legs(0.015, 0.005),
}
# The curricula move once in each of an agent's episodes, so more agents need more frames.
_GPU_PRESET = _preset((50_000_000, 160_000_000)) | {"env_agents": 4096, "rollout": 8}


def recover(robot: str | os.PathLike[str], **settings: Any) -> Task:
    """Build the task of `--env recover:ROBOT`. `settings` nest, as `recover={"seconds": 5}`."""
    events = {
        "start": fallen.Fallen(),
        "push": fallen.EarlyPush(),
        "assist": Assist(),
        "progress": Progress(),
    }
    return Task(
        robot,
        observations=_MEASURED,
        privileged=sensing.PRIVILEGED | _PRIVILEGED,
        rewards=REWARDS,
        measures=MEASURES,
        action=smoothing.SmoothTargets(),
        events=events | dict.fromkeys(("clock", "was_moving", "feet_before")),
        curricula={"help": fallen.Help(), "strictness": fallen.Strictness(), TURN: Turn()},
        loader=fallen.Falls(),
        walks=True,
        settings={"robot.shapes": "fitted", "robot.self_collision": True, "history": 1, **settings},
        preset=_PRESET,
        gpu_preset=_GPU_PRESET,
    )
