"""A wrapper gives any JAX env a small state, and a model per episode if it has a randomiser."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sf_brax.envs import lasting
from sf_brax.envs.sources import carried
from sf_brax.envs.sources.randomised import MODEL_KEY, Randomiser, WithModel, drawn_model
from sf_brax.errors import UsageError


class ThinnedEnv:
    """Each `mjx.Data` in its state holds only what a later step reads. The rest is None.

    `unwrapped` holds the model, if that is not `env`, whose other attributes show through.
    """

    def __init__(
        self, env: Any, randomiser: Randomiser | None, unwrapped: Any = None, **usual: Any
    ) -> None:
        """Wrap the env. `usual` are keywords like those of its calls, and are passed on to it."""
        self._env, self._randomiser, self._usual = env, randomiser, usual
        self.unwrapped = env if unwrapped is None else unwrapped
        self.action_size = int(env.action_size)
        # Tracing takes up to a minute, and `jit` remembers traces.
        self._reset, self._step = jax.jit(self._whole_reset), jax.jit(self._whole_step)
        first = lasting.initial(env, type(self.unwrapped).__name__)
        self._lasting = [first] if first else []
        self._template = jax.eval_shape(
            self._reset, np.zeros(2, np.uint32), *self._lasting, **usual
        )
        self.dropped = self._unread()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_env"), name)

    def _unread(self) -> carried.Paths:
        def step(state: Any) -> tuple[Any, Any]:
            later = [self.after_episode(state, each, **self._usual) for each in self._lasting]
            return self._step(state, np.zeros(self.action_size, np.float32), **self._usual), later

        candidates = carried.data_arrays(self._template)
        candidates |= {MODEL_KEY} if self._randomiser else set()
        dropped = carried.unread(step, self._template, candidates) if candidates else candidates
        if MODEL_KEY in dropped:
            raise UsageError(
                "--domain_randomizer changes nothing that the env's step reads. It must draw "
                "from its keys, and step() must read the model from the env's attribute each time."
            )
        return dropped

    def reset(self, key: jax.Array, *kept: Any, **given: Any) -> Any:
        return carried.thin(self._reset(key, *(kept or self._lasting), **given), self.dropped)

    def step(self, state: Any, action: jax.Array, **given: Any) -> Any:
        return carried.thin(
            self._step(carried.fill(state, self._blank()), action, **given), self.dropped
        )

    def after_episode(self, state: Any, kept: Any, **given: Any) -> Any:
        whole = carried.fill(state, self._blank())
        if not self._randomiser:
            return self._env.after_episode(whole, kept, **given)
        with drawn_model(self.unwrapped, self._randomiser, whole.model_key):
            return self._env.after_episode(whole.inner, kept, **given)

    def _blank(self) -> Any:
        return jax.tree.map(jnp.zeros_like, self._template)

    def _whole_reset(self, key: jax.Array, *kept: Any, **given: Any) -> Any:
        if not self._randomiser:
            return _typed(self._env.reset(key, *kept, **given))
        key, model_key = jax.random.split(key)
        with drawn_model(self.unwrapped, self._randomiser, model_key):
            return WithModel(_typed(self._env.reset(key, *kept, **given)), model_key)

    def _whole_step(self, state: Any, action: jax.Array, **given: Any) -> Any:
        if not self._randomiser:
            return _typed(self._env.step(state, action, **given))
        with drawn_model(self.unwrapped, self._randomiser, state.model_key):
            return WithModel(_typed(self._env.step(state.inner, action, **given)), state.model_key)


def _typed(state: Any) -> Any:
    """Type the Python numbers that envs leave in their states: weak types force new traces."""
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), state)
