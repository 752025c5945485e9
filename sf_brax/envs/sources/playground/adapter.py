"""A Playground env with the interface of a Brax env, a small state, and a model per agent."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sf_brax.envs.sources.playground.carried import carried_arrays, fill, thin

# Takes a model and a key per agent. Gives the batched model, and which of its arrays have a batch.
Randomiser = Callable[[Any, jax.Array], tuple[Any, Any]]


class PlaygroundState(NamedTuple):
    """Playground's state. `data` holds only what the next step reads."""

    data: Any
    obs: Any
    reward: jax.Array
    done: jax.Array
    metrics: dict[str, jax.Array]
    info: dict[str, Any]
    model_key: jax.Array | None  # stands for this episode's randomised model, in two words


class PlaygroundEnv:
    """`carried` names the arrays of `mjx.Data` to keep, if they are known."""

    def __init__(
        self, env: Any, randomiser: Randomiser | None, carried: frozenset[str] | None = None
    ) -> None:
        self.unwrapped, self._randomiser = env, randomiser
        self.action_size, self.dt, self.mj_model = int(env.action_size), env.dt, env.mj_model
        # Tracing takes up to a minute, and `jit` remembers traces.
        self._reset, self._step = jax.jit(self._whole_reset), jax.jit(self._whole_step)
        self._template = jax.eval_shape(self._reset, np.zeros(2, np.uint32))
        action = np.zeros(self.action_size, np.float32)
        self.carried = carried or carried_arrays(self._step, self._template, action)

    def reset(self, key: jax.Array) -> PlaygroundState:
        return self._thinned(self._reset(key))

    def step(self, state: PlaygroundState, action: jax.Array) -> PlaygroundState:
        whole = state._replace(data=fill(state.data, self._blank_data()))
        return self._thinned(self._step(whole, action))

    def _thinned(self, state: PlaygroundState) -> PlaygroundState:
        return state._replace(data=thin(state.data, self.carried))

    def _blank_data(self) -> Any:
        return jax.tree.map(jnp.zeros_like, self._template.data)

    def _whole_reset(self, key: jax.Array) -> PlaygroundState:
        key, model_key = jax.random.split(key) if self._randomiser else (key, None)
        with self._model_of(model_key):
            return _typed(self.unwrapped.reset(key), model_key)

    def _whole_step(self, state: PlaygroundState, action: jax.Array) -> PlaygroundState:
        from mujoco_playground import State as Theirs

        with self._model_of(state.model_key):
            return _typed(self.unwrapped.step(Theirs(*state[:-1]), action), state.model_key)

    @contextlib.contextmanager
    def _model_of(self, key: jax.Array | None) -> Iterator[None]:
        """Drawing the model again in each step costs far less than a step of the physics."""
        stock = self.unwrapped._mjx_model
        if self._randomiser and key is not None:
            models, axes = self._randomiser(stock, key[None])
            self.unwrapped._mjx_model = jax.tree.map(
                lambda x, axis: x if axis is None else x.squeeze(axis), models, axes
            )
        try:
            yield
        finally:
            self.unwrapped._mjx_model = stock


class WarpEnv(PlaygroundEnv):
    """Warp's step is opaque to JAX, so it carries what MJX does, less MJX's private arrays."""

    def __init__(self, env: Any, randomiser: Randomiser | None, carried: frozenset[str]) -> None:
        public = frozenset(path for path in carried if not path.startswith("._impl"))
        super().__init__(env, randomiser, public)

    def _blank_data(self) -> Any:
        """Not zeros: Warp places the geoms that never move only when it makes its data."""
        from mujoco import mjx

        config = self.unwrapped._config
        sizes = {name: config.get(name) for name in ("naconmax", "naccdmax", "njmax")}
        return mjx.make_data(self.mj_model, impl="warp", **sizes)


def _typed(state: Any, model_key: jax.Array | None) -> PlaygroundState:
    """Playground leaves Python numbers in its states, whose weak types would force new traces."""
    parts = state.data, state.obs, state.reward, state.done, state.metrics, state.info
    typed: Any = jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), parts)
    return PlaygroundState._make([*typed, model_key])
