"""Writers find a live run's folder anew, since it may have moved after their last write."""

import os
from pathlib import Path

RunFolder = os.PathLike[str]  # a `RunDirectory`, or a plain path. `Path(run)` is where it is now


def make_inside(run: Path, folder: Path) -> None:
    """Make `folder`, but never `run` itself, which would be without its config and its lock."""
    for part in reversed([folder, *folder.parents]):
        if run in part.parents:
            part.mkdir(exist_ok=True)
