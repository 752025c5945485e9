"""Any model's forward pass in plain torch, which autograd can differentiate."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sf_brax.algo import encoder
from sf_brax.algo.layout import LOG_STD, Layout
from sf_brax.algo.recurrence import Memory, unroll
from sf_brax.algo.tower import Block, Layer, Tower

NONLINEARITIES: dict[str, Callable[[Tensor], Tensor]] = {
    "elu": functional.elu,
    "relu": functional.relu,
    "swish": functional.silu,
    "tanh": torch.tanh,
}


class Output(NamedTuple):
    head: Tensor  # [row, sample]
    features: Tensor  # [sample, feature]: what the first tower's encoder made
    state: Tensor | None  # [state, sequence], after the last step


class Forward:
    """Reads `params` at every call. Each thread needs its own, since a user's encoder may."""

    def __init__(self, layout: Layout, params: Tensor, differentiable: bool = False) -> None:
        self.layout = layout
        # Leaves of their own: through views of one leaf, each would fill a whole gradient.
        self.weights = {name: view.detach() for name, view in layout.pieces(params).items()}
        for weight in self.weights.values() if differentiable else ():
            weight.requires_grad_()
        self.log_std = self.weights.get(LOG_STD, layout.log_std(params))
        self.encoders: dict[Tower, nn.Module] = {}
        for tower in (tower for tower in layout.towers if tower.has_custom_encoder):
            views = [view.detach() for view in self._of(tower.custom)]
            module = encoder.on_views(layout.model, tower.obs_size, views, params.device)
            self.encoders[tower] = module if differentiable else module.requires_grad_(False)
            for block, weight in zip(tower.custom, encoder.weights(module).values(), strict=True):
                self.weights[block.name] = weight

    def _of(self, parts: Sequence[Layer | Block]) -> list[Tensor]:
        return [self.weights[name] for part in parts for name in part.shapes()]

    def _mlp(self, layers: Sequence[Layer], x: Tensor) -> Tensor:
        for layer in layers:
            x = functional.linear(x, *self._of([layer]))
            x = NONLINEARITIES[self.layout.model.nonlinearity](x)
        return x

    def tower(self, tower: Tower, obs: Tensor, memory: Memory | None = None) -> Output:
        """For the tower's own rows of normalised observations, `[sample, obs]`."""
        if tower.has_custom_encoder:
            features = self.encoders[tower](obs.clone(memory_format=torch.contiguous_format))
        else:
            features = self._mlp(tower.encoder, obs)
        x, state = features, None
        if tower.core:
            if memory is None:
                raise ValueError("a recurrent model needs its memory")
            own = memory._replace(starts=memory.starts[tower.state])
            x, state = unroll(tower.model.rnn_type, [self._of(c) for c in tower.core], x, own)
        x, (weight, bias) = self._mlp(tower.decoder, x), self._of([tower.head])
        return Output(torch.addmm(bias[:, None], weight, x.T), features, state)

    def __call__(self, x: Tensor, memory: Memory | None = None, critic: bool = True) -> Output:
        """`x` is `[sample, column]`. Without `critic`, a tower that is only the critic's rests."""
        towers = self.layout.towers if critic else self.layout.towers[:1]
        outputs = [self.tower(tower, x[:, tower.columns].float(), memory) for tower in towers]
        if len(outputs) == 1:
            return outputs[0]
        states = [output.state for output in outputs if output.state is not None]
        head = torch.cat([output.head for output in outputs])
        return Output(head, outputs[0].features, torch.cat(states) if states else None)
