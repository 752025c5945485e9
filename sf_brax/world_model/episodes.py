"""A recording's policies play in its env, and their episodes become a dataset's rows."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sf_brax.envs.create import open_envs
from sf_brax.envs.shape import ENDINGS, Outcome
from sf_brax.envs.specify import env_spec
from sf_brax.hardware.limits import usable_cores
from sf_brax.hardware.threads import Threads, spans
from sf_brax.nn.distributions import Gaussian, distribution_of, squashed
from sf_brax.nn.forward import Forward
from sf_brax.nn.layout import Layout
from sf_brax.nn.model import Model
from sf_brax.nn.normaliser import normalise_obs
from sf_brax.runs import checkpoint_bytes, checkpoint_files
from sf_brax.world_model.dataset import Array
from sf_brax.world_model.manifest import POLICIES, DatasetManifest

_LABEL_ROWS = 4096


class SourcePolicy:
    """One of a dataset's checkpoints. Tensors are `[row, agent]`."""

    def __init__(
        self, folder: Path, manifest: DatasetManifest, name: str, device: torch.device
    ) -> None:
        config, found = manifest.config, checkpoint_files.load(folder / POLICIES / name)
        self._layout = Layout(config.model, manifest.obs_size, manifest.action_size)
        found.check_shapes(self._layout.shapes())
        self._model, self._reward_scale = Model(self._layout, device), config.returns.reward_scale
        self._model.load(checkpoint_bytes.from_bytes(found.data)["model"])
        self._transform = self._model.input_transform()
        self._forward, self.device = Forward(self._layout, self._model.params), device

    def __call__(self, obs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the actions' means and deviations, and the value in the env's units."""
        layout, settings = self._layout, self._layout.model
        head = self._forward(normalise_obs(layout, self._transform, obs).T).head
        policy = distribution_of(layout, squashed(layout, head), self._forward.log_std)
        assert isinstance(policy, Gaussian)
        value = head[-1]
        if settings.normalize_returns:
            value = self._model.return_statistics.denormalise(value)
        return policy.mean, policy.log_std.exp(), value / self._reward_scale


class EpisodeBatch:
    """A batch of agents in a dataset's env, of which each plays one episode."""

    def __init__(self, manifest: DatasetManifest, agents: int, device: torch.device) -> None:
        env, threads = manifest.config.env, Threads(usable_cores() if agents >= 512 else 1, False)
        self._envs = open_envs(env_spec(env), "auto", agents, env.episode_length, device, threads)
        self._strength, shape = manifest.recording["motor_strength"], self._envs.shape
        self.agents, self.max_steps = agents, -(-env.episode_length // env.action_repeat)
        self.obs, self.outcome = map(self._envs.rows, (shape.obs_size, shape.outcome_rows))
        self._action = self._envs.rows(shape.action_size)
        self._step = self._envs.bind(self._action, self.obs, self.obs.clone(), self.outcome)
        self.playing = torch.zeros(agents, dtype=torch.bool, device=device)

    def reset(self, *seed: int) -> None:
        self.obs.copy_(self._envs.reset(seed))
        self.playing.fill_(True)

    def step(self, action: Tensor) -> None:
        self._action.copy_(action if self._strength == 1 else action.clamp(-1, 1) * self._strength)
        self._step()
        self.playing &= ~self.outcome[ENDINGS].any(0)


def bursts(
    rng: np.random.Generator, shape: tuple[int, int, int], share: float, length: int
) -> Array:
    """Draw noise `[step, action, agent]`: zero, but a constant standard normal push per burst.

    Agents get anything from none to twice the mean share, so some episodes are calm.
    """
    steps, actions, agents = shape
    slots = -(-steps // length) + 1
    active = rng.random((slots, 1, agents)) < rng.uniform(0, 2 * share, agents)
    pushes = rng.standard_normal((slots, actions, agents), np.float32) * active
    slot = (np.arange(steps)[:, None] + rng.integers(length, size=agents)) // length
    return np.take_along_axis(pushes, slot[:, None], 0)


def play(batch: EpisodeBatch, policy: SourcePolicy, manifest: DatasetManifest, *seed: int) -> Array:
    """Play an episode per agent, as rows without the best policy's. Drop blown-up episodes."""
    settings, device, rng = manifest.recording, batch.obs.device, np.random.default_rng(seed)
    shape = batch.max_steps, manifest.action_size, batch.agents
    noise = bursts(rng, shape, settings["burst_share"], settings["burst_steps"])
    actions = torch.from_numpy(rng.standard_normal(shape, np.float32)).to(device)
    pushes = settings["burst_stddev"] * torch.from_numpy(noise).to(device)
    obs = actions.new_empty(batch.max_steps, manifest.obs_size, batch.agents)
    outcomes = actions.new_zeros(batch.max_steps, len(Outcome), batch.agents)
    counts = torch.zeros(batch.agents, dtype=torch.int64, device=device)
    batch.reset(*seed)
    for t in range(batch.max_steps):
        counts += batch.playing
        mean, stddev, _ = policy(obs[t].copy_(batch.obs))
        batch.step(actions[t].mul_(stddev).add_(pushes[t]).add_(mean))
        outcomes[t] = batch.outcome[: len(Outcome)]
        if not batch.playing.any():
            break
    lengths, results = counts.cpu().numpy(), outcomes.cpu().numpy()
    last = results[lengths - 1, :, np.arange(batch.agents)]
    kept = (np.arange(batch.max_steps) < lengths[:, None]) & (last[:, Outcome.DIVERGED, None] == 0)
    agent, step = kept.nonzero()
    rows = np.zeros(len(agent), manifest.row_type)
    rows["obs"], rows["action"] = (x.cpu().numpy()[step, :, agent] for x in (obs, actions))
    for outcome in (Outcome.REWARD, Outcome.TERMINATED, Outcome.TRUNCATED):
        rows[outcome.name.lower()] = results[step, outcome, agent]
    rows["step"], rows["steps_left"] = step, lengths[agent] - 1 - step
    rows["success"] = last[agent, Outcome.TRUNCATED]
    return rows


def label(rows: Array, best: SourcePolicy) -> None:
    for span in spans(len(rows), _LABEL_ROWS):
        obs = torch.from_numpy(rows["obs"][span].copy()).to(best.device)
        action, _, value = best(obs.T)
        rows["best_action"][span], rows["best_value"][span] = action.T.cpu(), value.cpu()
