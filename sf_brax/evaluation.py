"""Plays a checkpoint's policy for a fixed number of episodes."""

import torch

from sf_brax.algo import checkpoint
from sf_brax.algo.layout import Layout
from sf_brax.algo.model import Model
from sf_brax.algo.player import Player
from sf_brax.config.settings import Config
from sf_brax.envs.create import open_envs
from sf_brax.hardware.threads import Threads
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
        settings.spec, settings.env_engine, agents, settings.episode_length, device, Threads()
    )
    layout = Layout.of(config.model, envs.shape)
    found.check_shapes(layout.shapes())
    model = Model(layout, device)
    model.load(checkpoint.from_bytes(found.data)["model"])
    player = Player(envs, model, Threads())
    return player.play(episodes, seed, deterministic, lambda steps: steps < max_steps).returns
