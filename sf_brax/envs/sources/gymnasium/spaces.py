"""Gymnasium's spaces are mapped to and from the flat rows of numbers that the policy knows."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sf_brax.envs import groups
from sf_brax.envs.shape import ActionMap, EnvShape, Floats, Observed
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError

MAX_OBS_SIZE, MAX_CHOICES = 16384, 4096
_UNBOUNDED = 1e8  # some envs give the largest float for no bound


def _box_map(space: spaces.Box) -> ActionMap:
    """Map [-1, 1] onto each row that has both bounds. Any other row is only clipped."""
    low, high = (bound.ravel().astype(float) for bound in (space.low, space.high))
    bounded = np.maximum(abs(low), abs(high)) < _UNBOUNDED
    start, end = np.where(bounded, low, -1), np.where(bounded, high, 1)
    return ActionMap((end - start) / 2, (end + start) / 2, low, high)


def _counts(space: spaces.Space[Any]) -> tuple[Any, Any] | None:
    """Return each row's number of choices and its first choice, if the space is discrete."""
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
        self, spec: EnvSpec, observation: spaces.Space[Any], action: spaces.Space[Any]
    ) -> None:
        name = str(spec)
        if problem := _observation_problem(observation):
            raise UsageError(f"The observation space of {name} {problem}.")
        is_grouped = isinstance(observation, spaces.Dict)
        parts = (
            observation.spaces
            if isinstance(observation, spaces.Dict)
            else {groups.STATE: observation}
        )
        actor, critic = groups.readers(
            spec, list(parts), {*parts} == {groups.STATE, groups.PRIVILEGED}
        )
        self._parts = [(key, parts[key]) for key in (*actor, *critic)] if is_grouped else None
        observed = tuple(Observed(key, "", spaces.flatdim(parts[key])) for key in (*actor, *critic))
        privileged = sum(entry.size for entry in observed[len(actor) :])
        if not 1 <= (size := sum(entry.size for entry in observed)) <= MAX_OBS_SIZE:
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
        self.shape = EnvShape(size, rows, (), (), privileged, choices, observed)

    def flat(self, obs: Any) -> Any:
        """Flatten an observation. A discrete one becomes one-hot."""
        if isinstance(self.observation, spaces.Box):
            return np.ravel(obs)
        if self._parts is None:
            return spaces.flatten(self.observation, obs)
        return np.concatenate([spaces.flatten(space, obs[key]) for key, space in self._parts])

    def actions(self, rows: Floats) -> list[Any]:
        """Return the policy's actions, `[agent, row]`, as members of the env's space."""
        mapped = self.action_map(np.nan_to_num(rows)).astype(self._action.dtype)
        shaped = mapped.reshape(len(rows), *(self._action.shape or ()))
        return shaped.tolist() if isinstance(self._action, spaces.Discrete) else list(shaped)
