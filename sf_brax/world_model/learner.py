"""A world model with its optimiser: one step of learning, and its state as a checkpoint."""

from typing import Any

import torch
from torch import Tensor

from sf_brax.runs import checkpoint_bytes
from sf_brax.runs.checkpoint_files import Found
from sf_brax.runs.formats import CHECKPOINT_VERSION, OWN_KEY
from sf_brax.world_model.dataset import Windows
from sf_brax.world_model.manifest import DatasetManifest
from sf_brax.world_model.network import WorldModel, on_device
from sf_brax.world_model.objective import loss_terms, weights
from sf_brax.world_model.settings import ShapeSettings, TrainConfig


def new_model(shape: ShapeSettings, manifest: DatasetManifest, seed: int = 0) -> WorldModel:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return WorldModel(shape, manifest.obs_size, manifest.action_size)


def load_weights(model: WorldModel, found: Found) -> checkpoint_bytes.Checkpoint:
    found.check_shapes({name: tuple(x.shape) for name, x in model.state_dict().items()})
    saved = checkpoint_bytes.from_bytes(found.data)
    model.load_state_dict(saved["model"])
    return saved


class Learner:
    def __init__(self, config: TrainConfig, model: WorldModel, device: torch.device) -> None:
        self.model, self._settings, self._device = model.to(device), config.learning, device
        part = model.dynamics if config.run.only == "dynamics" else model
        model.requires_grad_(False)
        self._parameters = list(part.requires_grad_(True).parameters())
        self._optimiser = torch.optim.AdamW(self._parameters, fused=True)
        self.steps = 0
        self.first_scores: dict[str, float] = {}  # of the weights that `--init_from` brought

    def learn(self, windows: Windows, rate: float) -> dict[str, Tensor]:
        """Take one step, and return the losses and the gradient's norm before clipping."""
        model, settings, batch = self.model, self._settings, on_device(windows, self._device)
        terms = loss_terms(model, batch, model.predict(batch), model.later_latents(batch))
        loss = torch.stack(
            [weight * terms[name] for name, weight in weights(settings).items()]
        ).sum()
        self._optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        bound = settings.max_grad_norm or torch.inf
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, bound, foreach=True)
        self._optimiser.param_groups[0].update(lr=rate, weight_decay=settings.weight_decay)
        self._optimiser.step()
        self.steps += 1
        return {name: term.detach() for name, term in terms.items()} | {"grad_norm": norm}

    def state(self) -> checkpoint_bytes.Checkpoint:
        """Return the state as a policy's checkpoint, whose frames are here the steps."""
        state: dict[str, Any] = {
            "train_step": self.steps,
            "env_steps": self.steps,
            "model": dict(self.model.state_dict()),
            "optimizer": self._optimiser.state_dict(),
            OWN_KEY: {"version": CHECKPOINT_VERSION, "first_scores": self.first_scores},
        }
        return dict(checkpoint_bytes.on_host(state))

    def restore(self, found: Found) -> None:
        saved = load_weights(self.model, found)
        self._optimiser.load_state_dict(saved["optimizer"])
        self.steps, self.first_scores = saved["train_step"], saved[OWN_KEY]["first_scores"]
