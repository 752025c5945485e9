"""A Playground env on MuJoCo Warp, with a small state."""

from typing import Any

from mujoco import mjx

from sf_brax.envs.sources import carried
from sf_brax.envs.sources.randomised import Randomiser, WithModel
from sf_brax.envs.sources.thinned import ThinnedEnv


class WarpEnv(ThinnedEnv):
    """Warp's step is opaque to JAX, so it carries what MJX does, less MJX's private arrays."""

    def __init__(self, env: Any, randomiser: Randomiser | None, on_mjx: ThinnedEnv) -> None:
        on_both = carried.data_arrays(on_mjx._template) - on_mjx.dropped
        self._carried = {path for path in on_both if "._impl" not in path}
        super().__init__(env, randomiser)

    def _unread(self) -> carried.Paths:
        return carried.data_arrays(self._template) - self._carried

    def _blank(self) -> Any:
        """Make Warp's data, not zeros: only then does it place the geoms that never move."""
        config, blank = self.unwrapped._config, super()._blank()
        sizes = {name: config.get(name) for name in ("naconmax", "naccdmax", "njmax")}
        state = blank.replace(data=mjx.make_data(self.mj_model, impl="warp", **sizes))
        return WithModel(state, blank.model_key) if self._randomiser else state
