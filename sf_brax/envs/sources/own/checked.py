"""A user's env behind checks that run while JAX traces it, and so cost nothing afterwards."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sf_brax.config import reference
from sf_brax.envs import lasting
from sf_brax.envs.groups import PRIVILEGED, STATE
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError

_NOT_TRACEABLE = (
    " JAX traces the env, so its arrays have no values yet: use jax.numpy for NumPy and math, "
    "jnp.where for `if`, and no float(), int() or boolean masks."
)


class Completed(NamedTuple):
    """A state of the user's own type, with the fields of Brax's that it may lack."""

    obs: Any
    reward: Any
    done: Any
    metrics: dict[str, Any]
    own: Any
    pipeline_state: None = None


def _shapes(state: Any) -> dict[str, tuple[int, ...]]:
    leaves = jax.tree_util.tree_leaves_with_path(state)
    return {f"state{jax.tree_util.keystr(path)}": jnp.shape(leaf) for path, leaf in leaves}


def _observation_problem(obs: Any) -> str | None:
    """Say what is wrong with a usual, flat group. `envs/observation.py` judges all others."""
    parts = {"obs": obs}
    if isinstance(obs, Mapping):
        usual = [k for k in (STATE, PRIVILEGED) if k in obs and not isinstance(obs[k], Mapping)]
        parts = {f"obs[{k!r}]": obs[k] for k in usual}
    for name, part in parts.items():
        if not hasattr(part, "shape"):
            return f"{name} must be an array, not a {type(part).__name__}"
        if len(part.shape) != 1 or not part.size:
            return f"{name} must be one flat array of numbers, not of shape {part.shape}"
    return None


def _state_problem(state: Any) -> str | None:
    kind = type(state).__name__
    if not all(hasattr(state, name) for name in ("obs", "reward", "done")):
        return f"it must return a brax.envs.State, with obs, reward and done, not a {kind}"
    if jax.tree_util.all_leaves([state]):
        return f"JAX cannot look inside a {kind}. Use brax.envs.State, or a NamedTuple"
    for path, leaf in jax.tree_util.tree_leaves_with_path(state):
        if not (hasattr(leaf, "dtype") or isinstance(leaf, int | float)):
            where = f"state{jax.tree_util.keystr(path)}"
            return f"a state holds only arrays and numbers, and {where} is a {type(leaf).__name__}"
    for name in ("reward", "done"):
        if (value := getattr(state, name)) is None or getattr(value, "shape", ()) != ():
            found = "None" if value is None else f"of shape {value.shape}"
            return f"{name} must be one number, not {found}"
    return _observation_problem(state.obs)


def _change(before: dict[str, tuple[int, ...]], after: dict[str, tuple[int, ...]]) -> str | None:
    for name in {**before, **after}:
        if before.get(name) != after.get(name):
            was, now = (f"of shape {x[name]}" if name in x else "absent" for x in (before, after))
            return (
                f"{name} is {was} after reset(), and {now} after step(). Both must give the same "
                "fields and shapes"
            )
    return None


class CheckedEnv:
    """A wrapper that turns an env's faults into a `UsageError`. Other attributes show through."""

    def __init__(self, env: Any, spec: EnvSpec) -> None:
        self._env, self._spec = env, spec
        for method in ("reset", "step"):
            if not callable(getattr(env, method, None)):
                raise UsageError(
                    f"{spec.short_name} is not a Brax env: it has no method {method}(). "
                    "Derive it from brax.envs.PipelineEnv or brax.envs.Env."
                )
        lasting.initial(env, spec.short_name)
        self.action_size = self._run("action_size", lambda: operator.index(env.action_size))
        if self.action_size < 1:
            raise UsageError(
                f"{spec.short_name}.action_size is {self.action_size}, and must be at least 1. "
                "Does its model have an <actuator>?"
            )

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_env"), name)

    def _run(self, what: str, call: Callable[[], Any]) -> Any:
        try:
            with reference.working_in(self._spec.folder):
                return call()
        except Exception as error:
            is_tracing = type(error).__module__ == "jax.errors"
            if is_tracing:  # the lines after the first are about JAX's own variables
                error.args = (str(error).partition("\n")[0].rstrip("."),)
            raise UsageError(
                f"{self._spec.short_name}.{what} failed with {reference.described(error)}."
                + (_NOT_TRACEABLE if is_tracing else "")
            ) from error

    def _refuse(self, what: str, problem: str | None) -> None:
        if problem:
            raise UsageError(f"{self._spec.short_name}.{what}: {problem}.")

    def _completed(self, state: Any) -> Any:
        has_physics = hasattr(state, "pipeline_state") or hasattr(state, "data")
        if has_physics and hasattr(state, "metrics"):
            return state
        metrics = dict(getattr(state, "metrics", {}))
        return Completed(state.obs, state.reward, state.done, metrics, state)

    def after_episode(self, state: Any, lasting: Any) -> Any:
        state = state.own if isinstance(state, Completed) else state
        return self._run("after_episode()", lambda: self._env.after_episode(state, dict(lasting)))

    def reset(self, key: jax.Array, *lasting: Any) -> Any:
        state = self._run("reset()", lambda: self._env.reset(key, *map(dict, lasting)))
        self._refuse("reset()", _state_problem(state))
        return self._completed(state)

    def step(self, state: Any, action: jax.Array) -> Any:
        state = state.own if isinstance(state, Completed) else state
        before = _shapes(state)  # now, since Brax's envs update their dicts in place
        state = self._run("step()", lambda: self._env.step(state, action))
        self._refuse("step()", _state_problem(state) or _change(before, _shapes(state)))
        return self._completed(state)
