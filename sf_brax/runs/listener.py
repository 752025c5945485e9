"""A listener follows a run from the side, with plots, mirrors or uploads."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from sf_brax.runs.formats import Snapshot

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SavedCheckpoint:
    policy: int
    kind: str  # latest, best or milestone
    path: Path  # a later save may delete it; `snapshot.data` is its content
    snapshot: Snapshot


class Listener:
    """A listener lives in rank 0's supervisor. Every call but `close` must return at once."""

    def begin(self) -> None:
        """Hear that the run's folder is claimed, and its `config.json` is written."""

    def scalars(self, policy: int, step: int, values: Mapping[str, float]) -> None:
        """Hear of values that went to the summaries. A policy's steps never run backwards."""

    def checkpoint_saved(self, saved: SavedCheckpoint) -> None:
        """Hear of a save, in that policy's saving thread, after outdated files were deleted."""

    def close(self, hurried: Callable[[], bool]) -> None:
        """End after the last save, if `begin` was called. Once `hurried()`, return within 2 s.

        It is true from the moment that a stop signal arrives, which may be during this call.
        """


class Listeners(Listener):
    """The group passes each call on. A listener that raises is dropped, and the run goes on."""

    def __init__(self, listeners: Iterable[Listener] = ()) -> None:
        self._listeners = list(listeners)

    def _each(self, call: Callable[[Listener], None]) -> None:
        for listener in self._listeners:
            try:
                call(listener)
            except Exception as error:
                self._listeners = [other for other in self._listeners if other is not listener]
                log.warning("%s failed, and is turned off: %r", type(listener).__name__, error)

    def begin(self) -> None:
        self._each(lambda listener: listener.begin())

    def scalars(self, policy: int, step: int, values: Mapping[str, float]) -> None:
        self._each(lambda listener: listener.scalars(policy, step, values))

    def checkpoint_saved(self, saved: SavedCheckpoint) -> None:
        self._each(lambda listener: listener.checkpoint_saved(saved))

    def close(self, hurried: Callable[[], bool]) -> None:
        self._each(lambda listener: listener.close(hurried))
