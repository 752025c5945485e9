"""A layout says where each parameter lives in one flat vector, and its name in Sample Factory.

This module does not import torch, unless the encoder is the user's: the supervisor checks
checkpoints' shapes with it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from sf_brax.config.learning import ModelSettings
from sf_brax.envs.shape import EnvShape
from sf_brax.nn.layers.layer import Part, Shapes, padded
from sf_brax.nn.layers.linear import Linear
from sf_brax.nn.tower import Tower

if TYPE_CHECKING:
    from torch import Tensor

OBS_STATISTICS = "obs_normalizer.running_mean_std.running_mean_std.obs."
RETURN_STATISTICS = "returns_normalizer."
LOG_STD = "action_parameterization.learned_stddev"
POLICY = "action_parameterization.distribution_linear"
_VALUE = "critic_linear"


def policy_size(model: ModelSettings, action_size: int, choices: tuple[int, ...]) -> int:
    """Counts the logits of all choices, or the means and, if they adapt, the log deviations."""
    return sum(choices) or action_size * (2 if model.adaptive_stddev else 1)


class ParameterLayout:
    """The towers' parameters lie in one flat vector, where an optimiser and autograd find them."""

    towers: list[Tower]

    def pieces(self, flat: Tensor) -> dict[str, Tensor]:
        layers = (layer for tower in self.towers for layer in tower.layers)
        return {name: view for layer in layers for name, view in layer.named(flat).items()}

    def named(self, flat: Tensor) -> dict[str, Tensor]:
        return self.pieces(flat)

    def log_std(self, flat: Tensor) -> Tensor:
        return flat[:0]


class Layout(ParameterLayout):
    """The head's rows are the policy's, then the value. One tower fills them, or one each."""

    def __init__(
        self,
        model: ModelSettings,
        obs_size: int,
        action_size: int,
        privileged_size: int = 0,
        choices: tuple[int, ...] = (),
    ) -> None:
        self.model, self.obs_size, self.action_size = model, obs_size, action_size
        self.privileged_size, self.choices = privileged_size, choices
        self.actor_obs_size = obs_size - privileged_size
        self.policy_size = n = policy_size(model, action_size, choices)
        self.log_std_size = 0 if choices or model.adaptive_stddev else action_size
        widths = None if model.custom_encoder else model.encoder_mlp_layers
        seen, start = slice(0, self.actor_obs_size), padded(self.log_std_size)
        if model.towers(privileged_size) == 1:
            self.towers = [Tower(model, "", widths, seen, 0, slice(0, n + 1), start)]
        else:
            actor = Tower(model, "actor_", widths, seen, 0, slice(0, n), start)
            rows = slice(seen.stop, obs_size) if privileged_size else seen
            column = padded(seen.stop + 1) if privileged_size else 0
            # Squashed actions go with Q networks, and then the value is a bare, untrained layer.
            widths = () if model.tanh_actions else model.critic_mlp_layers or widths
            critic = Tower(model, "critic_", widths, rows, column, slice(n, n + 1), actor)
            self.towers = [actor, critic]
        last = self.towers[-1]
        self.size, self.state_size = last.end, int(last.state.stop)
        self.input_size = padded(last.columns.stop + 1)
        # Which rows of an observation go to which columns of the input. A 1 follows each run.
        self.feeds = [(x.rows, x.columns) for x in self.towers[: 2 if privileged_size else 1]]

    @classmethod
    def of(cls, model: ModelSettings, shape: EnvShape) -> Layout:
        return cls(model, shape.obs_size, shape.action_size, shape.privileged_size, shape.choices)

    def log_std(self, flat: Tensor) -> Tensor:
        """The view is empty, unless the policy is a Gaussian whose deviations ignore its input."""
        return flat[: self.log_std_size]

    def _body(self) -> list[Part]:
        fronts = [part for tower in self.towers for part in tower.front]
        return [*fronts, *(layer for tower in self.towers for layer in tower.decoder)]

    def pieces(self, flat: Tensor) -> dict[str, Tensor]:
        """Returns views of the parameters as the towers use them: each head is whole."""
        parts = [*self._body(), *(tower.head for tower in self.towers)]
        views = {name: view for part in parts for name, view in part.named(flat).items()}
        return views | ({LOG_STD: self.log_std(flat)} if self.log_std_size else {})

    def named(self, flat: Tensor) -> dict[str, Tensor]:
        """Returns views of the parameters, named and ordered as in Sample Factory."""

        def linear(name: str, tower: Tower, outputs: slice) -> dict[str, Tensor]:
            weight, bias = tower.head.named(flat).values()
            return {f"{name}.weight": weight[outputs], f"{name}.bias": bias[outputs]}

        views = {name: view for part in self._body() for name, view in part.named(flat).items()}
        views |= linear(_VALUE, self.towers[-1], slice(-1, None))
        if self.log_std_size:
            views[LOG_STD] = self.log_std(flat)
        return views | linear(POLICY, self.towers[0], slice(self.policy_size))

    def shapes(self) -> Shapes:
        """Returns the shape of every entry of a checkpoint's `model`."""
        value = Linear(_VALUE, self.towers[-1].head.inputs, 1, 0)
        policy = Linear(POLICY, self.towers[0].head.inputs, self.policy_size, 0)
        shapes: Shapes = {LOG_STD: (self.log_std_size,)} if self.log_std_size else {}
        for part in (*self._body(), value, policy):
            shapes |= part.shapes()
        for prefix, used, size in [
            (OBS_STATISTICS, self.model.normalize_input, self.obs_size),
            (RETURN_STATISTICS, self.model.normalize_returns, 1),
        ]:
            if used:
                shapes |= {f"{prefix}running_mean": (size,), f"{prefix}running_var": (size,)}
                shapes[f"{prefix}count"] = (1,)
        return shapes
