"""A model holds the actor-critic's parameters and normalisers."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import init

from sf_brax.config.learning import ModelSettings
from sf_brax.nn.layout import OBS_STATISTICS, POLICY, RETURN_STATISTICS, Layout, ParameterLayout
from sf_brax.nn.normaliser import Normaliser
from sf_brax.nn.ranks import Ranks
from sf_brax.nn.symmetry import Symmetry


def _initial_weight(shape: torch.Size, settings: ModelSettings, rng: torch.Generator) -> Tensor:
    weight = torch.empty(shape)
    if settings.policy_initialization == "orthogonal":
        return init.orthogonal_(weight, settings.policy_init_gain, rng)
    if settings.policy_initialization == "xavier_uniform":
        return init.xavier_uniform_(weight, settings.policy_init_gain, rng)
    return weight.uniform_(-(shape[1] ** -0.5), shape[1] ** -0.5, generator=rng)


def draw_weights(layout: ParameterLayout, params: Tensor, rng: torch.Generator) -> None:
    views = layout.named(params)
    for tower in layout.towers:
        for part in (*tower.front, *tower.decoder):
            if part.initialise(params, rng):
                views = {name: view for name, view in views.items() if name not in part.shapes()}
    for view in views.values():
        if view.ndim == 2:
            view.copy_(_initial_weight(view.shape, layout.towers[0].model, rng))


def initial_params(layout: Layout, seed: int) -> Tensor:
    settings, rng = layout.model, torch.Generator().manual_seed(seed)
    params = torch.zeros(layout.size)
    views = layout.named(params)
    layout.log_std(params).fill_(math.log(settings.initial_stddev))
    if settings.adaptive_stddev and not layout.choices:
        views[f"{POLICY}.bias"][layout.action_size :].fill_(math.log(settings.initial_stddev))
    draw_weights(layout, params, rng)
    return params


class Model:
    def __init__(
        self, layout: Layout, device: torch.device, seed: int = 0, symmetry: Symmetry | None = None
    ) -> None:
        self.layout, self.symmetry = layout, symmetry
        self.params = initial_params(layout, seed).to(device)
        if symmetry:
            symmetry.initialise(self.params)
        self.obs_statistics = Normaliser(layout.obs_size, device)
        self.return_statistics = Normaliser(1, device)

    def named(self) -> dict[str, Tensor]:
        """Returns live views of everything in a checkpoint's `model`."""
        settings = self.layout.model
        views = self.obs_statistics.named(OBS_STATISTICS) if settings.normalize_input else {}
        if settings.normalize_returns:
            views |= self.return_statistics.named(RETURN_STATISTICS)
        return views | self.layout.named(self.params)

    def load(self, saved: Mapping[str, Tensor]) -> None:
        for name, view in self.named().items():
            view.copy_(saved[name])

    def observe(self, mean: Tensor, var: Tensor, count: int, ranks: Ranks) -> None:
        """Update the statistics with the moments of this rank's raw observations."""
        settings = self.layout.model
        if self.symmetry:
            mean, var = self.symmetry.moments(mean, var)
        centre = (mean - settings.obs_subtract_mean) / settings.obs_scale
        counted = torch.full((1,), count, dtype=torch.float64, device=mean.device)
        self.obs_statistics.merge(*ranks.pooled(centre, var / settings.obs_scale**2, counted))

    def input_transform(self) -> Tensor:
        """`[2, obs]`: the network sees `(obs - first row) * second row`, clipped if normalised."""
        settings, statistics = self.layout.model, self.obs_statistics
        std = statistics.std() if settings.normalize_input else torch.ones_like(statistics.std())
        shift = statistics.mean.float() * settings.obs_scale + settings.obs_subtract_mean
        return torch.stack([shift, 1 / (std * settings.obs_scale)])
