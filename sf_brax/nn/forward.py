"""`Forward` runs any model in plain torch, which autograd can differentiate and ONNX can trace."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sf_brax.nn.layers.layer import Layer
from sf_brax.nn.layers.own_encoder import Encoding
from sf_brax.nn.layout import LOG_STD, ParameterLayout
from sf_brax.nn.recurrence import Memory
from sf_brax.nn.tower import Tower


class Output(NamedTuple):
    head: Tensor  # [row, sample]
    features: Tensor  # [sample, feature]: what the first tower's encoder made
    state: Tensor | None  # [state, sequence], after the last step


class Forward:
    """A pass reads `params` at every call. Each thread needs its own, as a user's encoder may."""

    def __init__(
        self, layout: ParameterLayout, params: Tensor, differentiable: bool = False
    ) -> None:
        self.layout, towers = layout, layout.towers
        # Leaves of their own: through views of one leaf, each would fill a whole gradient.
        self.weights = {
            name: view.detach().requires_grad_(differentiable)
            for name, view in layout.pieces(params).items()
        }
        self.log_std = self.weights.get(LOG_STD, layout.log_std(params))
        self._forms = {x: x.whole_form(self.weights) for tower in towers for x in tower.layers}
        self._cores = {tower: tower.core.form(self.weights) for tower in towers if tower.core}

    @property
    def own_encoder(self) -> nn.Module | None:
        """Returns the actor's encoder, if it is the user's."""
        form = self._forms[self.layout.towers[0].layers[0]]
        return form.module if isinstance(form, Encoding) else None

    def add_gradient(self, loss: Tensor, totals: Mapping[str, Tensor]) -> None:
        """Adds the gradient of `loss` to `totals`, which are the layout's `pieces` of a vector."""
        learnt = {name: weight for name, weight in self.weights.items() if weight.requires_grad}
        slopes = torch.autograd.grad(loss, list(learnt.values()), allow_unused=True)
        for name, slope in zip(learnt, slopes, strict=True):
            if slope is not None:
                totals[name].add_(slope)

    def _through(self, layers: Sequence[Layer], x: Tensor) -> Tensor:
        for layer in layers:
            x = self._forms[layer](x)
        return x

    def tower(self, tower: Tower, obs: Tensor, memory: Memory | None = None) -> Output:
        """Runs one tower on its own rows of normalised observations, `[sample, obs]`."""
        x = features = self._through(tower.encoder, obs)
        state = None
        if tower.core:
            if memory is None:
                raise ValueError("a recurrent model needs its memory")
            x, state = self._cores[tower](x, memory._replace(starts=memory.starts[tower.state]))
        return Output(self._through([*tower.decoder, tower.head], x).T, features, state)

    def __call__(self, x: Tensor, memory: Memory | None = None, critic: bool = True) -> Output:
        """`x` is `[sample, column]`. Without `critic`, a tower that is only the critic's rests."""
        towers = self.layout.towers if critic else self.layout.towers[:1]
        outputs = [self.tower(tower, x[:, tower.columns].float(), memory) for tower in towers]
        if len(outputs) == 1:
            return outputs[0]
        states = [output.state for output in outputs if output.state is not None]
        head = torch.cat([output.head for output in outputs])
        return Output(head, outputs[0].features, torch.cat(states) if states else None)
