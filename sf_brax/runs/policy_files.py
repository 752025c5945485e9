"""One policy's mutated settings and env parameters, in Sample Factory's two files."""

import json
import math
from pathlib import Path

from sf_brax.config.settings import OPTIONS
from sf_brax.envs.arguments import dotted
from sf_brax.errors import UsageError, suggestion
from sf_brax.files import write_atomically
from sf_brax.runs.config_file import read_object

Genes = dict[str, float]  # settings, by flag name
GENES = (
    "learning_rate",
    "exploration_loss_coeff",
    "value_loss_coeff",
    "max_grad_norm",
    "ppo_clip_ratio",
    "ppo_clip_value",
    "gamma",
)


def _path(run: Path, policy: int) -> Path:
    return run / f"policy_{policy:02d}_cfg.json"


def read(run: Path, policy: int) -> Genes | None:
    path = _path(run, policy)
    try:
        if (stored := read_object(path)) is None:
            return None
        for name in sorted(stored.keys() - set(GENES)):
            raise ValueError(f"it has an unknown key {name!r}.{suggestion(name, GENES)}")
        return {name: OPTIONS[name].parse(value) for name, value in stored.items()}
    except ValueError as error:
        raise UsageError(
            f"Cannot use {path}: {error} Correct the file, or delete it to give that policy the "
            "run's own settings."
        ) from None


def _shaping_path(run: Path, policy: int) -> Path:
    return run / f"policy_{policy:02d}_reward_shaping.json"


def read_shaping(run: Path, policy: int) -> Genes:
    path = _shaping_path(run, policy)
    try:
        stored = json.loads(path.read_bytes()) or {}
        shaping = {name: float(value) for name, value in dotted(stored).items()}
        if not all(map(math.isfinite, shaping.values())):
            raise ValueError("a number is not finite")
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise UsageError(
            f"Cannot use {path}, which must be a JSON object of numbers: {error}. Correct the "
            "file, or delete it to give that policy new values."
        ) from None
    return shaping


def write(run: Path, policy: int, genes: Genes, shaping: Genes | None = None) -> None:
    for path, values in ((_path(run, policy), genes), (_shaping_path(run, policy), shaping)):
        if values or not path.exists():
            write_atomically(path, json.dumps(values or None, indent=2).encode() + b"\n")
