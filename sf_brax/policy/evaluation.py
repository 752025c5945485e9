"""Plays a checkpoint's policy for a fixed number of episodes."""

import torch

from sf_brax.config.settings import Config
from sf_brax.envs.create import open_envs
from sf_brax.envs.spec import EnvSpec
from sf_brax.hardware.threads import Threads
from sf_brax.nn.layout import Layout
from sf_brax.nn.model import Model
from sf_brax.policy.player import Player
from sf_brax.runs import checkpoint_bytes
from sf_brax.runs.checkpoint_files import Found


def play(
    config: Config,
    found: Found,
    on_gpu: bool,
    agents: int,
    episodes: int,
    max_steps: int,
    seed: int,
    deterministic: bool,
) -> list[float]:
    """The episodes' returns."""
    device, settings = torch.device("cuda:0" if on_gpu else "cpu"), config.env
    envs = open_envs(
        EnvSpec.of(settings),
        settings.env_engine,
        agents,
        settings.episode_length,
        device,
        Threads(),
    )
    envs.set_parameters(found.parameters(envs.shape))
    layout = Layout.of(config.model, envs.shape)
    found.check_shapes(layout.shapes())
    model = Model(layout, device)
    model.load(checkpoint_bytes.from_bytes(found.data)["model"])
    player = Player(envs, model, Threads())
    return player.play(episodes, seed, deterministic, lambda steps: steps < max_steps).returns
