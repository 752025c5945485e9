"""A recording's parts. Each follows from the manifest and its own number alone."""

import io
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from sf_brax.errors import NumbersError, UsageError
from sf_brax.files import write_atomically
from sf_brax.world_model.dataset import Array
from sf_brax.world_model.episodes import EpisodeBatch, SourcePolicy, label, play
from sf_brax.world_model.manifest import SPLITS, DatasetManifest, Shard

_PART_BYTES = 64 << 20
_MIN_AGENTS, _MAX_AGENTS = 16, 512
_MAX_EMPTY_ROUNDS = 3


class Parts:
    def __init__(self, folder: Path, manifest: DatasetManifest, on_gpu: bool) -> None:
        self._folder, self._manifest, self.steps = folder, manifest, manifest.recording["steps"]
        self._device = torch.device("cuda:0" if on_gpu else "cpu")
        env, players = manifest.config.env, len(manifest.checkpoints)
        longest = -(-env.episode_length // env.action_repeat)
        fewest = -(-self.steps * manifest.row_type.itemsize // _PART_BYTES)
        self._count = min(-(-fewest // players) * players, -(-self.steps // longest))
        self._size = -(-self.steps // self._count)
        room = max(4 * _PART_BYTES // (longest * manifest.row_type.itemsize), 1)
        agents = min(max(2 * self._size // longest, _MIN_AGENTS), _MAX_AGENTS, room)
        torch.set_num_threads(1)
        self._batch = EpisodeBatch(manifest, agents, self._device)
        if (size := len(self._batch.obs)) != manifest.obs_size:
            raise UsageError(
                f"With these --env_kwargs an observation has {size} numbers, and the run's policy "
                f"takes {manifest.obs_size}."
            )

    def missing(self) -> list[int]:
        return sorted(set(range(self._count)) - {shard.part for shard in self._manifest.shards})

    def _policy(self, name: str) -> SourcePolicy:
        return SourcePolicy(self._folder, self._manifest, name, self._device)

    def _episodes(self, part: int, name: str, stopping: Callable[[], bool]) -> Array | None:
        policy, seed = self._policy(name), self._manifest.recording["seed"]
        rounds: list[Array] = []
        while (steps := sum(map(len, rounds))) < self._size:
            if stopping():
                return None
            if len(rounds) >= _MAX_EMPTY_ROUNDS and not steps:
                raise NumbersError(f"The physics blows up in every episode of {name}.")
            rounds.append(play(self._batch, policy, self._manifest, seed, part, len(rounds)))
        rows = np.concatenate(rounds, dtype=self._manifest.row_type)
        return rows[: self._size + rows["steps_left"][self._size - 1]]

    def record(self, part: int, stopping: Callable[[], bool]) -> list[Shard] | None:
        """Write a part's shards, or return `None` if it was called off."""
        manifest, names = self._manifest, self._manifest.checkpoints
        name = names[((part + 1) * len(names) - 1) // self._count]
        if (rows := self._episodes(part, name, stopping)) is None:
            return None
        label(rows, self._policy(manifest.best))
        episode = np.cumsum(rows["step"] == 0) - 1
        is_test = (episode + part) % manifest.recording["test_every"] == 1
        shards = []
        for split, chosen in zip(SPLITS, (~is_test, is_test), strict=True):
            if chosen.any():
                shards.append(self._write(rows[chosen], split, part, name))
        return shards

    def _write(self, rows: Array, split: str, part: int, checkpoint: str) -> Shard:
        tidy = np.zeros(len(rows), self._manifest.row_type)  # with no stray bytes in the padding
        for field in tidy.dtype.names or ():
            tidy[field] = rows[field]
        np.save(file := io.BytesIO(), tidy)
        name = f"{part:06d}_{split}.npy"
        write_atomically(self._folder / name, file.getvalue())
        successes = tidy["success"][tidy["step"] == 0]
        checksum = zlib.crc32(tidy.view(np.uint8).data)
        counts = len(tidy), len(successes), int(successes.sum())
        return Shard(name, split, *counts, checksum, part, checkpoint)
