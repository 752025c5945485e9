"""The world model's losses, and the schedule of its learning rate."""

import math
from collections.abc import Mapping

from torch import Tensor

from sf_brax.world_model.dataset import Windows
from sf_brax.world_model.network import Predictions, WorldModel
from sf_brax.world_model.settings import LearningSettings


def loss_terms(
    model: WorldModel, windows: Windows, predicted: Predictions, latents: Tensor
) -> dict[str, Tensor]:
    """Return mean squared errors in standard deviations. `latents` are the later steps' targets.

    No gradient reaches those targets (as in TD-MPC2: Hansen, Su and Wang, arXiv 2310.16828), and
    the heads need the latent to carry the state, which together keep it from collapsing.
    """
    errors = {
        "latent_dynamics": predicted.latent[:, 1:] - latents,
        "reward": (predicted.reward - windows.reward) / model.reward_scale.std,
        "value": (predicted.value - windows.best_value) / model.value_scale.std,
        "action": (predicted.action - windows.best_action) / model.action_scale.std,
    }
    return {name: error.square().mean() for name, error in errors.items()}


def weights(settings: LearningSettings) -> dict[str, float]:
    return {
        "latent_dynamics": settings.latent_dynamics_weight,
        "reward": settings.reward_weight,
        "value": settings.value_weight,
        "action": settings.action_weight,
    }


def loss_scalars(
    split: str, terms: Mapping[str, float], settings: LearningSettings
) -> dict[str, float]:
    weighted = {name: weight * terms[name] for name, weight in weights(settings).items()}
    return {
        f"{split}/loss": sum(weighted.values()),
        f"{split}/loss_unweighted": sum(terms.values()),
        **{f"{split}/{name}": value for name, value in weighted.items()},
        **{f"{split}/{name}_unweighted": value for name, value in terms.items()},
    }


def learning_rate(step: int, total: int, settings: LearningSettings) -> float:
    """Return the rate after `step` steps: a straight rise, then half a cosine down to 0."""
    warmup = math.ceil(settings.warmup_share * total)
    if step < warmup:
        return settings.learning_rate * (step + 1) / warmup
    return settings.learning_rate * (1 + math.cos(math.pi * (step - warmup) / (total - warmup))) / 2
