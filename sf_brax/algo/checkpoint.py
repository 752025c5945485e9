"""The learner's state as a checkpoint: Sample Factory's keys, and ours under `sf_brax`."""

import io
import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sf_brax.algo.learner import Counter, Learner
from sf_brax.runs.formats import CHECKPOINT_VERSION, ENV_SIZES, OWN_KEY

Checkpoint = dict[str, Any]
_LONGEST_JUMP = 10**6  # of the SGD steps; a higher `--max_policy_lag` means that any sample will do


def on_host(value: Any) -> Any:
    """A copy of nested containers whose tensors are compact, on the CPU, and no longer live."""
    if isinstance(value, Tensor):
        return value.to("cpu", copy=True, memory_format=torch.contiguous_format)
    if isinstance(value, dict):
        return {key: on_host(item) for key, item in value.items()}
    return [on_host(item) for item in value] if isinstance(value, list) else value


def capture(learner: Learner, env_steps: int, best: float, samplers: list[Any]) -> Checkpoint:
    config, layout = learner.config, learner.model.layout
    counters = dict(zip(Counter, learner.counters.tolist(), strict=True))
    own = {
        "version": CHECKPOINT_VERSION,
        "env": config.env.env,
        "pipeline": config.env.pipeline,
        "sizes": {name: getattr(layout, name) for name in ENV_SIZES},
        "custom_encoder": config.model.custom_encoder,
        "extra_loss": config.loss.extra_loss,
        "learning_rate": config.optimiser.learning_rate,
        "counters": {counter.name.lower(): count for counter, count in counters.items()},
        "episodes": {"ring": learner.episodes.ring, "count": learner.episodes.count},
        "samplers": samplers,
    }
    checkpoint = {
        "train_step": counters[Counter.SGD_STEPS],
        "env_steps": env_steps,
        "best_performance": best,
        "model": learner.model.named(),
        "optimizer": learner.optimiser.state_dict(),
        "curr_lr": learner.optimiser.rate.item(),
        OWN_KEY: own,
    }
    return dict(on_host(checkpoint))


def restore(learner: Learner, checkpoint: Mapping[str, Any], rate_was_typed: bool) -> None:
    """The saved rate goes on, unless the schedule is constant or the setting has changed."""
    settings, own = learner.config.optimiser, checkpoint.get(OWN_KEY, {})
    learner.model.load(checkpoint["model"])
    learner.optimiser.load_state_dict(checkpoint["optimizer"])
    changed = own["learning_rate"] != settings.learning_rate if own else rate_was_typed
    if settings.lr_schedule != "constant" and not changed:
        learner.optimiser.rate.fill_(checkpoint.get("curr_lr", settings.learning_rate))
    learner.counters[Counter.SGD_STEPS] = checkpoint["train_step"]
    if own:
        for counter in (Counter.SKIPPED_STEPS, Counter.NON_FINITE_STEPS, Counter.DIVERGED_AGENTS):
            learner.counters[counter] = own["counters"][counter.name.lower()]
        if own["episodes"]["ring"].shape == learner.episodes.ring.shape:
            learner.episodes.ring.copy_(own["episodes"]["ring"])
            learner.episodes.count.copy_(own["episodes"]["count"])


def adopt(learner: Learner, donor: Mapping[str, Any]) -> None:
    """Go on from another policy's state. The samples that the old weights drew become too old."""
    counters = learner.counters.clone()
    restore(learner, donor, rate_was_typed=False)
    if learner.config.optimiser.lr_schedule != "constant":
        learner.optimiser.rate.fill_(donor["curr_lr"])
    counters[Counter.SGD_STEPS] += min(learner.config.placement.max_policy_lag, _LONGEST_JUMP)
    learner.counters.copy_(counters)


def is_finite(value: Any) -> bool:
    if isinstance(value, Tensor):
        return not value.is_floating_point() or bool(value.isfinite().all())
    if isinstance(value, dict | list):
        return all(map(is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or bool(np.isfinite(value))


def to_bytes(checkpoint: Checkpoint) -> bytes:
    torch.save(checkpoint, file := io.BytesIO())
    return file.getvalue()


def numpy_scalars() -> list[Any]:
    """What it takes to load the NumPy scalar that Sample Factory stores as its best reward."""
    scalar = np.float32(0).__reduce__()[0]  # its maker has had two names
    makers = [(scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    return [*makers, np.dtype, type(np.dtype(np.float32)), type(np.dtype(np.float64))]


def from_bytes(data: bytes) -> Checkpoint:
    """Never runs code from the file."""
    try:
        return dict(torch.load(io.BytesIO(data), map_location="cpu", weights_only=True))
    except pickle.UnpicklingError:
        pass
    with torch.serialization.safe_globals(numpy_scalars()):
        return dict(torch.load(io.BytesIO(data), map_location="cpu", weights_only=True))
