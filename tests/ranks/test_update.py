"""Ranks that share a batch make the update that one rank makes on all of it."""

import multiprocessing

import numpy as np
import pytest
import torch
from torch.distributed import TCPStore

from sf_brax.config.rank import Rank
from sf_brax.envs.shape import Outcome
from sf_brax.nn.normaliser import masked_moments
from sf_brax.nn.ranks import Ranks
from sf_brax.workers.collective import Collective
from sf_brax.workers.job import RankGroup
from tests.learning.batches import collect, make_learner

AGENTS, MINIBATCHES = 16, 2
CASES = [
    {"async_rl": False, "lr_schedule": "kl_adaptive_minibatch"},
    {"async_rl": True, "learner_engine": "autograd", "exploration_loss_coeff": 0.01},
]


def train_beside_the_whole(rank, port, results):
    """Each rank also runs the one-rank learner, and takes its half of that one's batches."""
    torch.set_num_threads(1)
    group = RankGroup(Rank(rank, 2, "127.0.0.1", port, False, False, 0, 1), "test")
    collective, states = Collective(group, False, lambda: None), []
    mine = torch.arange(AGENTS).view(MINIBATCHES, 2, -1)[:, rank].flatten()
    for flags in CASES:
        whole = make_learner(env_agents=AGENTS, **flags)
        half = make_learner(env_agents=AGENTS // 2, ranks=collective, **flags)
        for seed in range(3):
            collect(whole, seed, timeouts=True)
            whole.batch.outcomes[1:4, Outcome.DIVERGED, seed] = 1  # on rank 0 only
            for name, tensor in vars(whole.batch).items():
                if isinstance(tensor, torch.Tensor):
                    getattr(half.batch, name).copy_(tensor[..., mine])
            whole.update()
            half.update()
        states.append([[x.numpy() for x in y.state_tensors()] for y in (whole, half)])
    results.put(states)


def test_two_ranks_on_halves_update_as_one_on_the_whole():
    store = TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    context = multiprocessing.get_context("spawn")
    results = context.Queue()
    for rank in range(2):
        args = (rank, store.port, results)
        context.Process(target=train_beside_the_whole, args=args, daemon=True).start()
    first, second = results.get(timeout=200), results.get(timeout=200)
    untrained = make_learner().model.params.numpy()
    for (whole, half), (_, other_half) in zip(first, second, strict=True):
        assert np.abs(whole[0] - untrained).max() > 1e-3
        for wanted, got, other in zip(whole, half, other_half, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=2e-6)
            np.testing.assert_array_equal(got, other)


class Replayed(Ranks):
    """Adds what the other parts would send."""

    def __init__(self, count):
        self.count, self.sent = count, []

    def add_up(self, *tensors):
        self.sent.append([tensor.clone() for tensor in tensors])
        for tensor, *parts in zip(tensors, *self.sent, strict=True):
            tensor.copy_(sum(parts))


@pytest.mark.parametrize("seed", range(20))
def test_pooled_moments_are_those_of_all_samples(seed):
    random = np.random.default_rng(seed)
    count = int(random.integers(2, 6))
    x = random.normal(random.normal(0, 100), 3, (count, 7)).astype(np.float32)
    kept = random.random(x.shape) < random.random((count, 1))  # some ranks keep one, or none
    kept[-1, :2] = True
    ranks = Replayed(count)
    for values, mask in zip(torch.from_numpy(x), torch.from_numpy(kept).float(), strict=True):
        mean, var, total = ranks.pooled(*masked_moments(values, mask))
    wanted = x[kept].astype(float)
    assert total == len(wanted)
    assert mean.item() == pytest.approx(wanted.mean(), rel=1e-5)
    assert var.item() == pytest.approx(wanted.var(ddof=1), rel=1e-3)
