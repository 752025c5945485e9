"""The entry through which a sweep trains world models."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sf_brax.config.settings import PlacementSettings
from sf_brax.tools.cluster.trainers import Checked, Launchable
from sf_brax.world_model import stored
from sf_brax.world_model.settings import TRAIN_GROUPS


def _check(typed: Mapping[str, Any], folder: Path, behavior: str) -> Checked:
    run = stored.checked(typed).config.run
    settled = {"seed": str(run.seed), "dataset": run.dataset}
    return Checked(folder, behavior, PlacementSettings(device=run.device), settled)


TRAINER = Launchable(tuple(TRAIN_GROUPS.values()), _check)
