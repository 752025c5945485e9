"""The robot gets up after a fall. The terms are scaled by its size, so their weights carry over.

The lifting force that fades as an agent succeeds follows HoST (Huang et al., arXiv 2502.08378).
"""

import dataclasses
import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.config.limits import Limit
from sf_brax.errors import UsageError
from sf_brax.robots import falling
from sf_brax.robots.all_driven import load_all_driven
from sf_brax.robots.assembly import KinematicModel
from sf_brax.robots.legs import levelling
from sf_brax.robots.motors import GRAVITY
from sf_brax.robots.robot import Robot
from sf_brax.robots.settings import robot_settings
from sf_brax.tasks import sensing, walking
from sf_brax.tasks.actions import JointTargets
from sf_brax.tasks.events import Push
from sf_brax.tasks.moment import Moment
from sf_brax.tasks.settings import can_stand, pace_of
from sf_brax.tasks.task import Loader, Measure, Observation, Reward, Task
from sf_brax.tasks.terms import Curriculum, Event

MOST_TILT, MOST_ERROR, MOST_RMS_ERROR = math.radians(15), 0.5, 0.2  # of a robot that stands
_LEAST_HEIGHT, _MOST_SPEED = 0.85, 0.15  # likewise: of its pose's, and of the root of g times a leg
STARTS = 256  # of each kind: falls for training, other falls for playing, and crouches
_REACH = 2.0  # times as far as a walker's, an ordinary action moves a target
_SIDES = ("front", "back", "flank", "head", "feet", "crouch")  # what is down at the start
_CROUCHED_SHARE = 0.25  # of the episodes, in practice
_FADE, _RETURN = 0.1, 0.04  # of the help, after a success and after a failure
_TIGHTEN, _RELENT, _LEAST_STRICT = 0.03, 0.4, 0.05  # of the penalties: likewise, and at first
_HOOK = 0.25  # of a leg's length: the lifting force acts this far above the trunk's centre
_FULL_HEIGHT = 0.95  # of the pose's
_SAFE_SHARE = 0.65  # of a motor's speed limit


def _driven_column(m: Moment, name: str) -> Any:
    return np.array(m.robot.column(name)[list(m.robot.driven)], np.float32)


def _rate(robot: Robot) -> float:
    """A pendulum as long as a leg swings at this many rad/s."""
    return math.sqrt(GRAVITY / robot.leg_length)


def _length(x: Array) -> Array:
    return jnp.sqrt(jnp.sum(x**2))


def _practice(m: Moment) -> Any:
    """A policy that is played gets no help, even from the middle of a run."""
    return m.settings["recover.practice"] * (1 - m.settings["playing"])


class Falls(Loader):
    """It drives every motor that `velocity` would hold still, and lets the robot fall."""

    def load(self, robot: str, settings: Mapping[str, Any]) -> tuple[Robot, Mapping[str, Any]]:
        body = load_all_driven(robot, robot_settings(settings))
        motors = {k: dataclasses.replace(x, swing=_REACH * x.swing) for k, x in body.motors.items()}
        (standing := KinematicModel(body.links)).pose(body.column("pose"))
        starts = [falling.falls(body, 2 * STARTS, seed=0), falling.crouches(body, STARTS, seed=0)]
        return dataclasses.replace(body, motors=motors), {
            "starts": np.vstack(starts).astype(np.float32),
            "centre_height": body.height + float(standing.centre_of_mass()[2]),
        }


def _got_up(m: Moment) -> Array:
    """The curricula ask less than `stands` does, which the policy's noise would often spoil."""
    return risen(m) > 0.8


class Help(Curriculum):
    """An agent has a level of help for each side, which falls from 1 to 0 as it succeeds."""

    first = np.ones(len(_SIDES), np.float32)

    def after_episode(self, m: Moment, state: None, is_terminated: Array, key: Array) -> Array:
        change = jnp.where(_got_up(m), -_FADE, _RETURN) * m.state(Fallen).side
        return jnp.clip(m.lasting(self) + change, 0, 1)


class Strictness(Curriculum):
    """An agent's penalties grow while it gets up unaided, and shrink when it fails.

    Fixed ones that are high enough to make a robot gentle may also make it stay on its back.
    """

    first = _LEAST_STRICT

    def after_episode(self, m: Moment, state: None, is_terminated: Array, key: Array) -> Array:
        change = jnp.where(_got_up(m), _TIGHTEN * (m.state(Assist, 0.0) == 0), -_RELENT)
        is_fall = 1 - m.state(Fallen).side[_SIDES.index("crouch")]
        return jnp.clip(m.lasting(self) + is_fall * change, _LEAST_STRICT, 1)


def _strictness(m: Moment) -> Array:
    return jnp.maximum(m.lasting(Strictness, 1.0), m.settings["playing"])


class Beginning(NamedTuple):
    side: Array  # one-hot, over `_SIDES`
    action: Array  # that would keep the joints where they lie


class Fallen(Event):
    """The robot starts as it lies after a fall. In practice it may also start crouched."""

    def settings(self, robot: Robot) -> dict[str, Any]:
        """Many contacts need more iterations of the solver. A linkage has more already."""
        return {"recover.practice": 0.0} | ({} if robot.tied else {"control.iterations": 3})

    def limits(self, settings: Mapping[str, Any]) -> list[Limit]:
        return [Limit("recover.practice", 0, 1)]

    def reset(self, m: Moment, keys: Iterator[Array]) -> tuple[Any, Beginning]:
        if m.scene.course:
            raise UsageError("a robot gets up only on flat ground, so leave out terrain.*")
        place, chance = jax.random.uniform(next(keys), (2,))
        is_crouched = chance < _CROUCHED_SHARE * _practice(m)
        table = jnp.where(is_crouched, 2, m.settings["playing"] > 0)
        qpos = jnp.asarray(m.scene.assets["starts"])[table * STARTS + (place * STARTS).astype(int)]
        w, x, y, z = qpos[3:7]
        ahead, left, up = 2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)
        side = jnp.array([-ahead, ahead, abs(left), -up, up, 2 * is_crouched]).argmax()
        driven = np.array(m.robot.driven)
        action = (qpos[7 + driven] - _driven_column(m, "pose")) / _driven_column(m, "action_scale")
        action *= ~np.isin(driven, m.robot.wheels)
        data = m.data.replace(qpos=m.data.qpos.at[: len(qpos)].set(qpos))
        return data, Beginning(jnp.float32(side == np.arange(len(_SIDES))), action)


class Assist(Event):
    """In practice a force lifts the trunk, as a harness would. Its state is that force's share."""

    calm: ClassVar = {"recover.practice": 0.0}

    def settings(self, robot: Robot) -> dict[str, Any]:
        return {"recover.assist": 0.6}

    def limits(self, settings: Mapping[str, Any]) -> list[Limit]:
        return [Limit("recover.assist", 0, 1)]

    def reset(self, m: Moment, keys: Iterator[Array]) -> tuple[Any, Array]:
        level = m.lasting(Help, Help.first) @ m.state(Fallen).side
        return m.data, jnp.minimum(level, _practice(m)) * m.settings["recover.assist"]

    def step(self, m: Moment, state: Array, keys: Iterator[Array]) -> tuple[Any, Array]:
        body = 1 + max(m.robot.trunk, key=lambda ball: ball.centre[2]).link
        force = state * GRAVITY * m.robot.mass * np.array([0, 0, 1], np.float32)
        arm = _HOOK * m.robot.leg_length * m.data.xmat[body][:, 2]
        wrench = jnp.concatenate([force, jnp.cross(arm, force)])
        forces = jnp.zeros_like(m.data.xfrc_applied).at[body].set(wrench)
        return m.data.replace(xfrc_applied=forces), state


class Record(NamedTuple):
    steps: Array  # so far, with this one
    steps_down: Array  # before this one, until the robot first stood
    has_stood: Array
    velocity: Array  # of the base, as this step began


class Progress(Event):
    """It keeps the time, and notes when the robot first stands."""

    def settings(self, robot: Robot) -> dict[str, Any]:
        return {"recover.seconds": 8.0 if len(robot.legs) == 2 else 3.0, "recover.pace": 1.0}

    def limits(self, settings: Mapping[str, Any]) -> list[Limit]:
        return [Limit("recover.seconds", 0.1, 1000), Limit("recover.pace", 0.1, 10)]

    def reset(self, m: Moment, keys: Iterator[Array]) -> tuple[Any, Record]:
        return m.data, Record(jnp.int32(0), jnp.int32(0), jnp.bool_(False), jnp.zeros(3))

    def step(self, m: Moment, state: Record, keys: Iterator[Array]) -> tuple[Any, Record]:
        return m.data, state._replace(steps=state.steps + 1, velocity=m.data.qvel[:3])

    def after_step(self, m: Moment, state: Record) -> Record:
        has_stood = state.has_stood | stands(m)
        return state._replace(steps_down=state.steps_down + ~has_stood, has_stood=has_stood)


class EarlyPush(Push):
    """Pushes end at the time limit, so that an episode's end shows how the robot comes to rest."""

    def settings(self, robot: Robot) -> dict[str, Any]:
        """A walker is pushed until it has to step. This robot is to keep its pose."""
        return super().settings(robot) | {"random.push": 0.4 * pace_of(robot)}

    def step(self, m: Moment, state: None, keys: Iterator[Array]) -> tuple[Any, None]:
        is_early = m.state(Progress).steps * m.seconds < m.settings["recover.seconds"]
        pushed, _ = super().step(m, state, keys)
        return m.data.replace(qvel=jnp.where(is_early, pushed.qvel, m.data.qvel)), None


def _from_rest(m: Moment) -> Moment:
    """Before its first action, the robot's targets were the angles at which it lay."""
    action = jnp.where(m.state(Progress).steps > 1, m.previous_action, m.state(Fallen).action)
    return dataclasses.replace(m, info={**m.info, "action": action})


class TargetsFromRest(JointTargets):
    """Until the first targets arrive the joints stay as they lie, and do not jump to the pose."""

    def reset(self, m: Moment, keys: Iterator[Array]) -> Array:
        return jnp.asarray(super().reset(m, keys) + m.state(Fallen).action)

    def controls(self, m: Moment, state: Array) -> Callable[[Array], Array]:
        return super().controls(_from_rest(m), state)

    def step(self, m: Moment, state: Array, keys: Iterator[Array]) -> Array:
        return super().step(_from_rest(m), state, keys)


def _centre_of_mass(m: Moment) -> Array:
    shares = np.array([link.mass / m.robot.mass for link in m.robot.links], np.float32)
    return jnp.asarray(shares @ m.data.xipos[1 : 1 + len(shares)])


def _centre_height(m: Moment) -> Array:
    """Return the height of the centre of mass, as a share of that in the pose."""
    return jnp.asarray(_centre_of_mass(m)[2] / m.scene.assets["centre_height"])


def _lean(m: Moment) -> Array:
    """Return the way from the middle of the feet to the centre of mass, in lengths of a leg."""
    return (_centre_of_mass(m) - m.feet.mean(0)) / m.robot.leg_length


def _rms_error(m: Moment) -> Array:
    return jnp.sqrt(jnp.mean(m.joint_positions**2))


def _not_inverted(m: Moment) -> Array:
    """Return 1 for a robot that is level or better, and 0 for one that is upside down."""
    return jnp.minimum(1 - m.gravity[2], 1)


def stands(m: Moment) -> Array:
    """Return whether it stands in its pose. A biped on point feet may keep stepping."""
    is_up = (-m.gravity[2] > math.cos(MOST_TILT)) & (m.height > _LEAST_HEIGHT * m.robot.height)
    is_posed = (abs(m.joint_positions).max() < MOST_ERROR) & (_rms_error(m) < MOST_RMS_ERROR)
    if not can_stand(m.robot):
        return is_up & is_posed & m.foot_contacts.any()
    is_slow = _length(m.linear_velocity) < _MOST_SPEED * _rate(m.robot) * m.robot.leg_length
    return is_up & is_posed & is_slow & m.foot_contacts.all()


def upright(m: Moment) -> Array:
    """This is linear in the angle, so it also leads a robot off its back."""
    return 1 - jnp.arctan2(_length(m.gravity[:2]), -m.gravity[2]) / np.pi


def height(m: Moment) -> Array:
    return jnp.minimum(_centre_height(m) / _FULL_HEIGHT, 1) * _not_inverted(m)


def footing(m: Moment) -> Array:
    """Return 1 if the feet are on the ground and under the weight, with any soles level."""
    planted = jnp.exp(-jnp.maximum(m.foot_heights, 0) / (0.25 * m.robot.leg_length))
    if all(leg.is_flat for leg in m.robot.legs):
        ups = [m.data.xmat[leg.foot + 1][2] @ levelling(leg.tilt)[2] for leg in m.robot.legs]
        planted *= (1 + jnp.array(ups)) / 2
    return planted.mean() * jnp.exp(-2 * _length(_lean(m)[:2])) * _not_inverted(m)


def risen(m: Moment) -> Array:
    """This goes from 0 to 1 as the robot comes up, and lets in the rewards for how it stands."""
    high = jnp.clip((_centre_height(m) - 0.55) / 0.3, 0, 1)
    return high * jnp.clip((-m.gravity[2] - 0.5) / 0.4, 0, 1)


def pose(m: Moment) -> Array:
    return risen(m) * jnp.exp(-_rms_error(m) / 0.5)


def still(m: Moment) -> Array:
    speeds = jnp.sqrt(jnp.mean(m.joint_velocities**2)) + _length(m.angular_velocity)
    speeds += _length(m.linear_velocity) / m.robot.leg_length
    return risen(m) * jnp.exp(-speeds / _rate(m.robot))


def haste(m: Moment) -> Array:
    """Return the shares by which the base turns, and rises or sinks, faster than is gentle."""
    rate = m.settings["recover.pace"] * _rate(m.robot)
    turning = _length(m.angular_velocity) / (0.7 * rate)
    rising = abs(m.data.qvel[2]) / (0.2 * rate * m.robot.leg_length)
    return jnp.maximum(turning - 1, 0) + jnp.maximum(rising - 1, 0)


def joint_speeds(m: Moment) -> Array:
    """Return the shares by which the joints move faster than is gentle."""
    gentle = 1.5 * m.settings["recover.pace"] * _rate(m.robot)
    return jnp.maximum(abs(m.joint_velocities) / gentle - 1, 0).mean()


def _speed_shares(m: Moment) -> Array:
    return jnp.asarray(abs(m.joint_velocities) / _driven_column(m, "speed_limit"))


def speed_limits(m: Moment) -> Array:
    """This begins well short of each motor's limit, to leave a margin."""
    return jnp.maximum(_speed_shares(m) - _SAFE_SHARE, 0).sum()


def impact(m: Moment) -> Array:
    """Return the base's mean acceleration over the step, in g."""
    return _length(m.data.qvel[:3] - m.state(Progress).velocity) / (GRAVITY * m.seconds)


def overreach(m: Moment) -> Array:
    """Return the radians by which targets lie past the joints' limits, where they do nothing."""
    low, high = np.array([m.robot.joints[k].limits for k in m.robot.driven], np.float32).T
    targets = _driven_column(m, "pose") + _driven_column(m, "action_scale") * m.action
    return abs(targets - jnp.clip(targets, low, high)).mean()


def seconds_to_stand(m: Moment) -> Array:
    """For a robot that has not stood yet, this is the time so far."""
    return jnp.asarray((m.state(Progress).steps_down + 1) * m.seconds)


def success(m: Moment) -> Array:
    return stands(m) & (seconds_to_stand(m) < m.settings["recover.seconds"] + m.seconds / 2)


def _penalty(term: Callable[[Moment], Array], weight: float) -> Reward:
    return Reward(lambda m: _strictness(m) * term(m), weight)


REWARDS = {
    "upright": Reward(upright, walking.by_legs(6, 3)),
    "height": Reward(height, walking.by_legs(2, 6)),
    "footing": Reward(footing, walking.by_legs(2, 3)),
    "pose": Reward(pose, 6.0),
    "still": Reward(still, 2.0),
    "stands": Reward(stands, 2.0),
    "overreach": Reward(overreach, -2.0),
    "haste": _penalty(haste, -10.0),
    "joint_speeds": _penalty(joint_speeds, -40.0),
    "speed_limits": _penalty(speed_limits, -60.0),
    "impact": _penalty(lambda m: jnp.maximum(impact(m) - 1, 0), -4.0),
    "torque": _penalty(walking.torque, -4.0),
    "action_rate": _penalty(lambda m: walking.action_rate(_from_rest(m)), -4.0),
}
MEASURES = {
    "success": Measure(success, "last"),
    "seconds_to_stand": Measure(seconds_to_stand, "last", "s"),
    "pose_error": Measure(_rms_error, "last", "rad"),
    "peak_speed": Measure(lambda m: _speed_shares(m).max(), "max", "of its limit"),
    "too_fast": Measure(lambda m: _speed_shares(m).max() > 1, "max"),
    "hardest_impact": Measure(impact, "max", "g"),
}
_PRIVILEGED = {
    "centre_height": Observation(_centre_height, mirror="same"),
    "lean": Observation(lambda m: _lean(m) @ m.rotation, mirror="vector"),
    "strictness": Observation(_strictness, mirror="same"),
    "assist": Observation(lambda m: m.state(Assist, 0.0), mirror="same"),
}


def _preset(frames: tuple[int, int]) -> dict[str, Any]:
    """Return what follows a run's length, which is given for more than two legs and for two."""

    def share(part: float) -> Callable[[Robot], int]:
        return lambda robot: round(part * walking.by_legs(*frames)(robot))

    def schedule(robot: Robot) -> dict[str, Any]:
        return {"recover.practice": [[share(0.4)(robot), 1.0], [share(0.7)(robot), 0.0]]}

    return {
        "train_for_env_steps": share(1),
        "anneal_half_life": share(0.35),
        "save_best_after": share(0.7),
        "env_schedule": schedule,
    }


_PRESET = _preset((8_000_000, 50_000_000)) | {
    "episode_length": walking.by_legs(200, 500),
    "stagger_episodes": True,
    "practice_frames": walking.by_legs(120, 168),
    "gamma": 0.99,
    "gae_lambda": walking.by_legs(0.9, 0.95),
    "encoder_mlp_layers": (128, 128),
    "critic_mlp_layers": (128, 128),
}


def recover(robot: str | os.PathLike[str], **settings: Any) -> Task:
    """Build the task of `--env recover:ROBOT`. `settings` nest, as `recover={"seconds": 5}`."""
    return Task(
        robot,
        observations={k: x for k, x in sensing.MEASURED.items() if k not in ("command", "clock")},
        privileged=sensing.PRIVILEGED | _PRIVILEGED,
        rewards=REWARDS,
        measures=MEASURES,
        action=TargetsFromRest(),
        events={"start": Fallen(), "push": EarlyPush(), "assist": Assist(), "progress": Progress()},
        curricula={"help": Help(), "strictness": Strictness()},
        loader=Falls(),
        walks=True,
        settings={"robot.shapes": "fitted", "robot.self_collision": True, **settings},
        preset=_PRESET,
        gpu_preset=_preset((40_000_000, 150_000_000)),
    )
