"""A student has APPO's flags and presets, and needs a teacher."""

from collections.abc import Sequence
from pathlib import Path

from sf_brax.algorithms.ppo import spec as ppo
from sf_brax.config.registry import APPO
from sf_brax.config.settings import Config, Values
from sf_brax.errors import UsageError


class Spec(ppo.Spec):
    learner = "sf_brax.algorithms.distillation.algorithm:Distillation"
    source_run = "sf_brax.algorithms.distillation.teacher:Teacher"
    borrows, checkpoint_key = (APPO,), "teacher"

    def check_flags(self, typed: Values) -> None:
        if "env" not in typed and "experiment" not in typed:
            raise UsageError("A student needs a name of its own. Pass --experiment.")

    def check_start(self, config: Config, saved: Sequence[Values], source: Path | None) -> None:
        if source and config.folder in source.absolute().parents:
            raise UsageError("The student would replace its teacher. Choose another --experiment.")
        if not (source or all(self.checkpoint_key in own for own in saved)):
            raise UsageError(f"--algo={self.name} needs a new --experiment, and a --teacher.")
