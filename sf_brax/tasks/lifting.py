"""An arm picks up a cube and carries it to a goal. Lengths scale with the cube and the reach."""

import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.config.limits import Limit
from sf_brax.robots import arm, objects
from sf_brax.robots.chain import Chain
from sf_brax.robots.gripper import Gripper
from sf_brax.robots.robot import Robot
from sf_brax.robots.settings import robot_settings
from sf_brax.robots.workspace import Workspace
from sf_brax.tasks import scene
from sf_brax.tasks.commands import Goal
from sf_brax.tasks.hand_targets import AimsHand, HandTargets
from sf_brax.tasks.moment import Moment
from sf_brax.tasks.object_terms import DrawnObject, Tracker
from sf_brax.tasks.randomisation import between
from sf_brax.tasks.task import Loader, Measure, Observation, Reward, Sensor, Task
from sf_brax.tasks.terms import Event

CUBE = "cube"
SUCCEEDS_WITHIN = 0.03  # metres
# The cube's surface counts in all of its contacts. Fingers would sink into MuJoCo's usual one.
_SURFACE = {"priority": 1, "friction": [0.8, 0.005, 0.0001], "solimp": [0.95, 0.99, 0.001, 0.5, 2]}
_START_STEPS = 5  # of inverse kinematics, from the ready pose to the start
_FAR, _NEAR = 0.15, 0.02  # the widths of the rewards, as shares of the reach
_ROOM = 0.3  # of the reach: a cube that is this far outside its places is lost
DRAWN, TRACKER = DrawnObject(CUBE), Tracker(CUBE)


class ArmLoader(Loader):
    names = arm.NAMES

    def load(self, robot: str, settings: Mapping[str, Any]) -> tuple[Robot, Mapping[str, Any]]:
        ready = arm.ready_to_lift(robot, arm.arm_settings(settings), robot_settings(settings))
        own = ready.settings
        assert own.size
        cube = objects.made(CUBE, "box", [own.size / 2] * 3, own.mass, **_SURFACE)
        cube = dataclasses.replace(cube, position=ready.workspace.places.mean(0))
        return ready.robot, {
            "gripper": ready.gripper,
            "chain": ready.chain,
            "workspace": ready.workspace,
            "arm": dataclasses.asdict(own),
            scene.OBJECTS: {CUBE: cube},
            scene.IS_STIFF: True,
            scene.IMPRATIO: 10.0,
            scene.FLOOR: ready.workspace.table,
            scene.GRAVITY_COMPENSATION: own.gravity_compensation,
            scene.SIMPLE_SHAPES: dict(zip(ready.gripper.fingers, ready.gripper.pads, strict=True)),
        }

    def resolved(self, scene: scene.Scene) -> Mapping[str, Any]:
        return arm.ArmSettings(**scene.assets["arm"]).by_name()


def _parts(m: Moment) -> tuple[Chain, Gripper, Workspace]:
    return m.scene.assets["chain"], m.scene.assets["gripper"], m.scene.assets["workspace"]


def cube_size(m: Moment) -> Array:
    return jnp.asarray(2 * m.scene.objects[CUBE].link.shapes[0].size[0] * m.state(DRAWN)["size"])


class Started(NamedTuple):
    aim: Array


class LiftStart(AimsHand):
    """The cube lies anywhere on the table, and the hand is near its ready pose.

    In training, a share of the episodes start with the open hand around the cube, or just over it.
    """

    calm: ClassVar = {"random.start": 0.0, "random.start_at_object": 0.0}

    def settings(self, robot: Robot) -> dict[str, Any]:
        return {"random.start": 0.5, "random.start_at_object": 0.4}

    def limits(self, settings: Mapping[str, Any]) -> list[Limit]:
        return [Limit("random.start_at_object", 0, 1)]

    def reset(self, m: Moment, keys: Iterator[Array]) -> tuple[Any, Started]:
        (chain, _, space), size = _parts(m), cube_size(m)
        place = between(next(keys), space.places, 3).at[2].set(space.table + size / 2)
        yaw = space.ready[3] + between(next(keys), (-np.pi / 4, np.pi / 4))
        chance, height = jax.random.uniform(next(keys), (2,))
        is_helped = chance < m.settings["random.start_at_object"] * (1 - m.settings["playing"])
        at_cube = jnp.append(place.at[2].add(size * jnp.maximum(3 * height - 1.5, 0)), yaw)
        spread = m.settings["random.start"] * (space.high - space.low) * np.array([1, 1, 0.25, 1])
        usual = space.ready + spread * between(
            next(keys), np.array([[-0.5] * 2 + [0, -0.5], [0.5] * 4]), 4
        )
        aim = jnp.clip(jnp.where(is_helped, at_cube, usual), space.low, space.high)
        angles = jax.lax.fori_loop(
            0, _START_STEPS, lambda _, x: chain.towards(x, aim, 0.2, jnp), jnp.asarray(chain.ready)
        )
        data, joints = m.placed(CUBE, place, yaw), np.array(m.robot.driven[: len(angles)])
        qpos = data.qpos.at[: len(m.robot.joints)].set(m.robot.column("pose"))
        return data.replace(qpos=qpos.at[joints].set(angles)), Started(aim)


class Compensation(Event):
    """A controller that compensates gravity is off by a few percent, which is its state."""

    calm: ClassVar = {"random.gravity_compensation": [1.0, 1.0]}

    def settings(self, robot: Robot) -> dict[str, Any]:
        return {"random.gravity_compensation": [0.97, 1.03]}

    def limits(self, settings: Mapping[str, Any]) -> list[Limit]:
        return [Limit("random.gravity_compensation", 0, 2, is_range=True)]

    def reset(self, m: Moment, keys: Iterator[Array]) -> tuple[Any, Array]:
        return m.data, between(next(keys), m.settings["random.gravity_compensation"])

    def model(self, m: Moment, state: Array, model: Any) -> Any:
        return model.replace(body_gravcomp=model.body_gravcomp * state)


def draw_goal(m: Moment, key: Array) -> Array:
    return between(key, _parts(m)[2].goals, 3)


def hand(m: Moment) -> tuple[Array, Array]:
    """Return the grasp point and the hand's rotation."""
    chain, gripper, _ = _parts(m)
    turn = m.data.xmat[gripper.hand + 1]
    return m.in_world(np.array(gripper.hand), chain.point), turn @ chain.frame


def sensed_hand(m: Moment) -> tuple[Array, Array]:
    """Return the same, as a controller computes it from late readings that are a little off."""
    chain, errors = _parts(m)[0], m.drawn["errors"]
    joints = np.array(m.robot.driven[: len(chain.axes)])
    offsets = errors["encoder_offset"][np.array([m.robot.actuated.index(k) for k in joints])]
    angles = m.data.qpos[joints] - errors["sensor_delay"] * m.data.qvel[joints] + offsets
    return chain.hand(angles, jnp)


def _against(pose: tuple[Array, Array], hand_pose: tuple[Array, Array]) -> Array:
    """Return the cube less the hand, and then four times its yaw as a cosine and a sine.

    That yaw counts from the fingers, and is the same whichever face is up.
    """
    x, y = hand_pose[1][:, :2].T @ pose[1]
    real, imaginary = x * x - y * y, 2 * x * y
    turn = jnp.stack([jnp.sum(real**2 - imaginary**2) / 2, jnp.sum(real * imaginary)])
    return jnp.append(pose[0] - hand_pose[0], turn)


def cube_in_hand(m: Moment) -> Array:
    return _against((m.position(CUBE), m.orientation(CUBE)), m.once(hand))


def finger_gap(m: Moment) -> Array:
    gripper = _parts(m)[1]
    closed, opened = gripper.strokes[[0, -1]]
    share = jnp.mean((m.data.qpos[np.array(gripper.motors)] - closed) / (opened - closed))
    return jnp.asarray(gripper.gaps[0] + share * np.ptp(gripper.gaps))


def is_held(m: Moment) -> Array:
    """Both fingers touch the cube, which is between them."""
    first, second = (m.touches(m.robot.links[k].name, CUBE) for k in _parts(m)[1].fingers)
    return first & second & (finger_gap(m) > 0.6 * cube_size(m)) & (m.action[4] < 0)


def _length(vector: Array) -> Array:
    return jnp.sqrt(jnp.sum(vector**2))


def goal_distance(m: Moment) -> Array:
    return _length(m.position(CUBE) - m.command)


def _closeness(distance: Array, width: Any) -> Array:
    return jnp.asarray(1 / (1 + distance / width))


def reach(m: Moment) -> Array:
    """Return 1 if the hand is around the cube. It pays to get over the cube before going down."""
    offset, size = m.once(cube_in_hand)[:3], cube_size(m)
    beside = _length(offset[:2])
    wanted = jnp.clip(2 * beside - 0.5 * size, 0, 1.5 * size)  # the height
    distance = _length(jnp.stack([beside, offset[2] + wanted])) + wanted
    near = _closeness(distance, _FAR * _parts(m)[0].reach) + _closeness(distance, size / 2)
    return jnp.where(m.once(is_held), 1.0, near / 2)


def align(m: Moment) -> Array:
    return (1 + m.once(cube_in_hand)[3]) / 2


def is_around(m: Moment) -> Array:
    """The cube is between the fingers."""
    return (_length(m.once(cube_in_hand)[:3]) < 0.5 * cube_size(m)) | m.once(is_held)


def stay_open(m: Moment) -> Array:
    return jnp.where(m.once(is_around), 1.0, finger_gap(m) / _parts(m)[1].opening)


def close(m: Moment) -> Array:
    """Fingers take several steps to close, which noise alone would rarely ask of them in a row."""
    return m.once(is_around) * (1 - jnp.clip(m.action[4], -1, 1)) / 2


def carry(m: Moment) -> Array:
    return m.once(is_held) * _closeness(goal_distance(m), _FAR * _parts(m)[0].reach)


def arrive(m: Moment) -> Array:
    return m.once(is_held) * _closeness(goal_distance(m) ** 2, (_NEAR * _parts(m)[0].reach) ** 2)


def shove(m: Moment) -> Array:
    """Return 1 if a finger presses down on the cube, or on the table, which holds the hand up."""
    lead = m.once(hand)[0][2] - m.state(HandTargets).aim[2]
    is_low = m.once(cube_in_hand)[2] > -1.2 * cube_size(m)
    return jnp.clip(lead / cube_size(m) - 0.5, 0, 1) * is_low


def sink(m: Moment) -> Array:
    """Return how hard a held cube is sent down while its goal is above.

    The table stops that for free, and it would drown the noise that could find the way up.
    """
    above = jnp.clip((m.command[2] - m.position(CUBE)[2]) / cube_size(m), 0, 1)
    return m.once(is_held) * above * jnp.maximum(-m.action[2], 0)


def action_rate(m: Moment) -> Array:
    return jnp.mean((jnp.clip(m.action, -1, 1) - jnp.clip(m.previous_action, -1, 1)) ** 2)


def action_limits(m: Moment) -> Array:
    """An action beyond its range does no more, and so would drift without bounds."""
    return jnp.mean(jnp.maximum(abs(m.action) - 1, 0) ** 2)


def is_lost(m: Moment) -> Array:
    (chain, _, space), place = _parts(m), m.position(CUBE)[:2]
    return _length(place - jnp.clip(place, *space.places[:, :2])) > _ROOM * chain.reach


def _sensed(sensor: Sensor, term: Any, noise: float = 0.0) -> Observation:
    return Observation(term, noise=noise, sensor=sensor)


OBSERVATIONS = {
    "joint_positions": _sensed(Sensor.JOINT_POSITIONS, lambda m: m.joint_positions, 0.001),
    "last_action": _sensed(Sensor.LAST_ACTION, lambda m: m.action),
    "hand": _sensed(
        Sensor.HAND_POSE, lambda m: jnp.append(m.once(sensed_hand)[0], m.once(sensed_hand)[1][:, 0])
    ),
    "hand_lead": _sensed(
        Sensor.HAND_LEAD, lambda m: m.state(HandTargets).aim[:3] - m.once(sensed_hand)[0]
    ),
    "object": _sensed(
        Sensor.OBJECT_POSE, lambda m: _against(m.once(TRACKER.read), m.once(sensed_hand))
    ),
    "goal": _sensed(Sensor.GOAL, lambda m: m.command - m.once(TRACKER.read)[0]),
}
PRIVILEGED = {
    "true_object": Observation(lambda m: m.once(cube_in_hand)),
    "true_goal": Observation(lambda m: m.command - m.position(CUBE)),
    "distances": Observation(lambda m: jnp.stack([reach(m), goal_distance(m)])),
    "held": Observation(lambda m: m.once(is_held)),
    "object_size": Observation(lambda m: m.state(DRAWN)["size"]),
}
REWARDS = {
    "reach": Reward(reach, 2.0),
    "align": Reward(align, 0.5),
    "stay_open": Reward(stay_open, 0.3),
    "close": Reward(close, 1.0),
    "hold": Reward(lambda m: m.once(is_held), 1.0),
    "carry": Reward(carry, 4.0),
    "arrive": Reward(arrive, 2.0),
    "shove": Reward(shove, -1.0),
    "sink": Reward(sink, -1.0),
    "action_rate": Reward(action_rate, -0.3),
    "action_limits": Reward(action_limits, -0.1),
}
MEASURES = {
    "success": Measure(lambda m: goal_distance(m) < SUCCEEDS_WITHIN, over="last"),
    "goal_distance": Measure(goal_distance, over="last", unit="m"),
    "held": Measure(lambda m: m.once(is_held)),
}
SETTINGS = {
    "control.seconds": 0.05,
    "control.substeps": 5,
    "control.iterations": 20,  # Most steps need two. One that stops early throws the cube away.
    "commands.seconds": 1e9,
    "random.encoder_offset": 0.003,
    "random.joint_friction": [0.0, 0.002],
    "scene.keep": [],
}
PRESET = {
    "episode_length": 80,
    "train_for_env_steps": 4_000_000,
    "anneal_half_life": 1_500_000,
    "save_best_after": 1_000_000,
    "gamma": 0.95,
    "rollout": 16,
}
GPU_PRESET = {"rollout": 8, "train_for_env_steps": 12_000_000, "anneal_half_life": 5_000_000}


def lift(robot: str | os.PathLike[str], **settings: Any) -> Task:
    """Build the task of `--env lift:ARM`. `settings` nest, as `lift={"size": 0.03}`."""
    return Task(
        robot,
        loader=ArmLoader(),
        action=HandTargets(),
        command=Goal(draw_goal, is_place=True),
        events={
            **dict.fromkeys(("start", "clock", "feet_before")),
            "cube": DRAWN,
            "lift_start": LiftStart(),
            "tracker": TRACKER,
            "compensation": Compensation(),
        },
        observations=OBSERVATIONS,
        privileged=PRIVILEGED,
        rewards=REWARDS,
        terminations={"lost": is_lost},
        measures=MEASURES,
        settings=SETTINGS | settings,
        preset=PRESET,
        gpu_preset=GPU_PRESET,
    )
