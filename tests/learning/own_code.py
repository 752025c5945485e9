"""Encoders and loss terms such as users write, good and bad, and a discrete task for memory."""

import gymnasium
import numpy as np
import torch
from torch import nn


def mlp(obs_size):
    return nn.Sequential(nn.Linear(obs_size, 19), nn.ELU(), nn.Linear(19, 8), nn.ELU())


class Fourier(nn.Module):
    """Has weights that must not learn, and one that only its loss term uses."""

    def __init__(self, obs_size):
        super().__init__()
        self.register_buffer("frequencies", torch.randn(obs_size, 6))
        self.register_buffer("order", torch.randperm(obs_size))
        self.phase = nn.Parameter(torch.randn(6), requires_grad=False)
        self.mix, self.drop = nn.Linear(6, 4), nn.Dropout(0.5)
        self.rebuild = nn.Linear(4, obs_size)

    def forward(self, obs):
        return self.drop(self.mix((obs[:, self.order] @ self.frequencies + self.phase).sin()))


def reconstruction(batch):
    return (batch.encoder.rebuild(batch.features) - batch.obs).square().mean()


def entropy_bonus(batch):
    return -0.3 * batch.entropy


def mean_entropy_bonus(batch):
    return entropy_bonus(batch).mean()


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def needs_more(obs_size, width): ...
def not_a_module(obs_size):
    return torch.tanh


def wrong_width(obs_size):
    return nn.Linear(obs_size + 1, 4)


def one_feature(obs_size):
    return Calls(lambda obs: obs.sum(1))


def squeezes(obs_size):
    return Calls(torch.squeeze)


def mixes_samples(obs_size):
    return Calls(lambda obs: obs - obs.mean(0))


def is_random(obs_size):
    return Calls(torch.randn_like)


def takes_logs(obs_size):
    return Calls(torch.log)


def cannot_export(obs_size):
    return Calls(torch.special.erfcx)


def misspelt(batch):
    return batch.value.mean()


def per_action(batch):
    return batch.outputs.square()


def a_number(batch):
    return batch.values.mean().item()


def infinite_slope(batch):
    return (0 * batch.values).sqrt()


def in_place(batch):
    return batch.values.exp().mul_(2)


class Cue(gymnasium.Env):
    """Shows one of three cues, and three steps later rewards the action that names it."""

    observation_space = gymnasium.spaces.Box(0, 1, (3,))
    action_space = gymnasium.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = self.np_random.integers(3), 0
        return np.eye(3, dtype=np.float32)[self.cue], {}

    def step(self, action):
        self.steps += 1
        done = self.steps == 3
        return np.zeros(3, np.float32), float(done and action == self.cue - 1), done, False, {}


if "Cue-v0" not in gymnasium.registry:
    gymnasium.register("Cue-v0", Cue)


class Attending(nn.Module):
    """Each number of an observation is a token."""

    def __init__(self, obs_size):
        super().__init__()
        self.places, self.mix = nn.Parameter(torch.randn(obs_size, 4)), nn.Linear(4, 12)

    def forward(self, obs):
        query, key, value = self.mix(obs[:, None, :, None] * self.places).chunk(3, -1)
        return nn.functional.scaled_dot_product_attention(query, key, value).flatten(1)
