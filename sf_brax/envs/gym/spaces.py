"""Between Gymnasium's spaces and the flat rows of numbers that the policy knows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
from gymnasium import spaces

from sf_brax.envs.shape import EnvShape
from sf_brax.errors import UsageError

Floats = npt.NDArray[np.floating[Any]]
MAX_OBS_SIZE, MAX_CHOICES = 16384, 4096
_ASYMMETRIC = ("state", "privileged_state")
_UNBOUNDED = 1e8  # some envs give the largest float for no bound


@dataclass(frozen=True)
class ActionMap:
    """The env's action is `clip(shift + scale * action, low, high)`, row by row."""

    scale: Floats
    shift: Floats
    low: Floats
    high: Floats

    def __call__(self, actions: Floats) -> Floats:
        return np.asarray(np.clip(self.shift + self.scale * actions, self.low, self.high))


def _box_map(space: spaces.Box) -> ActionMap:
    """[-1, 1] spans a row that has both bounds. Any other is only clipped."""
    low, high = (bound.ravel().astype(float) for bound in (space.low, space.high))
    bounded = np.maximum(abs(low), abs(high)) < _UNBOUNDED
    start, end = np.where(bounded, low, -1), np.where(bounded, high, 1)
    return ActionMap((end - start) / 2, (end + start) / 2, low, high)


def _counts(space: spaces.Space[Any]) -> tuple[Any, Any] | None:
    """Of a discrete space: each row's number of choices, and its first."""
    if isinstance(space, spaces.Discrete):
        return np.array([space.n]), np.array([space.start])
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.ravel(), space.start.ravel()
    if isinstance(space, spaces.MultiBinary):
        return np.full(space.shape, 2).ravel(), np.zeros(space.shape).ravel()
    return None


def _observation_problem(space: spaces.Space[Any]) -> str | None:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return next(filter(None, map(_observation_problem, parts)), None)
    if isinstance(space, spaces.Box) and len(space.shape) > 2 and space.dtype == np.uint8:
        return f"has an image, {space}. The policy takes vectors: give it the env's state instead"
    if not isinstance(space, spaces.Box) and not _counts(space):
        return (
            f"has a {type(space).__name__}. It may be a Box, Discrete, MultiDiscrete or "
            "MultiBinary, or a Dict or Tuple of those"
        )
    return None


class Spaces:
    def __init__(
        self, name: str, observation: spaces.Space[Any], action: spaces.Space[Any]
    ) -> None:
        if problem := _observation_problem(observation):
            raise UsageError(f"The observation space of {name} {problem}.")
        privileged = 0
        if isinstance(observation, spaces.Dict) and set(observation.spaces) == set(_ASYMMETRIC):
            observation = spaces.Dict([(key, observation[key]) for key in _ASYMMETRIC])
            privileged = spaces.flatdim(observation[_ASYMMETRIC[1]])
        if not 1 <= (size := spaces.flatdim(observation)) <= MAX_OBS_SIZE:
            raise UsageError(
                f"An observation of {name} has {size:,} numbers, and may have 1 to "
                f"{MAX_OBS_SIZE:,}."
            )
        choices: tuple[int, ...] = ()
        if discrete := _counts(action):
            counts, first = (x.astype(float) for x in discrete)
            self.action_map = ActionMap(np.ones_like(first), first, first, first + counts - 1)
            choices = tuple(map(int, counts))
        elif isinstance(action, spaces.Box) and np.issubdtype(action.dtype, np.floating):
            self.action_map = _box_map(action)
        else:
            raise UsageError(
                f"The action space of {name} is {action}. It may be a Box of floats, Discrete, "
                "MultiDiscrete or MultiBinary: convert it with a gymnasium.ActionWrapper."
            )
        rows = len(self.action_map.scale)
        if not 1 <= (outputs := sum(choices) or rows) <= MAX_CHOICES:
            raise UsageError(
                f"The action space of {name} needs {outputs:,} outputs of the policy, which may "
                f"have 1 to {MAX_CHOICES:,}."
            )
        self.observation, self._action = observation, action
        self.shape = EnvShape(size, rows, (), privileged_size=privileged, choices=choices)

    def flat(self, obs: Any) -> Any:
        """A discrete observation becomes one-hot."""
        if isinstance(self.observation, spaces.Box):
            return np.ravel(obs)
        return spaces.flatten(self.observation, obs)

    def actions(self, rows: Floats) -> list[Any]:
        """The policy's actions, `[agent, row]`, as members of the env's space."""
        mapped = self.action_map(np.nan_to_num(rows)).astype(self._action.dtype)
        shaped = mapped.reshape(len(rows), *(self._action.shape or ()))
        return shaped.tolist() if isinstance(self._action, spaces.Discrete) else list(shaped)
