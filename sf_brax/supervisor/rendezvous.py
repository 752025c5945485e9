"""The ranks' supervisors meet in torch's `TCPStore`, and post their state there.

A thread does the talking, so a store that has frozen looks like silence and blocks nobody. Only
JSON and checkpoints travel, never a pickle.
"""

import contextlib
import dataclasses
import json
import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from torch.distributed import PrefixStore, Store, TCPStore

from sf_brax.config.rank import Rank
from sf_brax.errors import UsageError
from sf_brax.processes.signals import deaf_children

log = logging.getLogger(__name__)
JOIN_SECONDS = 300.0
_CALL_TIMEOUT = timedelta(seconds=30)
_PIECE_BYTES = 4 << 20  # the store refuses values above 8 MB
_LONGEST_ROUND = 1.0  # a longer one means that the whole job was suspended, and does not count


@dataclass(frozen=True)
class Status:
    place: str  # the experiment that it was asked for
    beats: int = 0
    ready: int = -1  # the newest generation that it can start
    failed: int = -1  # the newest that it gave up
    code: int | None = None  # its exit code, once it is ending
    cause: str = ""

    def encode(self) -> str:
        return json.dumps(dataclasses.asdict(self))


def _keys(rank: Rank) -> list[str]:
    return [f"status/{index}" for index in range(rank.count)]


class Rendezvous:
    def __init__(self, rank: Rank, store: Store, session: str, own: Status) -> None:
        self.session, self.own, self._rank, self._store = session, own, rank, store
        self._others = self._read()
        self._silences = dict.fromkeys(self._others, 0.0)
        self._store_silence, self._looked = 0.0, time.monotonic()
        self._broken = self._closing = False
        self._changed = threading.Event()
        self._thread = threading.Thread(target=self._exchange, daemon=True)
        with deaf_children():
            self._thread.start()

    def _read(self) -> dict[int, Status]:
        everyone = enumerate(self._store.multi_get(_keys(self._rank)))
        return {k: Status(**json.loads(data)) for k, data in everyone if k != self._rank.index}

    def _exchange(self) -> None:
        period, beats, last = 0.1 + self._rank.count / 200, 0, False
        try:
            while not last:
                last, beats, started = self._closing, beats + 1, time.monotonic()
                own = dataclasses.replace(self.own, beats=beats)
                self._store.set(_keys(self._rank)[self._rank.index], own.encode())
                before, self._others, self._store_silence = self._others, self._read(), 0.0
                if not last and self._changed.wait(period):
                    self._changed.clear()
                passed = min(time.monotonic() - started, period + _LONGEST_ROUND)
                self._silences = {
                    k: self._silences[k] + passed if other.beats == before[k].beats else 0.0
                    for k, other in self._others.items()
                }
        except RuntimeError:
            self._broken = True

    def post(self, **changes: int | str) -> None:
        self.own = dataclasses.replace(self.own, **changes)  # type: ignore[arg-type]
        self._changed.set()

    def others(self) -> dict[int, Status]:
        return self._others

    def lost(self, patience: float) -> str | None:
        """Say who has been silent for this many seconds."""
        now, rank = time.monotonic(), self._rank
        self._store_silence += min(now - self._looked, _LONGEST_ROUND)
        self._looked = now
        if self._broken or self._store_silence > patience:
            return f"rank 0, or the way to it at {rank.address}:{rank.port}"
        silent = [k for k, seconds in self._silences.items() if seconds > patience]
        silent = [k for k in silent if self._others[k].code is None]
        return f"rank {silent[0]}, silent for {patience:.0f} s" if silent else None

    def put(self, name: str, data: bytes) -> None:
        starts = range(0, len(data), _PIECE_BYTES)
        with contextlib.suppress(RuntimeError):  # `lost` will say so
            for number, start in enumerate(starts):
                self._store.set(f"{name}/{number}", data[start : start + _PIECE_BYTES])  # type: ignore[arg-type]
            self._store.set(name, str(len(starts)))

    def take(self, name: str) -> bytes | None:
        with contextlib.suppress(RuntimeError):
            if self._store.check([name]):
                pieces = range(int(self._store.get(name)))
                return b"".join(self._store.get(f"{name}/{number}") for number in pieces)
        return None

    def close(self, linger: float) -> None:
        """Post for the last time, after up to `linger` seconds for all others to be ending."""
        deadline = time.monotonic() + linger
        while time.monotonic() < deadline and not self._broken:
            silences = self._silences
            if all(o.code is not None or silences[k] > linger for k, o in self._others.items()):
                time.sleep(0.2)  # each reads once more after it has posted
                break
            time.sleep(0.02)
        self._closing = True
        self._changed.set()
        self._thread.join(1)


def _is_listening(rank: Rank) -> bool:
    try:
        socket.create_connection((rank.address, rank.port), timeout=2).close()
    except OSError:
        return False
    return True


def _greet(store: Store, rank: Rank, token: str) -> str | None:
    """Take one step towards the session's name, which is rank 0's token.

    torchrun's store outlives a restart. A rank trusts only the answer to its own fresh token.
    """
    if rank.index:
        store.set(f"hello/{rank.index}", token)
        return store.get(f"welcome/{token}").decode() if store.check([f"welcome/{token}"]) else None
    for index in range(1, rank.count):
        if store.check([f"hello/{index}"]):
            store.set(f"welcome/{store.get(f'hello/{index}').decode()}", token)
    return token


def join(rank: Rank, place: str, go_on: Callable[[], bool]) -> Rendezvous | None:
    """Wait for all ranks, or return `None` if that is called off."""
    where, deadline = f"{rank.address}:{rank.port}", time.monotonic() + JOIN_SECONDS
    log.info("Rank %d of %d is waiting for the others, at %s...", rank.index, rank.count, where)
    store: Store | None = None
    token, own = secrets.token_hex(8), Status(place)
    try:
        while go_on():
            if store is None and (rank.hosts_store or _is_listening(rank)):
                # The store's host reaches it over the loopback, whatever the others call it.
                address = "localhost" if rank.hosts_store else rank.address
                with deaf_children():
                    connection = TCPStore(
                        address, rank.port, None, rank.hosts_store, _CALL_TIMEOUT, False
                    )
                store = PrefixStore("sf_brax", connection)
            if store is not None and (session := _greet(store, rank, token)):
                shared = PrefixStore(session, store)
                shared.set(_keys(rank)[rank.index], own.encode())
                if shared.check(_keys(rank)):
                    return Rendezvous(rank, shared, f"sf_brax/{session}", own)
            if time.monotonic() > deadline:
                raise RuntimeError(f"not all {rank.count} came within {JOIN_SECONDS:.0f} s")
            time.sleep(0.05)
    except RuntimeError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise UsageError(
            f"The ranks cannot meet at {where}: {cause}. Set MASTER_ADDR and MASTER_PORT to a "
            "free port of rank 0 that all can reach, or pass --distributed=False to train alone."
        ) from None
    return None
