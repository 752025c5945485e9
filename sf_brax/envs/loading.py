"""Builds one agent's JAX env, from any source."""

from typing import Any

from sf_brax.envs.libraries import import_brax_envs, quiet, quiet_mujoco
from sf_brax.envs.source import JaxSource
from sf_brax.envs.spec import EnvSpec


def load_env(spec: EnvSpec) -> Any:
    assert isinstance(spec.source, JaxSource)
    import_brax_envs()
    with quiet(), quiet_mujoco():
        return spec.source.load(spec)
