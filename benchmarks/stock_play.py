"""Plays a checkpoint in stock Brax with a few lines of NumPy, sharing no code with the trainer."""

import json
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import torch

from sf_brax.envs.brax_source import import_brax_envs, quiet

_STATISTICS = "obs_normalizer.running_mean_std.running_mean_std.obs.running_"
_ACTIVATIONS = {
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
}


@dataclass(frozen=True)
class Play:
    returns: np.ndarray  # of each agent's first episode
    lengths: np.ndarray
    states: list  # the first agent's physics state at each step


class StockPlayer:
    def __init__(self, name: str, pipeline: str) -> None:
        with quiet():
            self.env = import_brax_envs().get_environment(name, backend=pipeline)
        self._reset, self._step = (jax.jit(jax.vmap(f)) for f in (self.env.reset, self.env.step))

    def play(
        self, run: Path, agents: int = 64, keep_states: bool = False, checkpoint: Path | None = None
    ) -> Play:
        """The latest checkpoint, unless one is given. Actions are sampled, as in training."""
        config = json.loads((run / "config.json").read_text())
        saved = torch.load(
            checkpoint or max(run.glob("checkpoint_p0/checkpoint_*.pth")), weights_only=True
        )
        model = {name: tensor.numpy() for name, tensor in saved["model"].items()}
        layers = [name[: -len("weight")] for name in model if name.endswith("weight")]
        random, states = np.random.default_rng(0), []
        returns, lengths, alive = np.zeros(agents), np.zeros(agents), np.ones(agents, bool)
        with quiet():
            state = self._reset(jax.random.split(jax.random.PRNGKey(0), agents))
            for _ in range(config["episode_length"]):
                x = np.asarray(state.obs) - model[f"{_STATISTICS}mean"]
                x = np.clip(x / np.sqrt(model[f"{_STATISTICS}var"] + 1e-5), -5, 5)
                for layer in layers[:-2]:
                    x = x @ model[f"{layer}weight"].T + model[f"{layer}bias"]
                    x = _ACTIVATIONS[config["nonlinearity"]](x)
                mean = x @ model[f"{layers[-1]}weight"].T + model[f"{layers[-1]}bias"]
                std = np.exp(model["action_parameterization.learned_stddev"])
                state = self._step(state, random.normal(mean, std).astype(np.float32))
                returns += np.where(alive, state.reward, 0)
                lengths += alive
                alive &= np.asarray(state.done) == 0
                if keep_states:
                    states.append(jax.tree.map(lambda x: np.asarray(x)[0], state.pipeline_state))
        return Play(returns, lengths, states)
