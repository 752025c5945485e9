"""This listener warns in the log, once of each, when a policy does not do its task."""

import collections
import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from sf_brax.config.settings import Config
from sf_brax.envs.shape import Figure
from sf_brax.runs import settings_file
from sf_brax.runs.folders import RunFolder
from sf_brax.runs.listener import Listener
from sf_brax.tools.inspection.behaviour import Evidence, behaviour, is_evidence
from sf_brax.tools.inspection.events import Series

log = logging.getLogger(__name__)
_SPACING = 1.002  # a point is kept once the frames have grown by this factor, which bounds the work


class Findings(Listener):
    """It judges what this start has trained, since a resume may have changed the settings."""

    def __init__(self, config: Config, folder: RunFolder) -> None:
        self._config, self._values, self._folder = config, config.values(), folder
        self._declared: list[Figure] = []
        self._kept = collections.defaultdict[int, int](int)  # the last step of each policy
        self._points: dict[int, dict[str, list[tuple[int, float]]]] = collections.defaultdict(dict)
        self._said: set[tuple[int, str | None]] = set()

    def begin(self) -> None:
        self._declared = settings_file.read(Path(self._folder)).measures

    def scalars(self, policy: int, step: int, values: Mapping[str, float]) -> None:
        tags, points = [*filter(is_evidence, values)], self._points[policy]
        is_last = step > self._config.run.train_for_env_steps
        if not (tags and (is_last or step >= _SPACING * self._kept[policy])):
            return
        self._kept[policy] = step
        for tag in tags:
            points.setdefault(tag, []).append((step, values[tag]))
        series = {tag: Series(*map(np.array, zip(*x, strict=True))) for tag, x in points.items()}
        whose = f" of policy {policy}" if self._config.population.num_policies > 1 else ""
        for finding in behaviour(Evidence(self._values, series, self._declared, step)):
            if finding.is_problem and (policy, finding.tag) not in self._said:
                self._said.add((policy, finding.tag))
                log.warning("At frame %s%s: %s", f"{step:,}", whose, finding.text)
