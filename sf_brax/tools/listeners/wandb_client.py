"""One wandb run. Only the mirroring process imports this."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import wandb

_STEP = "global_step"  # wandb's own step cannot repeat, and policies share their steps
_START_SECONDS = 30


class WandbClient:
    def open(self, arguments: dict[str, Any], offline: bool) -> str:
        """Start the run, and return where the summaries go."""
        Path(arguments["dir"]).mkdir(parents=True, exist_ok=True)
        self._run = wandb.init(
            **arguments,
            mode="offline" if offline else None,
            resume="allow",
            allow_val_change=True,
            settings=wandb.Settings(console="off", silent=True, init_timeout=_START_SECONDS),
        )
        self._run.define_metric("*", step_metric=_STEP)
        if self._run.offline:
            return f"offline. Upload them with: wandb sync {Path(self._run.dir).parent}"
        return f"at {self._run.url}" if self._run.url else "which is disabled"

    def log(self, rows: Sequence[tuple[int, Mapping[str, float]]]) -> None:
        for step, values in rows:
            self._run.log({**values, _STEP: step})

    def finish(self) -> None:
        self._run.finish()
