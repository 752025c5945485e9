"""Plays a checkpoint's policy for a fixed number of episodes."""

import torch

from sf_brax.algo import checkpoint
from sf_brax.algo.actor import Actor, draw_noise
from sf_brax.algo.layout import Layout
from sf_brax.algo.learner import seeded
from sf_brax.algo.model import Model
from sf_brax.config.settings import Config
from sf_brax.envs.create import open_envs
from sf_brax.envs.shape import ENDINGS, Outcome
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
    """The episodes' returns. Each agent plays its own share, so short ones are not favoured."""
    device, settings = torch.device("cuda:0" if on_gpu else "cpu"), config.env
    envs = open_envs(
        settings.spec, settings.env_engine, agents, settings.episode_length, device, Threads()
    )
    layout = Layout(config.model, envs.shape.obs_size, envs.shape.action_size)
    found.check_shapes(layout.shapes())
    model = Model(layout, device)
    model.load(checkpoint.from_bytes(found.data)["model"])
    actor = Actor(layout, agents, device, Threads())
    actor.load(model.params, model.input_transform())

    obs, generator = envs.reset([seed]), seeded(device, seed)
    actions, head = envs.rows(layout.action_size), envs.rows(layout.action_size + 1)
    outcome, log_probs = envs.rows(envs.shape.outcome_rows), envs.rows(1)[0]
    step = envs.bind(actions, obs, torch.zeros_like(obs), outcome)
    owed = episodes // agents + (torch.arange(agents, device=device) < episodes % agents)
    returns: list[float] = []
    for _ in range(max_steps):
        if deterministic:
            actions.zero_()
        else:
            draw_noise(actions, log_probs, generator)
        actor.act(obs, actions, log_probs, head)
        step()
        counted = outcome[ENDINGS].any(0) & (owed > 0)
        owed -= counted.long()
        returns += outcome[Outcome.EPISODE_RETURN, counted].tolist()
        if len(returns) == episodes:
            break
    return returns
