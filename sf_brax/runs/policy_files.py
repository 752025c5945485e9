"""`policy_NN_cfg.json`: one policy's mutated settings, in Sample Factory's format."""

import json
from pathlib import Path

from sf_brax.config.settings import OPTIONS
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


def write(run: Path, policy: int, genes: Genes) -> None:
    write_atomically(_path(run, policy), json.dumps(genes, indent=2).encode() + b"\n")
    shaping = run / f"policy_{policy:02d}_reward_shaping.json"
    if not shaping.exists():  # Brax's envs have none
        write_atomically(shaping, b"null\n")
