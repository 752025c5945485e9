"""The plots of one of a world model's checkpoints. Only the plotting process imports this."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sf_brax.tools.listeners.figures import BLUE, GREY, ORANGE, as_pngs, panels
from sf_brax.world_model.metrics import Array, r2


def latent_figure(sample: Mapping[str, Array], subject: str) -> Figure:
    figure, errors, variances = panels(f"Latents on test episodes: {subject}")
    steps = np.arange(sample["errors"].shape[1]) + 1
    errors.plot(steps, sample["errors"][0], "o-", color=BLUE, label="The model")
    errors.plot(steps, sample["errors"][1], "o--", color=GREY, label="A latent that does not move")
    errors.set(title="Rollout error", xlabel="Horizon", ylabel="Mean squared error", ylim=(0, None))
    errors.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    encoded, predicted = sample["variances"][:, np.argsort(-sample["variances"][0])]
    variances.plot(encoded, color=BLUE, label="Encoded")
    variances.plot(predicted, color=ORANGE, label=f"Predicted, at horizon {steps[-1]}")
    variances.set(title="Variance: near 0 is a collapse", xlabel="Dimension", ylim=(0, None))
    for axes in (errors, variances):
        axes.legend()
    return figure


def heads_figure(sample: Mapping[str, Array], subject: str) -> Figure:
    figure, *both = panels(f"Heads at horizon {sample['errors'].shape[1]}: {subject}")
    for axes, name in zip(both, ("reward", "value"), strict=True):
        truth, guess = sample[name]
        axes.plot(truth, guess, ".", color=BLUE, alpha=0.25, markersize=4, markeredgewidth=0)
        axes.plot(*[[truth.min(), truth.max()]] * 2, color=ORANGE, linewidth=1)
        title = f"{name.capitalize()}: R² {r2(truth, guess):.3f}"
        axes.set(title=title, xlabel="Recorded", ylabel="Predicted")
    return figure


class WorldModelPlotter:
    def draw(self, sample: Mapping[str, Array], subject: str) -> dict[str, bytes]:
        return as_pngs({"latents.png": latent_figure, "heads.png": heads_figure}, sample, subject)
