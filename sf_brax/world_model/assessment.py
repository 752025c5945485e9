"""An assessment scores a world model, and simple baselines, on the same windows."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sf_brax.hardware.threads import spans
from sf_brax.world_model import metrics
from sf_brax.world_model.dataset import Array, Windows
from sf_brax.world_model.network import Predictions, WorldModel, on_device
from sf_brax.world_model.objective import loss_terms

_CHUNK, _PLOTTED_STEPS = 512, 3000
_RIDGE = 1e-6  # per window


@dataclass(frozen=True)
class Assessment:
    """A model's predictions on some windows. Everything is on the CPU."""

    windows: Windows
    predicted: Predictions
    latents: Tensor  # [window, horizon, latent], from the encoder
    losses: dict[str, float]

    @property
    def unmoving(self) -> Tensor:
        return self.predicted.latent[:, :1].expand_as(self.latents)

    def scores(self, predicted: Predictions | None = None) -> dict[str, float]:
        """Score the model's predictions, or others. Heads count at every step of a window."""
        latent, reward, value, action = (x.numpy() for x in predicted or self.predicted)
        truth = Windows(*(x.numpy() for x in self.windows))
        success = np.broadcast_to(truth.success[:, None], value.shape)
        return {
            **metrics.latent_metrics(self.latents.numpy(), latent[:, 1:]),
            **metrics.fit_metrics("reward", truth.reward, reward),
            **metrics.fit_metrics("value", truth.best_value, value),
            "bc_action_mse": float(np.square(action - truth.best_action).mean(dtype=np.float64)),
            "value_auc_success": metrics.auc(success, value),
        }

    def for_plots(self) -> dict[str, Array]:
        errors = [
            (x - self.latents).square().mean((0, 2))
            for x in (self.predicted.latent[:, 1:], self.unmoving)
        ]
        last = slice(_PLOTTED_STEPS), -1
        tensors = {
            "errors": torch.stack(errors),
            "variances": torch.stack(
                [x[:, -1].var(0, correction=0) for x in (self.latents, self.predicted.latent)]
            ),
            "reward": torch.stack([self.windows.reward[last], self.predicted.reward[last]]),
            "value": torch.stack([self.windows.best_value[last], self.predicted.value[last]]),
        }
        return {name: x.numpy() for name, x in tensors.items()}


@torch.no_grad()
def assess(model: WorldModel, windows: Windows) -> Assessment:
    device, parts, losses = model.obs_scale.mean.device, [], dict[str, float]()
    windows, count = on_device(windows, torch.device("cpu")), len(windows.obs)
    for span in spans(count, _CHUNK):
        chunk = on_device(Windows(*(x[span] for x in windows)), device)
        predicted, latents = model.predict(chunk), model.later_latents(chunk)
        for name, term in loss_terms(model, chunk, predicted, latents).items():
            losses[name] = losses.get(name, 0) + float(term) * len(latents) / count
        parts.append([x.cpu() for x in (*predicted, latents)])
    *columns, latents = (torch.cat(column) for column in zip(*parts, strict=True))
    return Assessment(windows, Predictions(*columns), latents, losses)


def _targets(seen: Assessment) -> Tensor:
    """Return `[window, step, ...]`: the latent, the reward, the value, then the action."""
    latents, windows = torch.cat([seen.predicted.latent[:, :1], seen.latents], 1), seen.windows
    heads = [windows.reward[..., None], windows.best_value[..., None], windows.best_action]
    return torch.cat([latents, *heads], -1).double()


def _as_predictions(targets: Tensor, like: Assessment) -> Predictions:
    size, values = like.latents.shape[-1], targets.float()
    return Predictions(
        values[..., :size], values[..., size], values[..., size + 1], values[..., size + 2 :]
    )


def mean_baseline(train: Assessment, test: Assessment) -> Predictions:
    mean = _targets(train).mean((0, 1))
    return _as_predictions(mean.expand(*test.windows.reward.shape, -1), test)


def linear_baseline(train: Assessment, test: Assessment, history: int) -> Predictions:
    """Fit a ridge regression per step, on the first history and the actions up to that step."""

    def inputs(windows: Windows, step: int) -> Tensor:
        actions = windows.action[:, : step + 1].flatten(1)
        return torch.cat(
            [windows.obs[:, :history].flatten(1), actions, actions.clamp(-1, 1)], 1
        ).double()

    steps = []
    for step, y in enumerate(_targets(train).unbind(1)):
        x = inputs(train.windows, step)
        centre, spread = x.mean(0), x.std(0, correction=0).clamp(min=1e-6)
        x = (x - centre) / spread
        gram = x.T @ x + _RIDGE * len(x) * torch.eye(x.shape[1], dtype=x.dtype)
        slopes = torch.linalg.solve(gram, x.T @ (y - y.mean(0)))
        steps.append((inputs(test.windows, step) - centre) / spread @ slopes + y.mean(0))
    return _as_predictions(torch.stack(steps, 1), test)
