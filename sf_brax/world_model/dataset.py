"""A dataset verifies a recording and cuts windows from it, holding only a few blocks at once."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from sf_brax.errors import UsageError
from sf_brax.world_model import manifest as manifests
from sf_brax.world_model.manifest import SPLITS, DatasetManifest, Shard

Array = npt.NDArray[Any]
BLOCK_ROWS = 1024
_SCAN_ROWS = 64 * BLOCK_ROWS


class Windows(NamedTuple):
    """Each window has horizon + 1 steps of one episode. The first axis is the window."""

    obs: Any  # [history + horizon, obs]; before an episode's start, its first is repeated
    action: Any  # [step, action]
    reward: Any  # [step]
    best_action: Any
    best_value: Any
    success: Any  # []


def _damaged(folder: Path, shard: Shard, cause: str) -> UsageError:
    return UsageError(
        f"The shard {folder / shard.file} is damaged: {cause}. Copy it again, or run the dataset's "
        "`record` command again, which replaces it."
    )


def _mapped(folder: Path, manifest: DatasetManifest, shard: Shard) -> Array:
    """Map a shard. Its pages count as this process's memory only until the result is dropped."""
    try:
        rows: Array = np.lib.format.open_memmap(folder / shard.file, "r")
    except OSError as error:
        raise _damaged(folder, shard, str(error.strerror).lower()) from None
    except Exception:  # arbitrary bytes fail in arbitrary ways
        raise _damaged(folder, shard, "it is cut short, or is not an .npy file") from None
    if rows.dtype != manifest.row_type or rows.shape != (shard.steps,):
        raise _damaged(folder, shard, "its shape or fields are not those of the manifest")
    return rows


def count_windows(folder: Path, manifest: DatasetManifest, shard: Shard, horizon: int) -> Array:
    """Count the windows that start in each block of a shard, and verify all of its bytes."""
    checksum, counts = 0, []
    for start in range(0, max(shard.steps, 1), _SCAN_ROWS):
        rows = _mapped(folder, manifest, shard)[start : start + _SCAN_ROWS]
        checksum = zlib.crc32(rows.view(np.uint8).data, checksum)
        fits = rows["steps_left"] >= horizon
        counts += np.add.reduceat(fits, range(0, len(rows), BLOCK_ROWS), dtype=int).tolist()
    if checksum != shard.crc32:
        raise _damaged(folder, shard, "its checksum does not match")
    return np.array(counts, int)


@dataclass(frozen=True)
class LoadedBlocks:
    """Some blocks, in memory."""

    rows: Array
    starts: Array  # the rows at which a window starts
    history: int
    horizon: int

    def windows(self, starts: Array) -> Windows:
        rows, steps = self.rows, starts[:, None] + np.arange(self.horizon + 1)
        offsets = np.arange(1 - self.history, self.horizon + 1)
        seen = starts[:, None] + np.maximum(offsets, -rows["step"][starts, None])
        columns = (rows[name][steps] for name in Windows._fields[1:-1])
        action, reward, best_action, best_value = columns
        return Windows(
            rows["obs"][seen], action, reward, best_action, best_value, rows["success"][starts]
        )


class Split:
    """The training or the test episodes, as blocks of rows."""

    def __init__(self, dataset: "Dataset", name: str, history: int, horizon: int) -> None:
        self._folder, self._manifest = dataset.folder, dataset.manifest
        self._history, self._horizon = history, horizon
        self._shards = [shard for shard in dataset.manifest.shards if shard.split == name]
        blocks = [np.zeros((0, 3), int)]
        for number, shard in enumerate(self._shards):
            counts = count_windows(dataset.folder, dataset.manifest, shard, horizon)
            (used,) = counts.nonzero()
            blocks.append(
                np.stack([np.full(len(used), number), used * BLOCK_ROWS, counts[used]], 1)
            )
        self._blocks = np.concatenate(blocks)  # shard, first row, windows
        self.counts = self._blocks[:, 2]
        if not len(self.counts):
            episodes = sum(shard.episodes for shard in self._shards)
            raise UsageError(
                f"{dataset.folder} has too little data for one window: none of its {episodes} "
                f"{name} episodes has the {horizon + 1} steps that --horizon={horizon} needs. "
                "Record more --steps, or lower --horizon."
            )

    def load(self, blocks: Sequence[int] | Array) -> LoadedBlocks:
        """Each block comes with the rows that its windows reach beyond it."""
        before, size = self._history - 1, self._history - 1 + BLOCK_ROWS + self._horizon
        rows, starts = np.zeros(len(blocks) * size, self._manifest.row_type), []
        for place, (number, first, _) in enumerate(self._blocks[np.sort(blocks)]):
            source = _mapped(self._folder, self._manifest, self._shards[number])
            low, origin = max(first - before, 0), place * size + before
            piece = source[low : first + BLOCK_ROWS + self._horizon].view(np.uint8)
            rows[origin - (first - low) :].view(np.uint8)[: len(piece)] = piece
            left = source["steps_left"][first : first + BLOCK_ROWS]
            starts.append(origin + np.flatnonzero(left >= self._horizon))
        return LoadedBlocks(rows, np.concatenate(starts), self._history, self._horizon)


@dataclass(frozen=True)
class Dataset:
    folder: Path
    manifest: DatasetManifest

    @classmethod
    def open(cls, name: str) -> "Dataset":
        folder = Path(name).expanduser().absolute()
        if not (manifest := manifests.read(folder)):
            raise UsageError(
                f"{folder} is not a dataset: it has no {manifests.NAME}. Pass the --output of "
                "`python -m sf_brax.world_model record` as --dataset."
            )
        return cls(folder, manifest)

    def splits(self, history: int, horizon: int) -> tuple[Split, Split]:
        train, test = (Split(self, name, history, horizon) for name in SPLITS)
        return train, test
