"""Plays a checkpoint in stock Brax with a few lines of NumPy, sharing no code with the trainer."""

import json
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import torch

from sf_brax.envs.libraries import import_brax_envs, quiet

_STATISTICS = "obs_normalizer.running_mean_std.running_mean_std.obs.running_"
_BRAX_TIME_LIMIT = 1000  # Sample Factory's config does not name it
_RETURNS = "returns_normalizer.running_"
_ACTIVATIONS = {
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
}


class NumpyPolicy:
    def __init__(self, run: Path, checkpoint: Path | None = None) -> None:
        self.config = json.loads((run / "config.json").read_text())
        path = checkpoint or max(run.glob("checkpoint_p0/checkpoint_*.pth"))
        self._model = {
            k: x.numpy() for k, x in torch.load(path, weights_only=True)["model"].items()
        }
        self.std = np.exp(self._model["action_parameterization.learned_stddev"])

    def _output(self, obs: np.ndarray, tower: str, head: str) -> np.ndarray:
        """A tower has its own encoder, or else shares the only one."""
        model = self._model
        layers = [name.removesuffix("weight") for name in model if name.endswith("weight")]
        hidden = [name for name in layers if name.startswith(("encoder", f"{tower}_encoder"))]
        x = (obs - model[f"{_STATISTICS}mean"]) / np.sqrt(model[f"{_STATISTICS}var"] + 1e-5)
        x = np.clip(x, -5, 5)
        for layer in hidden:
            x = x @ model[f"{layer}weight"].T + model[f"{layer}bias"]
            x = _ACTIVATIONS[self.config["nonlinearity"]](x)
        return x @ model[f"{head}.weight"].T + model[f"{head}.bias"]

    def mean(self, obs: np.ndarray) -> np.ndarray:
        mean = self._output(obs, "actor", "action_parameterization.distribution_linear")
        scale = self.config.get("continuous_tanh_scale")
        return scale * np.tanh(mean / scale) if scale else mean

    def __call__(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean action, and the value in the env's units."""
        model, value = self._model, self._output(obs, "critic", "critic_linear")
        value = np.clip(value[:, 0], -5, 5) * np.sqrt(model[f"{_RETURNS}var"] + 1e-5)
        return self.mean(obs), (value + model[f"{_RETURNS}mean"]) / self.config["reward_scale"]


@dataclass(frozen=True)
class Play:
    returns: np.ndarray  # of each agent's first episode
    lengths: np.ndarray
    poses: np.ndarray  # joint positions, [step, agent, joint]


class StockPlayer:
    def __init__(self, name: str, pipeline: str, vel_damping: float | None = None) -> None:
        with quiet():
            self.env = import_brax_envs().get_environment(name, backend=pipeline)
        if vel_damping is not None:
            self.env.sys = self.env.sys.replace(vel_damping=vel_damping)
        self._reset, self._step = (jax.jit(jax.vmap(f)) for f in (self.env.reset, self.env.step))

    def play(self, run: Path, agents: int = 64, checkpoint: Path | None = None) -> Play:
        """The latest checkpoint, unless one is given. Actions are sampled, as in training."""
        policy = NumpyPolicy(run, checkpoint)
        random, poses = np.random.default_rng(0), []
        returns, lengths, alive = np.zeros(agents), np.zeros(agents), np.ones(agents, bool)
        with quiet():
            state = self._reset(jax.random.split(jax.random.PRNGKey(0), agents))
            for _ in range(policy.config.get("episode_length", _BRAX_TIME_LIMIT)):
                mean, _ = policy(np.asarray(state.obs))
                state = self._step(state, random.normal(mean, policy.std).astype(np.float32))
                returns += np.where(alive, state.reward, 0)
                lengths += alive
                alive &= np.asarray(state.done) == 0
                poses.append(np.asarray(state.pipeline_state.q))
        return Play(returns, lengths, np.array(poses))
