"""The mirror sends summaries to Weights & Biases, through a process that may fail or hang."""

import collections
import logging
import os
import threading
from collections.abc import Callable, Mapping
from typing import Any

from sf_brax.config.settings import Config
from sf_brax.errors import Failed, UsageError
from sf_brax.extras import require
from sf_brax.processes.service import Service, ends_within
from sf_brax.runs.listener import Listener

log = logging.getLogger(__name__)
_CLIENT = "sf_brax.tools.listeners.wandb_client:WandbClient"
_MAX_WAITING_ROWS = 20_000  # hours of them; beyond that the oldest are dropped
_FINISH_SECONDS = 30.0
_MAX_LENGTHS = {"project": 128, "unique_id": 128, "job_type": 64, "group": 128, "tags": 64}
_FORBIDDEN = {"project": "/\\#?%:", "unique_id": "/#?:;,'"}


def _check(config: Config) -> None:
    """Refuse now the settings that wandb would refuse only once training has begun."""
    for name, longest in _MAX_LENGTHS.items():
        value, forbidden = getattr(config.wandb, f"wandb_{name}"), _FORBIDDEN.get(name, "")
        for text in [value] if isinstance(value, str) else value or ():
            if len(text) > longest or {*text} & {*forbidden}:
                without = f", none of them {' '.join(forbidden)}" if forbidden else ""
                raise UsageError(
                    f"--wandb_{name} must have at most {longest} characters{without}, not {text!r}."
                )
    if os.path.isfile(config.wandb.wandb_dir or ""):
        raise UsageError(f"--wandb_dir must be a folder, and {config.wandb.wandb_dir} is a file.")


def _arguments(config: Config) -> dict[str, Any]:
    settings = config.wandb
    return {
        "id": settings.wandb_unique_id,
        "name": settings.wandb_unique_id,
        "entity": settings.wandb_user,
        "project": settings.wandb_project,
        "group": settings.wandb_group or config.env.env,
        "job_type": settings.wandb_job_type,
        "tags": settings.wandb_tags,
        "dir": os.path.abspath(os.path.expanduser(settings.wandb_dir or config.folder)),
        "config": config.to_json_values(),
    }


class WandbMirror(Listener):
    def __init__(self, config: Config) -> None:
        require("wandb", "--with_wandb")
        _check(config)
        self._arguments, self._client = _arguments(config), Service(_CLIENT)
        self._rows: collections.deque[tuple[int, dict[str, float]]] = collections.deque(
            maxlen=_MAX_WAITING_ROWS
        )
        self._changed, self._closing = threading.Condition(), False
        self._thread = threading.Thread(target=self._work, daemon=True)

    def begin(self) -> None:
        self._thread.start()

    def scalars(self, policy: int, step: int, values: Mapping[str, float]) -> None:
        prefix = f"p{policy}/" if policy else ""
        with self._changed:
            if self._thread.is_alive():
                self._rows.append((step, {prefix + tag: value for tag, value in values.items()}))
                self._changed.notify()

    def close(self, hurried: Callable[[], bool]) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify()
        if not ends_within(self._thread, _FINISH_SECONDS, hurried):
            log.warning(
                "Not waiting for wandb to finish. `wandb sync` uploads what it has in %s.",
                os.path.join(self._arguments["dir"], "wandb"),
            )
        self._client.kill()

    def _open(self) -> None:
        try:
            place = self._client.call("open", self._arguments, False)
        except Failed as failure:
            place = self._client.call("open", self._arguments, True)
            log.warning(
                "wandb cannot go online: %s. Check `wandb login` and the network.", failure.clause
            )
        log.info("Mirroring the summaries to wandb, %s", place)

    def _work(self) -> None:
        try:
            self._open()
            closing = False
            while not closing:
                with self._changed:
                    self._changed.wait_for(lambda: self._rows or self._closing)
                    rows, closing = list(self._rows), self._closing
                    self._rows.clear()
                self._client.call("log", rows)
            self._client.call("finish")
        except Failed as failure:
            if not self._client.killed:
                log.warning(
                    "wandb is turned off, and training goes on without it: %s.", failure.clause
                )
