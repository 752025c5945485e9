"""Which agents' episodes are cut short, to vary what a batch holds.

A cut is a time limit, so its return is bootstrapped. Such an episode is never reported.
"""

import torch
from torch import Tensor

from sf_brax.config.settings import Config

_WHOLE_EVERY = 8  # of the agents, so that there are still episodes to report


def agents_to_cut(config: Config, rollouts: int) -> Tensor | None:
    """A mark for each of a sampler's agents, after it has made that many rollouts."""
    env, length = config.env, config.batch.rollout
    per_episode = env.episode_length // (env.action_repeat * length)
    is_staggering = env.stagger_episodes and rollouts < per_episode
    if not (rollouts and (is_staggering or env.practice_frames)):
        return None
    agents = torch.arange(env.env_agents)
    cut = (agents * per_episode // env.env_agents == rollouts) & is_staggering
    if env.practice_frames:
        turns = (agents + agents // _WHOLE_EVERY + rollouts) % -(-env.practice_frames // length)
        cut |= (turns == 0) & (agents % _WHOLE_EVERY > 0)
    return cut
