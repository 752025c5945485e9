"""A trained world model beside the baselines: at predicting, and at controlling the real env."""

import logging
import math

import torch
from torch import Tensor

from sf_brax.hardware.limits import usable_cores
from sf_brax.runs.checkpoint_files import Found
from sf_brax.world_model import loader, metrics
from sf_brax.world_model.assessment import assess, linear_baseline, mean_baseline
from sf_brax.world_model.dataset import Dataset, Split
from sf_brax.world_model.episodes import EpisodeBatch, SourcePolicy
from sf_brax.world_model.learner import load_weights, new_model
from sf_brax.world_model.planner import Controller, departures, plan, returns_of
from sf_brax.world_model.settings import PlannerSettings, TrainConfig

log = logging.getLogger(__name__)
_WINDOWS = 20_000
_PLANS_AT_ONCE = 4096


class Comparison:
    def __init__(self, config: TrainConfig, found: Found, dataset: Dataset, on_gpu: bool) -> None:
        self._config, self._dataset = config, dataset
        self._device = torch.device("cuda:0" if on_gpu else "cpu")
        torch.set_num_threads(usable_cores())
        self._model = new_model(config.shape, dataset.manifest)
        load_weights(self._model, found)
        self._model.to(self._device)

    def of_predictions(self, train: Split, test: Split, seed: int) -> metrics.Scores:
        """Score predictions on test windows. The baselines are fitted to training windows."""
        known, seen = (assess(self._model, loader.sample(x, _WINDOWS, seed)) for x in (train, test))
        columns = {
            "model": seen.scores(),
            "mean": seen.scores(mean_baseline(known, seen)),
            "linear": seen.scores(linear_baseline(known, seen, self._model.history)),
            "unmoving": metrics.latent_metrics(seen.latents.numpy(), seen.unmoving.numpy()),
        }
        return {
            name: {who: scores[name] for who, scores in columns.items() if name in scores}
            for name in columns["model"]
        }

    def _planner(self, settings: PlannerSettings, seed: int) -> Controller:
        model, manifest = self._model, self._dataset.manifest
        generator = torch.Generator(self._device).manual_seed(seed)
        gamma, horizon = manifest.config.returns.gamma, self._config.learning.horizon

        def steer(z: Tensor) -> Tensor:
            shape = horizon, len(z), settings.plan_samples, manifest.action_size
            return plan(model, z, departures(shape, generator), gamma, settings)

        agents = max(_PLANS_AT_ONCE // settings.plan_samples, 1)
        return lambda obs: torch.cat([steer(z) for z in torch.split(model.encode(obs), agents)])

    def of_control(self, episodes: int, settings: PlannerSettings, seed: int) -> metrics.Scores:
        """Score three controllers from the same states. None adds noise to its actions."""
        model, folder, manifest = self._model, self._dataset.folder, self._dataset.manifest
        source = SourcePolicy(folder, manifest, manifest.best, self._device)
        controllers: dict[str, Controller] = {
            "planner": self._planner(settings, seed),
            "action_head": lambda obs: model.action(model.encode(obs)),
            "source_policy": lambda obs: source(obs[:, -1].T)[0].T,
        }
        batch, means, errors = EpisodeBatch(manifest, episodes, self._device), {}, {}
        for name, controller in controllers.items():
            log.info("Playing %d episodes with the %s...", episodes, name.replace("_", " "))
            returns = returns_of(batch, controller, model.history, seed).double()
            means[name] = float(returns.mean())
            errors[name] = float(returns.std()) / math.sqrt(episodes) if episodes > 1 else math.nan
        return {"return": means, "return_standard_error": errors}
