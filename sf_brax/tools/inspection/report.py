"""The parts that every report consists of, and its JSON."""

import dataclasses
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sf_brax.tools.inspection.charts import Chart
from sf_brax.tools.inspection.document import Block

JSON_VERSION = 1


@dataclass(frozen=True)
class Report:
    title: str
    overview: list[Block]  # on a page, the curves come between these two
    details: list[Block]
    data: dict[str, Any]
    charts: list[Chart]
    bands: str  # what the charts' shading means

    def as_json(self) -> str:
        return json.dumps(plain({"version": JSON_VERSION, **self.data}), indent=2)


def plain(value: Any) -> Any:
    """Keep only what strict JSON has. NaNs and infinities become `None`."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value
