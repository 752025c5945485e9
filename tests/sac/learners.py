"""A small SAC learner, and seeded batches for it."""

import torch

from sf_brax.algorithms.protocol import Setup
from sf_brax.algorithms.sac.algorithm import SoftActorCritic
from sf_brax.envs.shape import Outcome
from sf_brax.hardware.threads import Threads
from sf_brax.runs.replay import Replay
from sf_brax.settings.resolve import resolve
from tests.learning.batches import CPU, SHAPE

FLAGS = {"env": "walker2d", "algo": "SAC", "preset": "reference", "seed": 0, "async_rl": False}
FLAGS |= {"env_agents": 12, "rollout": 6, "updates_per_frame": 4 / 72, "batch_size": 40}
FLAGS |= {"encoder_mlp_layers": (19, 8), "replay_size": 200, "replay_warmup": 0}


def make_sac(device=CPU, threads=1, shape=SHAPE, **flags):
    config = resolve(FLAGS | flags)
    replay = Replay(config, shape)
    learner = SoftActorCritic(Setup(config, shape, device, Threads(threads), replay=replay))
    replay.close()
    return learner


def fill(batch, seed, timeouts=False):
    """With `timeouts`, an agent may run out of time at the third step, or blow up at any."""
    rng = torch.Generator().manual_seed(seed)

    def noise(like):
        return torch.randn(like.shape, generator=rng)

    batch.obs.copy_(1 + 2 * noise(batch.obs))
    batch.timeout_obs.copy_(noise(batch.timeout_obs))
    batch.actions.copy_(noise(batch.actions).tanh())
    outcomes, fate = torch.zeros(batch.outcomes.shape), noise(batch.log_probs)
    outcomes[:, Outcome.REWARD] = noise(fate)
    outcomes[:, Outcome.TERMINATED] = fate < -1.2
    if timeouts:
        outcomes[:, Outcome.DIVERGED] = fate > 1.5
        outcomes[2, Outcome.TRUNCATED] = fate[2].abs() < 0.6
    batch.outcomes.copy_(outcomes)


def train(learner, updates, first=0):
    for update in range(first, first + updates):
        fill(learner.batch, update)
        learner.prepare(update * learner.config.batch.samples)
        learner.update()
