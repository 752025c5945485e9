"""Not built yet."""

from collections.abc import Mapping
from typing import Any

from sf_brax.config.settings import Config
from sf_brax.runs.listener import Listener


def uploader(config: Config) -> Listener | None:
    return None


def fetch(typed: Mapping[str, Any]) -> None:
    raise NotImplementedError
