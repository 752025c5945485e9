"""The user's encoder and loss term, against the built-in ones that they imitate."""

import re

import pytest
import torch

from sf_brax.algorithms.ppo.trial import try_own_code
from sf_brax.algorithms.summaries import as_floats
from sf_brax.errors import UsageError
from sf_brax.nn.layout import Layout
from sf_brax.settings.resolve import resolve
from tests.learning.batches import FLAGS, SHAPE, collect, make_learner

OWN = "tests.learning.own_code:"


def trained(learner):
    for seed in range(2):
        collect(learner, seed, timeouts=True)
        learner.update()
    return list(learner.model.named().values())


@pytest.mark.parametrize(
    "flags",
    [{"env_agents": 800}, {"actor_critic_share_weights": False, "use_rnn": True, "rnn_size": 4}],
)
def test_an_encoder_that_copies_the_built_in_one_learns_the_same(flags):
    flags = flags | {"num_epochs": 2, "async_rl": True}
    built_in = make_learner(**flags)
    own = make_learner(custom_encoder=OWN + "mlp", threads=2, **flags)
    pairs = zip(own.model.named().values(), built_in.model.named().values(), strict=True)
    for target, source in pairs:
        target.copy_(source)
    torch.testing.assert_close(trained(own), trained(built_in), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["entropy_bonus", "mean_entropy_bonus"])
def test_a_term_that_copies_the_entropy_bonus_learns_the_same(name):
    own, built_in = make_learner(extra_loss=OWN + name), make_learner(exploration_loss_coeff=0.3)
    torch.testing.assert_close(trained(own), trained(built_in), rtol=1e-4, atol=1e-5)
    ours, theirs = as_floats(own.scalars()), as_floats(built_in.scalars())
    assert ours["extra_loss"] == pytest.approx(theirs["exploration_loss"], rel=1e-4)
    assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-3)


@pytest.mark.parametrize("term", [None, OWN + "reconstruction"])
def test_only_weights_with_a_gradient_move_and_the_seed_draws_them_all(term):
    learner = make_learner(custom_encoder=OWN + "Fourier", extra_loss=term)
    before = {name: x.clone() for name, x in learner.model.named().items()}
    trained(learner)
    still = {name for name, x in learner.model.named().items() if torch.equal(x, before[name])}
    unused = () if term else ("rebuild.weight", "rebuild.bias")
    assert still == {f"encoder.{name}" for name in ("frequencies", "phase", *unused)}
    model = learner.model
    other = type(model)(model.layout, model.params.device, seed=1).named()
    assert not torch.equal(other["encoder.frequencies"], before["encoder.frequencies"])


@pytest.mark.parametrize(
    ("flag", "name", "message"),
    [
        ("custom_encoder", "Furier", "Did you mean Fourier?"),
        ("custom_encoder", "needs_more", "It must take one argument"),
        ("custom_encoder", "not_a_module", "must be a torch.nn.Module"),
        ("custom_encoder", "wrong_width", "shape [batch, 5], it failed with RuntimeError"),
        ("custom_encoder", "one_feature", "not a float32 tensor of shape [5]"),
        ("custom_encoder", "squeezes", "of shape [1, features]"),
        ("custom_encoder", "mixes_samples", "must depend on it alone"),
        ("custom_encoder", "is_random", "must depend on it alone"),
        ("custom_encoder", "takes_logs", "returns NaN"),
        ("extra_loss", "misspelt", "own_code.py, line"),
        ("extra_loss", "per_action", "not a float32 tensor of shape [36, 3]"),
        ("extra_loss", "a_number", "not a float"),
        ("extra_loss", "infinite_slope", "NaN or infinite"),
        ("extra_loss", "in_place", "inplace operation"),
    ],
)
def test_a_mistake_is_explained(flag, name, message):
    config = resolve(FLAGS | {flag: OWN + name})
    with pytest.raises(UsageError, match=f"--{flag}.*{re.escape(message)}"):
        try_own_code(config, Layout.of(config.model, SHAPE))
