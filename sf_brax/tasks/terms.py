"""These kinds of term own state. Their methods are pure functions of one agent.

A state is any pytree of arrays, and other terms read it as `m.state(term)`. A method that needs a
random key takes `next(keys)`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from jax import Array

    from sf_brax.config.limits import Limit
    from sf_brax.robots.robot import Robot
    from sf_brax.robots.skeleton import Floats
    from sf_brax.tasks.moment import Moment
    from sf_brax.tasks.scene import Scene

    Keys = Iterator[Array]


class Term:
    calm: ClassVar[Mapping[str, Any]] = {}  # under these it draws nothing, for a bundle's check

    def settings(self, robot: Robot) -> dict[str, Any]:
        """The term adds these to the task's settings. Their floats can be scheduled."""
        return {}

    def limits(self, settings: Mapping[str, Any]) -> list[Limit]:
        """Its settings must keep to these, beyond their usual bounds."""
        return []


class Action(Term):
    """An action term leads from the policy's output, `m.action`, to the motors."""

    def size(self, robot: Robot) -> int:
        return len(robot.driven)

    def reset(self, m: Moment, keys: Keys) -> Any:
        return None

    def controls(self, m: Moment, state: Any) -> Callable[[Array], Array]:
        """The function gives MuJoCo's `ctrl` from the seconds since the control step began."""
        raise NotImplementedError

    def step(self, m: Moment, state: Any, keys: Keys) -> Any:
        """This gives the next state, after the physics."""
        return state


class Command(Term):
    """A command term says what is asked. Its state is an array, which is `m.command`."""

    is_velocity = False  # if so, `--command` can hold it, and `evaluate` measures its error

    def reset(self, m: Moment, keys: Keys) -> Array:
        raise NotImplementedError

    def advance(self, m: Moment, state: Array, keys: Keys) -> Array:
        """This comes before the physics, for a command that moves with time."""
        return state

    def step(self, m: Moment, state: Array, keys: Keys) -> Array:
        """This comes after the rewards, and before the observations."""
        return state

    def metrics(self, m: Moment) -> dict[str, Array]:
        """These say how well it is followed, in the summaries and in `evaluate`."""
        return {}

    def parts(self, scene: Scene) -> list[tuple[str, int]]:
        """These are names and numbers of steps, if a policy is judged on each of several."""
        return []

    def finishes_part(self, m: Moment) -> Any:
        """This ends an episode that is played, and is no failure. It must not in training."""
        return False

    def ghost(self, scene: Scene, state: Floats) -> Floats | None:
        """This gives the robot's `qpos` that a state asks for, to be drawn. It uses NumPy."""
        return None

    def target(self, scene: Scene, state: Floats) -> Floats | None:
        """This gives the point in the world that a state asks for, to be drawn. It uses NumPy."""
        return None


class Event(Term):
    """An event changes the world. `reset` and `step` give MJX's data, and the event's state."""

    def reset(self, m: Moment, keys: Keys) -> tuple[Any, Any]:
        return m.data, None

    def step(self, m: Moment, state: Any, keys: Keys) -> tuple[Any, Any]:
        """This comes before the physics."""
        return m.data, state

    def model(self, m: Moment, state: Any, model: Any) -> Any:
        """This gives MJX's model for the step, such as one with drawn masses."""
        return model

    def after_step(self, m: Moment, state: Any) -> Any:
        """This gives the state that the next step sees, once all else has been computed."""
        return state

    def scales(self, scene: Scene, state: Any) -> Mapping[str, Floats]:
        """This gives each resized object's factors along its axes, to be drawn. It uses NumPy."""
        return {}


class Curriculum(Term):
    """A curriculum keeps a value from one episode to the next, which is `m.lasting(term)`."""

    first: Any = 0

    def reset(self, m: Moment, keys: Keys) -> Any:
        return None

    def step(self, m: Moment, state: Any, keys: Keys) -> Any:
        """This sees what the rewards see."""
        return state

    def after_episode(self, m: Moment, state: Any, is_terminated: Array, key: Array) -> Any:
        """This gives the value for the next episode."""
        raise NotImplementedError
