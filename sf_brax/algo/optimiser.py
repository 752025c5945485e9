"""Adam with gradient clipping and the KL-adaptive rate. Nothing is read back from the device."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from sf_brax.algo.layout import Layout
from sf_brax.config.settings import OptimiserSettings


def adapted_rate(rate: Tensor, kl: Tensor, settings: OptimiserSettings) -> Tensor:
    """Slower above twice the threshold, faster below half of it, and unchanged for a NaN."""
    threshold = settings.lr_schedule_kl_threshold
    rate = torch.where(kl > 2 * threshold, (rate / 1.5).clamp(min=settings.lr_adaptive_min), rate)
    return torch.where(kl < threshold / 2, (rate * 1.5).clamp(max=settings.lr_adaptive_max), rate)


class Adam:
    def __init__(self, layout: Layout, params: Tensor, settings: OptimiserSettings) -> None:
        self._layout, self._params, self.settings = layout, params, settings
        self.first_moment, self.second_moment = torch.zeros_like(params), torch.zeros_like(params)
        self.steps = params.new_zeros(())
        self.rate = params.new_full((), settings.learning_rate)

    def tensors(self) -> list[Tensor]:
        return [self.first_moment, self.second_moment, self.steps, self.rate]

    def step(self, gradient: Tensor, rate: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
        """Step if `allowed` and the gradient is finite. Returns its norm, and whether it did."""
        settings, norm = self.settings, torch.linalg.vector_norm(gradient)
        taken = allowed & (norm < torch.inf)
        self.steps += taken
        excess = None
        if settings.max_grad_norm:
            excess = ((norm + 1e-6) / settings.max_grad_norm).clamp_(min=1)
        # The operator behind `torch.optim.Adam(fused=True)`, whose import alone takes seconds.
        torch._fused_adam_(
            *([self._params], [gradient], [self.first_moment], [self.second_moment]),
            *([], [self.steps]),
            lr=rate,
            beta1=settings.adam_beta1,
            beta2=settings.adam_beta2,
            weight_decay=0.0,
            eps=settings.adam_eps,
            amsgrad=False,
            maximize=False,
            grad_scale=excess,
            found_inf=(~taken).float(),
        )
        if settings.max_stddev:
            self._layout.log_std(self._params).clamp_(max=math.log(settings.max_stddev))
        return norm, taken

    def _moments(self) -> list[dict[str, Tensor]]:
        first, second = (self._layout.named(x) for x in (self.first_moment, self.second_moment))
        return [{"exp_avg": first[name], "exp_avg_sq": second[name]} for name in first]

    def state_dict(self) -> dict[str, Any]:
        """Live views, in the form that `torch.optim.Adam` has for Sample Factory's model."""
        state = {k: {"step": self.steps, **moments} for k, moments in enumerate(self._moments())}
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

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        for k, moments in enumerate(self._moments()):
            if k in saved["state"]:  # torch has no entries before its first step
                self.steps.fill_(float(saved["state"][k]["step"]))
                for name, view in moments.items():
                    view.copy_(saved["state"][k][name])
