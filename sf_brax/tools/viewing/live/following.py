"""A follower keeps a model at a run's newest checkpoint."""

import dataclasses
import logging
import math
import time

from sf_brax.envs.shape import EnvShape
from sf_brax.errors import UsageError
from sf_brax.nn.model import Model
from sf_brax.policy.trained import Trained
from sf_brax.runs import checkpoint_files

log = logging.getLogger(__name__)
_POLL_SECONDS = 1.0


class Follower:
    def __init__(self, trained: Trained, model: Model, shape: EnvShape, kind: str) -> None:
        self.trained, self._model, self._shape, self._kind = trained, model, shape, kind
        self._looked, self._seen = -math.inf, self._names()

    def _names(self) -> list[str]:
        paths = checkpoint_files.every(self.trained.config.folder, self.trained.policy)
        return [path.name for path in paths]

    def described(self) -> str:
        return (
            f"Playing {self.trained.found.path.name}. While the run trains, this page follows its "
            f"{self._kind} checkpoint."
        )

    def has_moved_on(self) -> bool:
        """Tell whether there is a newer checkpoint. If so, the model has its weights."""
        if time.monotonic() - self._looked < _POLL_SECONDS:
            return False
        self._looked, old = time.monotonic(), self.trained
        if (names := self._names()) == self._seen:
            return False
        self._seen = names
        try:
            found = checkpoint_files.newest(old.config.folder, self._kind, old.policy)
            if not found or found.path == old.found.path:
                return False
            new = dataclasses.replace(old, found=found)
            self._model.load(new.model(self._model.params.device, self._shape).named())
        except UsageError as cause:  # training has replaced it meanwhile, or is another run's
            log.warning("Staying with %s. %s", old.found.path.name, cause)
            return False
        self.trained = new
        log.info("Now playing %s", found.path)
        return True
