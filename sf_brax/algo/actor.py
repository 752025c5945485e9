"""Turns observations into actions, with its own copy of the policy."""

from collections.abc import Callable

import torch
from torch import Tensor

from sf_brax.algo import gaussian
from sf_brax.algo.layout import Layout, padded
from sf_brax.algo.network import Network, Pass, sample_rows
from sf_brax.algo.normaliser import CLIP
from sf_brax.hardware.threads import Threads


def normalise_obs(
    layout: Layout, transform: Tensor, obs: Tensor, out: Tensor | None = None
) -> Tensor:
    """Apply `Model.input_transform` to observations `[..., obs, agent]`."""
    x = torch.sub(obs, transform[0, :, None], out=out).mul_(transform[1, :, None])
    return x.clamp_(-CLIP, CLIP) if layout.model.normalize_input else x


def draw_noise(actions: Tensor, log_probs: Tensor, generator: torch.Generator) -> None:
    """Fill `actions`, `[..., action, agent]`, with standard noise, and give its log density."""
    actions.normal_(generator=generator)
    torch.sum(actions.square(), -2, out=log_probs)
    log_probs.mul_(-0.5).sub_(actions.shape[-2] * gaussian.HALF_LOG_2PI)


class Actor:
    def __init__(self, layout: Layout, agents: int, device: torch.device, threads: Threads) -> None:
        self._layout = layout
        self._params = torch.zeros(layout.size, device=device)
        self._transform = torch.zeros(2, layout.obs_size, device=device)
        self._std = torch.ones(layout.action_size, 1, device=device)
        self._log_scale = torch.zeros((), device=device)
        self._inputs = sample_rows(padded(layout.obs_size + 1), agents, device)
        self._inputs[layout.obs_size].fill_(1)
        self._network = Network(layout, self._params, torch.float32, threads, agents)
        self._head = sample_rows(layout.action_size + 1, agents, device)
        self._passes: dict[int, Pass] = {}  # by the number of agents

    def load(self, params: Tensor, transform: Tensor) -> None:
        self._params.copy_(params)
        self._transform.copy_(transform)
        log_std = gaussian.bounded(self._layout.log_std(self._params))
        torch.exp(log_std, out=self._std)
        self._log_scale.copy_(log_std.sum())

    def act(
        self,
        obs: Tensor,
        actions: Tensor,
        log_probs: Tensor,
        head: Tensor,
        beat: Callable[[], None] = lambda: None,
    ) -> None:
        """`actions` and `log_probs` come from `draw_noise`, and are changed in place."""
        layout, agents = self._layout, obs.shape[1]
        inputs, own_head = self._inputs[:, :agents], self._head[:, :agents]
        if agents not in self._passes:
            self._passes[agents] = self._network.bind_forward(inputs.T, own_head)
        normalise_obs(layout, self._transform, obs, out=inputs[: layout.obs_size])
        self._passes[agents](beat)
        head.copy_(own_head)
        mean = gaussian.means(head[:-1], layout.model.continuous_tanh_scale)
        torch.addcmul(mean, actions, self._std, out=actions)
        log_probs.sub_(self._log_scale)
