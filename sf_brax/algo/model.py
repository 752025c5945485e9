"""The actor-critic's parameters and normalisers, and its plain forward pass."""

import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.nn import functional, init

from sf_brax.algo.layout import OBS_STATISTICS, RETURN_STATISTICS, Layout
from sf_brax.algo.normaliser import Normaliser
from sf_brax.algo.ranks import Ranks

NONLINEARITIES: dict[str, Callable[[Tensor], Tensor]] = {
    "elu": functional.elu,
    "relu": functional.relu,
    "tanh": torch.tanh,
}


def forward(layout: Layout, params: Tensor, x: Tensor) -> Tensor:
    """The head, `[actions + 1, samples]`, for normalised observations `[samples, obs]`."""
    for layer in layout.layers:
        matrix = layout.matrix(params, layer)
        x = torch.addmm(matrix[layer.inputs], x, matrix[: layer.inputs])
        if layer is not layout.layers[-1]:
            x = NONLINEARITIES[layout.model.nonlinearity](x)
    return x.T


def initial_params(layout: Layout, seed: int) -> Tensor:
    settings, generator = layout.model, torch.Generator().manual_seed(seed)
    params = torch.zeros(layout.size)
    layout.log_std(params).fill_(math.log(settings.initial_stddev))
    for view in layout.named(params).values():
        if view.ndim == 2:
            weight = torch.empty(view.shape)
            if settings.policy_initialization == "orthogonal":
                init.orthogonal_(weight, settings.policy_init_gain, generator)
            elif settings.policy_initialization == "xavier_uniform":
                init.xavier_uniform_(weight, settings.policy_init_gain, generator)
            else:
                bound = weight.shape[1] ** -0.5
                weight.uniform_(-bound, bound, generator=generator)
            view.copy_(weight)
    return params


class Model:
    def __init__(self, layout: Layout, device: torch.device, seed: int = 0) -> None:
        self.layout = layout
        self.params = initial_params(layout, seed).to(device)
        self.obs_statistics = Normaliser(layout.obs_size, device)
        self.return_statistics = Normaliser(1, device)

    def named(self) -> dict[str, Tensor]:
        """Live views of everything in a checkpoint's `model`."""
        settings = self.layout.model
        views = self.obs_statistics.named(OBS_STATISTICS) if settings.normalize_input else {}
        if settings.normalize_returns:
            views |= self.return_statistics.named(RETURN_STATISTICS)
        return views | self.layout.named(self.params)

    def load(self, saved: Mapping[str, Tensor]) -> None:
        for name, view in self.named().items():
            view.copy_(saved[name])

    def observe(self, obs: Tensor, ranks: Ranks) -> None:
        """Update the statistics with observations `[time, obs, agent]`."""
        settings, count = self.layout.model, obs.shape[0] * obs.shape[2]
        if settings.normalize_input:
            mean = obs.mean((0, 2))
            var = (obs - mean[:, None]).square_().sum((0, 2)) / (count - 1)
            mean = (mean - settings.obs_subtract_mean) / settings.obs_scale
            counted = torch.full((1,), count, dtype=torch.float64, device=obs.device)
            self.obs_statistics.merge(*ranks.pooled(mean, var / settings.obs_scale**2, counted))

    def input_transform(self) -> Tensor:
        """`[2, obs]`: the network sees `(obs - first row) * second row`, clipped if normalised."""
        settings, statistics = self.layout.model, self.obs_statistics
        std = statistics.std() if settings.normalize_input else torch.ones_like(statistics.std())
        shift = statistics.mean.float() * settings.obs_scale + settings.obs_subtract_mean
        return torch.stack([shift, 1 / (std * settings.obs_scale)])
