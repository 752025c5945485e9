"""Not built yet."""

from sf_brax.config.settings import Config
from sf_brax.runs.listener import Listener


class Diagnostics(Listener):
    def __init__(self, config: Config) -> None:
        self._config = config
