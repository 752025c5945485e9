"""`evaluate` checks the request, and prints the comparison as Markdown or JSON."""

import json
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

from sf_brax.config.option import settings_of
from sf_brax.hardware.devices import use_gpu
from sf_brax.runs.log import RunLog
from sf_brax.tools.inspection.collapse import collapse
from sf_brax.tools.inspection.report import plain
from sf_brax.world_model import metrics, stored
from sf_brax.world_model.dataset import Dataset
from sf_brax.world_model.settings import EvaluateSettings, PlannerSettings, TrainConfig

log = logging.getLogger(__name__)


def _table(scores: metrics.Scores, columns: Sequence[str]) -> str:
    def cell(value: float | None) -> str:
        return "" if value is None else "undefined" if math.isnan(value) else f"{value:.4g}"

    rows = [["metric", *columns], ["---"] * (1 + len(columns))]
    rows += [[name, *(cell(row.get(column)) for column in columns)] for name, row in scores.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def run(typed: Mapping[str, Any], run_log: RunLog) -> int:
    run_log.append_to(None)
    settings, planner = settings_of(EvaluateSettings, typed), settings_of(PlannerSettings, typed)
    saved = stored.trained(stored.folder_of(typed))
    config, on_gpu = TrainConfig.from_values(saved.values), use_gpu(settings.device)
    dataset = Dataset.open(settings.dataset or config.run.dataset)
    saved.check_env(dataset)
    splits = dataset.splits(config.shape.history, config.learning.horizon)
    assert saved.found is not None
    log.info("Loading state from checkpoint %s...", saved.found.path)
    from sf_brax.world_model.comparison import Comparison  # imports torch

    comparison = Comparison(config, saved.found, dataset, on_gpu)
    parts = [comparison.of_predictions(*splits, settings.seed)]
    variances = (parts[0][f"latent_variance/{kind}"]["model"] for kind in ("encoded", "predicted"))
    if warning := collapse(*variances):
        log.warning("%s", warning)
    if settings.episodes:
        parts.append(comparison.of_control(settings.episodes, planner, settings.seed))
    if settings.json:
        rows = {name: row for part in parts for name, row in part.items()}
        print(json.dumps(plain(rows), indent=2))
    else:
        print("\n\n".join(_table(part, [*next(iter(part.values()))]) for part in parts))
    return 0
