"""MuJoCo Playground's envs and their published settings, known without importing JAX."""

from typing import Any

PIPELINES = ("mjx", "warp")
NAMES = ("CartpoleBalance", "CheetahRun", "WalkerWalk")


def is_env(name: str) -> bool:
    return name in NAMES


def default_pipeline(name: str) -> str:
    return "mjx"


def preset_values(preset: str, name: str) -> dict[str, Any]:
    return {}
