"""This action term moves a hand that points down, and opens and closes its gripper."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.robots.robot import Robot
from sf_brax.tasks.misreading import steps_in
from sf_brax.tasks.moment import Moment
from sf_brax.tasks.terms import Action, Event


class Aimed(NamedTuple):
    aim: Array  # the grasp point's place, and the hand's yaw
    sent: Array  # [step, driven joint]: the targets, newest first


class AimsHand(Event):
    """An event of this kind starts the hand somewhere. Its state's `aim` says where."""


def _next(m: Moment, state: Aimed) -> Aimed:
    chain, space = m.scene.assets["chain"], m.scene.assets["workspace"]
    closed, opened = m.scene.assets["gripper"].strokes[[0, -1]]
    action = jnp.clip(m.action, -1, 1)
    aim = jnp.clip(state.aim + action[:4] * (space.speeds * m.seconds), space.low, space.high)
    arm = chain.towards(state.sent[0, : len(chain.axes)], aim, m.seconds, jnp)
    fingers = closed + (action[4] + 1) / 2 * (opened - closed)
    return Aimed(aim, jnp.vstack([jnp.append(arm, fingers), state.sent]))


class HandTargets(Action):
    """The actions are the hand's velocity, its rate of yaw, and the gripper's opening.

    Each is from -1 to 1. Inverse kinematics turns the first four into small changes of the joints'
    targets. It reads no sensor, so a hand that is held back presses on.
    """

    def size(self, robot: Robot) -> int:
        return 5

    def reset(self, m: Moment, keys: Iterator[Array]) -> Aimed:
        start = m.state(AimsHand, None)
        aim = start.aim if start else jnp.asarray(m.scene.assets["workspace"].ready)
        steps = steps_in(m.settings["control.max_delay"] + m.robot.column("delay").max(), m)
        return Aimed(aim, jnp.tile(m.data.qpos[np.array(m.robot.driven)], (steps + 1, 1)))

    def controls(self, m: Moment, state: Aimed) -> Callable[[Array], Array]:
        """Each target moves to its new value in a line, over one step, and arrives late."""
        robot, driven, sent = m.robot, np.array(m.robot.driven), _next(m, state).sent
        delays = robot.column("delay")[driven] + m.drawn.get("delay", 0.0)
        held, ages = jnp.asarray(robot.column("pose")), np.arange(len(sent))[:, None]

        def at(seconds: Any) -> Array:
            shares = jnp.maximum(1 - abs(ages - 1 + (seconds - delays) / m.seconds), 0)
            return held.at[driven].set((shares * sent).sum(0))[np.array(robot.actuated)]

        return at

    def step(self, m: Moment, state: Aimed, keys: Iterator[Array]) -> Aimed:
        aim, sent = _next(m, state)
        return Aimed(aim, sent[:-1])
