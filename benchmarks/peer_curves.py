"""The learning curve of a peer that trains for 15 minutes with its published settings."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.curves import Curve
from benchmarks.harness import as_flags
from benchmarks.stock_play import StockPlayer

PEER_SECONDS = 900
_POINTS = 5


def _output(python: str, module: str, **flags: object) -> str:
    command = [python, "-m", f"benchmarks.peers.{module}", *as_flags(flags)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{module} failed:\n{result.stderr[-2000:]}")
    return result.stdout


def _curve(points: list[tuple[str, str, str | float]]) -> Curve:
    seconds, frames, returns = zip(*points, strict=True)
    return Curve([*map(float, seconds)], [*map(int, frames)], [*map(float, returns)])


def brax_ppo(env: str, seconds: float) -> Curve:
    log = _output(sys.executable, "brax_published", env=env, seconds=seconds)
    return _curve(re.findall(r"PEER_POINT (\S+) (\S+) (\S+)", log))


def sample_factory(env: str, seconds: float, python: str, folder: Path) -> Curve:
    """Its logged return lags its policy by up to an episode, so its policies are played instead."""
    log = _output(python, "sample_factory_published", env=env, seconds=seconds, folder=folder)
    policies = re.findall(r"PEER_POLICY (\S+) (\S+) (.+)", log)
    chosen = np.unique(np.linspace(0, len(policies) - 1, _POINTS + 1)[1:].round().astype(int))
    player = StockPlayer(env, "positional")
    return _curve(
        [
            (at, frames, player.play(folder, checkpoint=Path(path)).returns.mean())
            for at, frames, path in (policies[index] for index in chosen)
        ]
    )
