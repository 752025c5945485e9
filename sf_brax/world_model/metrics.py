"""Metrics of how well predictions match the truth. What is undefined, as for a constant, is NaN."""

import math
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Scores = dict[str, dict[str, float]]  # by metric, then by who earned it


def _flat(*arrays: Array) -> list[Array]:
    return [np.asarray(x, np.float64).ravel() for x in arrays]


def _share_explained(unexplained: float, truth: Array) -> float:
    return 1 - unexplained / float(truth.var()) if np.ptp(truth) else math.nan


def r2(truth: Array, guess: Array) -> float:
    truth, guess = _flat(truth, guess)
    return _share_explained(float(np.square(truth - guess).mean()), truth)


def explained_variance(truth: Array, guess: Array) -> float:
    """Return the explained variance, which unlike `r2` forgives a constant offset."""
    truth, guess = _flat(truth, guess)
    return _share_explained(float((truth - guess).var()), truth)


def pearson_r(truth: Array, guess: Array) -> float:
    truth, guess = _flat(truth, guess)
    return float(np.corrcoef(truth, guess)[0, 1]) if np.ptp(truth) and np.ptp(guess) else math.nan


def auc(is_positive: Array, score: Array) -> float:
    """Return the chance that a positive outscores a negative, with ties as halves."""
    labels, score = _flat(is_positive, score)
    positives, negatives = score[labels == 1], np.sort(score[labels == 0])
    if not (len(positives) and len(negatives)):
        return math.nan
    beaten = np.searchsorted(negatives, positives) + np.searchsorted(negatives, positives, "right")
    return float(beaten.mean() / 2 / len(negatives))


def latent_metrics(encoded: Array, predicted: Array) -> dict[str, float]:
    """Compare two `[window, horizon, latent]`. A variance is over windows, at the last step."""
    errors = np.square(predicted - encoded).mean((0, 2), np.float64)
    return {
        **{f"latent_rollout_error/h{k + 1}": float(error) for k, error in enumerate(errors)},
        "latent_variance/encoded": float(encoded[:, -1].var(0, np.float64).mean()),
        "latent_variance/predicted": float(predicted[:, -1].var(0, np.float64).mean()),
    }


def fit_metrics(name: str, truth: Array, guess: Array) -> dict[str, float]:
    return {f"{name}_{f.__name__}": f(truth, guess) for f in (r2, explained_variance, pearson_r)}
