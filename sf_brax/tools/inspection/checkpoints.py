"""A run's checkpoints, by their names and sizes. None is loaded."""

import contextlib
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

from sf_brax.runs.checkpoint_files import MILESTONES, policy_folder

_NAMES = (
    re.compile(r"checkpoint_\d+_(?P<step>\d+)\.pth"),
    re.compile(r"best_\d+_(?P<step>\d+)_(?P<metric>\w+)_(?P<score>-?\d+\.\d+)\.pth"),
    re.compile(r"model_(?P<step>\d+)\.pt"),
)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    step: int
    bytes: int
    metric: str | None = None  # of a best checkpoint
    score: float | None = None

    @property
    def is_cut_short(self) -> bool:
        """Torch writes a zip archive, whose index comes last."""
        with contextlib.suppress(OSError), self.path.open("rb") as file:
            return b"PK".startswith(file.read(2)) and not zipfile.is_zipfile(file)
        return False


def find_checkpoints(run: Path, policy: int) -> list[Checkpoint]:
    """List checkpoints oldest first. Of those at one step, the one a resume takes is last."""
    folder, found = policy_folder(run, policy), []
    for path in (*folder.glob(f"{MILESTONES}/*"), *sorted(folder.glob("*")), *run.glob("*.pt")):
        if match := next(filter(None, (name.fullmatch(path.name) for name in _NAMES)), None):
            parts = match.groupdict()
            best = (parts["metric"], float(parts["score"])) if "score" in parts else (None, None)
            with contextlib.suppress(OSError):  # a live run deletes checkpoints
                found.append(Checkpoint(path, int(parts["step"]), path.stat().st_size, *best))
    return sorted(found, key=lambda checkpoint: checkpoint.step)
