"""The Q networks: where their parameters lie, and the target that follows them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sf_brax.kernel.native import Step
from sf_brax.kernel.program import Buffer, Program
from sf_brax.nn.layout import Layout
from sf_brax.nn.model import draw_weights
from sf_brax.nn.native import elementwise
from sf_brax.nn.native.crew import Crew
from sf_brax.nn.tower import Tower


def weights_of(towers: Sequence[Tower], flat: Tensor) -> dict[str, Tensor]:
    layers = (layer for tower in towers for layer in tower.layers)
    return {name: view for layer in layers for name, view in layer.named(flat).items()}


@dataclass(frozen=True)
class _Follow:
    """`(tau, taken, params, target)`."""

    def program(self) -> Program:
        program, buffer = Program(), Buffer("target", 1)
        tau, taken = (program.read(Buffer(name, 1, uniform=True))[0] for name in ("tau", "taken"))
        (params,), (target,) = program.read(Buffer("params", 1)), program.read(buffer)
        program.write(buffer, [target + (params - target) * (tau * taken)])
        return program


class Critics:
    """Each reads the action, and then the privileged observations or else the actor's."""

    def __init__(
        self,
        policy: Layout,
        count: int,
        device: torch.device,
        luck: torch.Generator,
    ) -> None:
        model, seen = policy.model, policy.privileged_size or policy.obs_size
        inputs = slice(0, policy.action_size + seen)
        widths = model.critic_mlp_layers or model.encoder_mlp_layers
        self.towers: list[Tower] = []
        for k in range(count):
            after: Tower | int = self.towers[-1] if k else 0
            self.towers.append(Tower(model, f"q{k}_", widths, inputs, 0, slice(k, k + 1), after))
        params = torch.zeros(self.towers[-1].end)
        draw_weights(self, params, luck)
        self.params, self.target = params.to(device), params.to(device, copy=True)

    def bind_follow(self, tau: float, taken: Tensor, crew: Crew | None) -> Step:
        """Moves the target, if the one number in `taken` is 1."""
        if not crew:
            return lambda: self.target.lerp_(self.params, taken * tau)
        tensors = torch.full((1,), tau), taken, self.params[None], self.target[None]
        return elementwise.bind(_Follow(), crew, *tensors)

    def named(self, flat: Tensor) -> dict[str, Tensor]:
        return weights_of(self.towers, flat)

    def log_std(self, flat: Tensor) -> Tensor:
        return flat[:0]
