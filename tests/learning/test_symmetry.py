"""Tied weights: mirrored observations give mirrored actions, before and after learning."""

import dataclasses

import numpy as np
import pytest
import torch

from sf_brax.hardware.threads import Threads
from sf_brax.nn.actor import Actor
from sf_brax.physics.mirror import Swap
from tests.learning.batches import CPU, KINDS, SHAPE, collect, make_learner

KINDS = {name: kind for name, kind in KINDS.items() if not kind[0].choices}
KINDS |= {"shared": (SHAPE, {}), "gru": (SHAPE, {"use_rnn": True, "rnn_size": 5})}


def random_swap(size, rng):
    order, sources, signs = rng.permutation(size), np.arange(size), rng.choice([-1, 1], size)
    for a, b in order[: size // 3 * 2].reshape(-1, 2):
        sources[a], sources[b], signs[b] = b, a, signs[a]
    return Swap(tuple(sources), tuple(signs))


def mirrored_shape(shape):
    rng, sizes = np.random.default_rng(0), (shape.actor_obs_size, shape.privileged_size)
    obs = Swap.joined(*(random_swap(size, rng) for size in sizes))
    actions = random_swap(shape.action_size, rng)
    mirror = Swap.joined(obs, actions)(np.arange(1, shape.obs_size + shape.action_size + 1))
    return dataclasses.replace(shape, mirror=tuple(mirror.tolist())), obs, actions


def flipped(swap, rows):
    return torch.from_numpy(swap(rows.mT.numpy())).mT


def played(model, observations):
    """The sampled actions and the values along a sequence, given the noise."""
    layout, agents = model.layout, observations[0][0].shape[1]
    actor, state = Actor(layout, agents, CPU, Threads()), torch.zeros(layout.state_size, agents)
    actor.load(model.params, model.input_transform())
    for obs, noise in observations:
        head, actions = torch.zeros(layout.policy_size + 1, agents), noise.clone()
        actor.act(obs.contiguous(), actions, torch.zeros(agents), head, state)
    return actions, head[-1]


def lopsidedness(learner, obs, actions):
    rng, sizes = torch.Generator().manual_seed(9), (len(obs.signs), len(actions.signs))
    steps = [[torch.randn(size, 16, generator=rng) for size in sizes] for _ in range(3)]
    action, value = played(learner.model, steps)
    images = [(flipped(obs, x), flipped(actions, noise)) for x, noise in steps]
    image, its_value = played(learner.model, images)
    assert value.std() > 1e-4
    return max((flipped(actions, action) - image).abs().max(), (value - its_value).abs().max())


@pytest.mark.parametrize("with_soap", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_the_policy_stays_symmetric_as_it_learns_from_lopsided_data(kind, with_soap):
    (shape, obs, actions), flags = mirrored_shape(KINDS[kind][0]), KINDS[kind][1]
    flags = flags | {"shape": shape, "with_soap": with_soap}
    learner = make_learner(symmetry=True, **flags)
    before = learner.model.params.clone()
    for update in range(3):
        assert lopsidedness(learner, obs, actions) < 1e-5
        collect(learner, update)
        learner.prepare(update)
        learner.update()
    assert (learner.model.params - before).abs().max() > 1e-3
    assert learner.gradients_by == "fused"
    assert lopsidedness(make_learner(**flags), obs, actions) > 1e-2


def test_an_update_is_that_of_the_batch_and_its_image_together():
    shape, obs, actions = mirrored_shape(KINDS["privileged"][0])
    flags = {"shape": shape, "num_batches_per_epoch": 1, "num_epochs": 2, "async_rl": True}
    flags |= {"normalize_returns": False, "normalize_input": False, "adam_eps": 1e-3}
    tied, doubled = make_learner(symmetry=True, **flags), make_learner(env_agents=24, **flags)
    doubled.model.params.copy_(before := tied.model.params.clone())
    collect(tied, 0)
    swaps = {"obs": obs, "timeout_obs": obs, "actions": actions}
    for name in (*swaps, "log_probs", "outcomes"):
        rows = getattr(tied.batch, name)
        image = flipped(swaps[name], rows) if name in swaps else rows
        getattr(doubled.batch, name).copy_(torch.cat([rows, image], -1))
    for learner in (tied, doubled):
        learner.update()
    steps = [learner.model.params - before for learner in (tied, doubled)]
    assert (steps[0] - steps[1]).norm() < 0.01 * steps[1].norm()


def test_the_statistics_are_those_of_the_observations_and_their_images():
    shape, obs, _ = mirrored_shape(SHAPE)
    rows = torch.randn(5, 500, generator=torch.Generator().manual_seed(0)).cumsum(0) + 2
    symmetry = make_learner(shape=shape, symmetry=True).model.symmetry
    both = torch.cat([rows, flipped(obs, rows)], 1)
    got = symmetry.moments(rows.mean(1), rows.var(1, correction=0))
    torch.testing.assert_close(got, (both.mean(1), both.var(1, correction=0)))
