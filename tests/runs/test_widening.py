"""`--init_from` a run that had fewer observations."""

import re

import numpy as np
import pytest
import torch

import sf_brax
from sf_brax.config.learning import ModelSettings
from sf_brax.envs.shape import EnvShape, Observed
from sf_brax.hardware.threads import Threads
from sf_brax.nn.actor import Actor
from sf_brax.nn.layout import OBS_STATISTICS, Layout
from sf_brax.nn.model import Model
from sf_brax.nn.widening import Widening
from sf_brax.runs.formats import ENV_SIZES
from tests.envs import tunable

CPU = torch.device("cpu")
SIZES = {"a": 2, "b": 3, "c": 1, "d": 4, "e": 2}


def shape_of(actor, critic=""):
    """Each letter is a group."""
    entries = tuple(Observed(name, "", SIZES[name]) for name in actor + critic)
    sizes = [sum(SIZES[name] for name in side) for side in (actor + critic, critic)]
    return EnvShape(sizes[0], 2, (), privileged_size=sizes[1], observed=entries)


def record_of(shape):
    sizes = {name: getattr(shape, name) for name in ENV_SIZES}
    return {"sizes": sizes, "observed": [list(entry) for entry in shape.observed]}


def head_of(model, shape, groups):
    actor = Actor(model.layout, 6, CPU, Threads(), critic=True)
    actor.load(model.params, model.input_transform())
    obs = torch.cat([groups[entry.group] for entry in shape.observed])
    head, state = (
        torch.zeros(model.layout.policy_size + 1, 6),
        torch.ones(model.layout.state_size, 6),
    )
    actor.act(obs, torch.zeros(2, 6), torch.zeros(6), head, state)
    return head


@pytest.mark.parametrize(
    ("settings", "old", "new"),
    [
        ({}, ("bd",), ("dabc",)),
        ({"actor_critic_share_weights": False}, ("b",), ("ab", "cbd")),
        ({}, ("ab", "bd"), ("ba", "edb")),
        ({"encoder_mlp_layers": ()}, ("a", "c"), ("ea", "cd")),
        ({"encoder_mlp_layers": (), "use_rnn": True, "rnn_size": 8}, ("b",), ("eb",)),
    ],
)
def test_a_widened_model_acts_and_values_as_before(settings, old, new):
    torch.manual_seed(0)
    settings, old, new = ModelSettings(**settings), shape_of(*old), shape_of(*new)
    before, after = (Model(Layout.of(settings, shape), CPU, 3) for shape in (old, new))
    before.obs_statistics.mean.normal_()
    before.obs_statistics.var.uniform_(0.5, 2)
    after.load(Widening.of(settings, record_of(old), new).widened(before.named()))
    groups = {name: torch.randn(size, 6) for name, size in SIZES.items()}
    torch.testing.assert_close(head_of(after, new, groups), head_of(before, old, groups))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            record_of(shape_of("ab")),
            shape_of("ad"),
            "actor read 'b', of 3 numbers, which is missing",
        ),
        (record_of(shape_of("a", "c")), shape_of("ac", "d"), "critic read 'c'"),
        (
            {"sizes": record_of(shape_of("a"))["sizes"]},
            EnvShape(5, 2, (), observed=(Observed("state", "", 5),)),
            "read 'state', of 2 numbers, which has 5 numbers here",
        ),
    ],
)
def test_an_observation_that_is_gone_or_resized_is_named(old, new, message):
    with pytest.raises(sf_brax.UsageError, match=re.escape(message)):
        Widening.of(ModelSettings(), old, new)


@pytest.mark.slow
def test_rough_starts_from_flat(train_alone, tmp_path, latest):
    flat, rough = (f"{tunable.__file__}:{name}" for name in ("Flat", "Rough"))
    train_alone(env=flat, train_for_env_steps=20_000).succeed()
    still = {"learning_rate": 1e-9, "lr_schedule": "constant", "train_for_env_steps": 0}
    run = train_alone(env=rough, init_from="Flat", **still).succeed()
    assert "4 new observations start at weight 0" in run.log
    places = np.random.default_rng(0).uniform(-1, 1, (9, 2)).astype("f4")
    actions = sf_brax.load_policy(tmp_path / "Rough")(np.hstack([7 + 0.01 * places, places]))
    np.testing.assert_allclose(actions, sf_brax.load_policy(tmp_path / "Flat")(places), atol=0.03)
    mean, var = (latest("Rough")["model"][f"{OBS_STATISTICS}running_{x}"] for x in ("mean", "var"))
    assert (mean[:2] - 7).abs().max() < 0.01 and var[:2].max() < 1e-4
    back = train_alone(env=flat, init_from="Rough", experiment="back")
    assert back.wait() == 2 and "read 'state/heights', of 2 numbers, which is missing" in back.log
