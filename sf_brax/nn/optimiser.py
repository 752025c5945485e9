"""Adam with gradient clipping and the KL-adaptive rate. Nothing is read back from a GPU."""

import math
from collections.abc import Mapping
from typing import Any, Protocol

import torch
from torch import Tensor

from sf_brax.config.learning import OptimiserSettings
from sf_brax.kernel.native import Step
from sf_brax.nn.native.adam import NativeAdam
from sf_brax.nn.native.crew import Crew
from sf_brax.nn.tower import Tower


class Arrangement(Protocol):
    """What lies where in a flat vector of parameters, as a `Layout` says it of a model's."""

    towers: list[Tower]

    def named(self, flat: Tensor) -> dict[str, Tensor]: ...

    def log_std(self, flat: Tensor) -> Tensor: ...


def adapted_rate(rate: Tensor, kl: Tensor, settings: OptimiserSettings) -> Tensor:
    """Slower above twice the threshold, faster below half of it, and unchanged for a NaN."""
    threshold = settings.lr_schedule_kl_threshold
    rate = torch.where(kl > 2 * threshold, (rate / 1.5).clamp(min=settings.lr_adaptive_min), rate)
    return torch.where(kl < threshold / 2, (rate * 1.5).clamp(max=settings.lr_adaptive_max), rate)


def annealed(frames: int, half_life: int) -> float:
    """The factor on the rate and on the entropy bonus."""
    return max(math.exp2(-frames / half_life), 0.1)


class Adam:
    """Kingma and Ba (arXiv 1412.6980), as `torch.optim.Adam`, whose import alone takes seconds."""

    def __init__(
        self,
        layout: Arrangement,
        params: Tensor,
        gradient: Tensor,
        settings: OptimiserSettings,
        crew: Crew | None = None,
    ) -> None:
        self._layout, self._params = layout, params
        self.gradient = self.slope = gradient  # what Adam reads, and what its caller fills
        self.first_moment, self.second_moment = torch.zeros_like(params), torch.zeros_like(params)
        self.steps = params.new_zeros(())
        self.rate = params.new_full((), settings.learning_rate)
        self.outcome = params.new_zeros(2)  # what a bound step returns: see `step`
        self._native = None
        if crew:
            vectors = gradient, self.first_moment, self.second_moment, params
            self._native = NativeAdam(crew, self.steps, self.outcome, *vectors)
            self._given = torch.zeros(()), torch.tensor(False)  # the rate, and `allowed`
            self._native_move = self._native.bind(*self._given)
        self.settings = settings

    @property
    def settings(self) -> OptimiserSettings:
        return self._settings

    @settings.setter
    def settings(self, settings: OptimiserSettings) -> None:
        self._settings = settings
        if self._native:
            self._native.tune(settings)

    def tensors(self) -> list[Tensor]:
        return [self.first_moment, self.second_moment, self.steps, self.rate]

    def prepare(self) -> None:
        """Between updates, and outside their CUDA graph."""

    def step(self, rate: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
        """Step if `allowed` and the gradient is finite. Returns its norm, and whether it did."""
        result = self._move(rate, allowed)
        self._bound_deviations(self._params)
        return result

    def _bound_deviations(self, params: Tensor) -> None:
        if self.settings.max_stddev:
            self._layout.log_std(params).clamp_(max=math.log(self.settings.max_stddev))

    def _is_only_a_move(self) -> bool:
        return not len(self._layout.log_std(self._params))

    def bind_step(self, rate: Tensor, allowed: Tensor) -> Step:
        """It reads these anew at each call, and leaves its results in `outcome`."""
        if self._native and self._is_only_a_move():
            return self._native.bind(rate, allowed)
        return lambda: self.outcome.copy_(torch.stack(self.step(rate, allowed)))

    def _move(self, rate: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
        if self._native:
            for place, value in zip(self._given, (rate, allowed), strict=True):
                place.copy_(value)
            self._native_move()
            return self.outcome[0].clone(), self.outcome[1].bool()
        norm = torch.linalg.vector_norm(self.gradient)
        taken = allowed & (norm < torch.inf)
        self._masked_step(norm, rate, taken)
        return norm, taken

    def _masked_step(self, norm: Tensor, rate: Tensor, taken: Tensor) -> None:
        settings, gradient = self.settings, torch.where(taken, self.gradient, 0)
        self.steps += taken
        if settings.max_grad_norm:
            gradient *= torch.where(taken, settings.max_grad_norm / (norm + 1e-6), 0).clamp_(max=1)
        self.first_moment.lerp_(gradient, taken * (1 - settings.adam_beta1))
        self.second_moment.lerp_(gradient.square_(), taken * (1 - settings.adam_beta2))
        steps = self.steps.double().clamp(min=1)
        root = (1 - settings.adam_beta2**steps).rsqrt()
        size = taken * rate / (1 - settings.adam_beta1**steps)
        spread = self.second_moment.sqrt().mul_(root).add_(settings.adam_eps)
        self._params.addcdiv_(self.first_moment * size, spread, value=-1)

    def _plain_moments(self) -> tuple[Tensor, Tensor]:
        return self.first_moment, self.second_moment

    def _by_name(self, *moments: Tensor) -> list[dict[str, Tensor]]:
        first, second = map(self._layout.named, moments)
        return [{"exp_avg": first[name], "exp_avg_sq": second[name]} for name in first]

    def state_dict(self) -> dict[str, Any]:
        """Live views, in the form that `torch.optim.Adam` has for Sample Factory's model."""
        named = self._by_name(*self._plain_moments())
        state = {k: {"step": self.steps, **moments} for k, moments in enumerate(named)}
        group = {
            "lr": self.rate.item(),
            "betas": (self.settings.adam_beta1, self.settings.adam_beta2),
            "eps": self.settings.adam_eps,
            "weight_decay": 0,
            **dict.fromkeys(("amsgrad", "maximize", "capturable", "differentiable"), False),
            **dict.fromkeys(("foreach", "fused")),
            "params": list(state),
        }
        return {"state": state, "param_groups": [group]}

    def own_state(self) -> dict[str, Any]:
        """What that form has no place for."""
        return {}

    def load_state_dict(self, saved: Mapping[str, Any], own: Mapping[str, Any]) -> None:
        for k, moments in enumerate(self._by_name(self.first_moment, self.second_moment)):
            if k in saved["state"]:  # torch has no entries before its first step
                self.steps.fill_(float(saved["state"][k]["step"]))
                for name, view in moments.items():
                    view.copy_(saved["state"][k][name])
