"""An evaluation plays a checkpoint's policy for a fixed number of episodes."""

import logging

import torch

from sf_brax.envs.batch import EnvBatch
from sf_brax.envs.create import open_envs
from sf_brax.envs.specify import env_spec
from sf_brax.hardware.limits import usable_cores
from sf_brax.hardware.threads import Threads
from sf_brax.policy.measuring import Measured, Meter
from sf_brax.policy.player import Player
from sf_brax.policy.trained import Trained

log = logging.getLogger(__name__)
_AGENTS_PER_THREAD = 16  # at least


def envs_for(trained: Trained, on_gpu: bool, agents: int) -> EnvBatch:
    device, settings = torch.device("cuda:0" if on_gpu else "cpu"), trained.config.env
    sizes = agents, settings.episode_length
    threads = Threads(min(usable_cores(), -(-agents // _AGENTS_PER_THREAD)), steady=False)
    return open_envs(env_spec(settings), settings.env_engine, *sizes, device, threads)


def player_of(trained: Trained, envs: EnvBatch) -> Player:
    """Make a player, with the env's parameters as training had left them."""
    envs.set_parameters(trained.found.parameters(envs.shape))
    return Player(envs, trained.model(envs.device, envs.shape), Threads(), trained.command)


def play(
    trained: Trained,
    on_gpu: bool,
    agents: int,
    episodes: int,
    max_steps: int,
    seed: int,
    deterministic: bool,
) -> list[float]:
    """Play the episodes, and return their returns."""
    player = player_of(trained, envs_for(trained, on_gpu, agents))
    return player.play(episodes, seed, deterministic, lambda steps: steps < max_steps).returns


def measure(
    trained: Trained, on_gpu: bool, episodes: int, seed: int, deterministic: bool, keeps_steps: bool
) -> Measured:
    trained.model(torch.device("cpu"))  # refuses a bad file before the env is compiled
    envs = envs_for(trained, on_gpu, episodes)
    if (parts := len(envs.shape.parts)) > episodes:
        log.info("Playing %d episodes, which is one for each clip.", episodes := parts)
        envs = envs_for(trained, on_gpu, episodes)
    meter = Meter(envs, keeps_steps)
    player_of(trained, envs).play(episodes, seed, deterministic, lambda _: True, meter)
    envs.close()
    return meter.result()
