"""The envs that the GPU check covers. This imports neither JAX nor torch."""

import os
from pathlib import Path

from sf_brax.envs.spec import EnvSpec
from sf_brax.runs.resolve import resolve

ROBOTS = {"go1": "Go1JoystickFlatTerrain", "g1": "G1JoystickRoughTerrain"}
WALKERS = ["walker2d", "walker2d:positional"]  # the default, and that of the reference settings
LIST_FILE = "envs.txt"  # beside a bundle's kernels


def spec_of(name: str) -> EnvSpec:
    """`NAME` or `NAME:PIPELINE`, as training with its preset would have it."""
    env, _, pipeline = name.partition(":")
    return EnvSpec.of(resolve({"env": env} | ({"pipeline": pipeline} if pipeline else {})).env)


def bundled() -> list[str]:
    """The envs with a ready kernel. Outside a bundle, those that compile in a moment."""
    folder = os.environ.get("SF_BRAX_BUNDLE")
    return Path(folder, LIST_FILE).read_text().split() if folder else WALKERS
