"""Loads a Playground env, and names the files that shape its kernel."""

import importlib.util
from pathlib import Path
from typing import Any

from sf_brax.config.env_spec import EnvSpec


def source_files(spec: EnvSpec) -> list[Path]:
    """Imports nothing."""
    found = importlib.util.find_spec("mujoco_playground")
    root = Path(found.origin).parent if found and found.origin else None
    theirs = [*root.rglob("*.py"), *root.rglob("*.xml")] if root else []
    here = Path(__file__).parent
    return [*here.glob("*.py"), here.with_name("observation.py"), *theirs]


def load(spec: EnvSpec) -> Any:
    from mujoco_playground import registry

    from sf_brax.envs.playground.adapter import PlaygroundEnv

    env = registry.load(spec.name, config_overrides={"impl": "jax", **spec.kwargs})
    return PlaygroundEnv(env, None)
