"""Builds one agent's JAX env, from any source, on the physics that its spec asks for."""

from typing import Any

from sf_brax.envs.libraries import import_brax_envs, quiet, quiet_mujoco
from sf_brax.envs.source import JaxSource
from sf_brax.envs.spec import EnvSpec


class SeamedEnv:
    """An env whose calls of MJX go through its `seam`. Its other attributes show through."""

    def __init__(self, env: Any, seam: Any) -> None:
        self._env, self.seam = env, seam

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_env"), name)

    def reset(self, key: Any) -> Any:
        with self.seam.active():
            return self._env.reset(key)

    def step(self, state: Any, action: Any) -> Any:
        with self.seam.active():
            return self._env.step(state, action)


def load_env(spec: EnvSpec) -> SeamedEnv:
    assert isinstance(spec.source, JaxSource)
    import_brax_envs()
    from sf_brax.physics.seam import Seam

    seam = Seam(stock=spec.physics == "mjx" or spec.pipeline == "warp", budget=spec.contact_budget)
    with quiet(), quiet_mujoco(), seam.active():
        return SeamedEnv(spec.source.load(spec), seam)
