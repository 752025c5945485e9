"""These summaries say how well a robot follows its velocity command."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from sf_brax.algorithms.summaries import as_floats
from sf_brax.envs.shape import EnvShape
from sf_brax.envs.velocity import rows_of
from sf_brax.policy.commands import base_velocity, velocity_rows
from sf_brax.tasks import gauges

_AIR_TIME = "env.info['feet_air_time']"  # Playground's, which is 0 for a foot that is down


def _from_state(shape: EnvShape, states: Sequence[Tensor]) -> dict[str, Tensor]:
    """An env that has no gauges is read where its agents' last rollout left them."""
    if not (states and (rows := velocity_rows(shape))):
        return {}
    state = torch.cat([x.cpu() for x in states], 1).view(torch.float32)
    feet = rows_of(shape.state_fields, _AIR_TIME)
    feet_up = (state[feet] > 0).float().mean(0) if feet else None
    readings = gauges.readings(state[rows.command], base_velocity(state, rows), feet_up)
    return {name: values.mean() for name, values in readings.items()}


def following(
    shape: EnvShape, metrics: Mapping[str, Tensor], samplers: Sequence[Mapping[str, Any] | None]
) -> dict[str, float]:
    """`metrics` has the batch's means. An env without a velocity command gives nothing."""
    states = [x["state"] for x in samplers if x and tuple(x["fields"]) == shape.state_fields]
    means = {name: x for name, x in metrics.items() if name.startswith(gauges.PREFIX)}
    means = means or _from_state(shape, states)
    return gauges.summaries(as_floats(means)) if means else {}
