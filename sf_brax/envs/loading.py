"""Builds one agent's JAX env, from any source, on the physics that its spec asks for."""

from typing import Any

from sf_brax.config.env_settings import IN_MUJOCO
from sf_brax.envs.arguments import Constants
from sf_brax.envs.libraries import import_brax_envs, quiet, quiet_mujoco
from sf_brax.envs.registry import source_of
from sf_brax.envs.source import JaxSource
from sf_brax.envs.spec import EnvSpec


class SeamedEnv:
    """An env whose calls of MJX go through its `seam`. Its other attributes show through."""

    def __init__(self, env: Any, seam: Any) -> None:
        self._env, self.seam = env, seam

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_env"), name)

    def reset(self, key: Any, *lasting: Any) -> Any:
        with self.seam.active():
            return self._env.reset(key, *lasting)

    def after_episode(self, state: Any, lasting: Any) -> Any:
        with self.seam.active():
            return self._env.after_episode(state, lasting)

    def step(self, state: Any, action: Any) -> Any:
        with self.seam.active():
            return self._env.step(state, action)


def load_env(spec: EnvSpec, inputs: Constants | None = None) -> SeamedEnv:
    source = source_of(spec.name)
    assert isinstance(source, JaxSource)
    import_brax_envs()
    from sf_brax.physics.seam import NativeSeam, Seam

    is_stock = spec.physics == "mjx" or spec.pipeline == "warp"
    seam = (NativeSeam if spec.physics == IN_MUJOCO else Seam)(is_stock, spec.contact_budget)
    with quiet(), quiet_mujoco(), seam.active():
        return SeamedEnv(source.load(spec, inputs or Constants()), seam)
