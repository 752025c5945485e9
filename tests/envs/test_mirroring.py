"""An env's own mirror map, from its method to an exported policy."""

import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sf_brax.envs.mirroring import mirror_of
from sf_brax.envs.shape import Observed
from tests.envs import toys

SIZES = {"state": 3, "secret": 2, "unread": 4}
TEMPLATE = {name: jax.ShapeDtypeStruct((size,), np.float32) for name, size in SIZES.items()}
STATE, SECRET = Observed("state", "", 3), Observed("secret", "", 2)


def probed(state, action=lambda x: -x):
    def mirrored(obs, act):
        return {"state": state(obs), "secret": obs["secret"][::-1]}, action(act)

    env = SimpleNamespace(action_size=1, mirrored=mirrored)
    return mirror_of(env, TEMPLATE, ([STATE], [SECRET, STATE]))


def test_each_network_gets_the_map_of_its_own_rows():
    mirror, problem = probed(lambda obs: obs["state"][::-1].at[1].mul(-1))
    assert (mirror, problem) == ((3, -2, 1, 5, 4, 8, -7, 6, -9), "")


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (lambda obs: obs["state"] * 0.9, "only reorder and negate"),
        (lambda obs: obs["state"][:2], "only reorder and negate"),
        (lambda obs: obs["unread"][:3], "what each network reads"),
        (lambda obs: jnp.roll(obs["state"], 1), "must be the original"),
        (lambda obs: jnp.sort(obs["state"]), "depend on the values"),
        (lambda obs: obs["stat"], r"KeyError: 'stat' \(.*test_mirroring.py, line"),
    ],
)
def test_what_is_no_mirror_is_explained(state, message):
    mirror, problem = probed(state)
    assert not mirror and re.search(message, problem)


def test_the_exported_policy_is_symmetric_and_untied_weights_are_never_tied(
    train_alone, command, tmp_path
):
    onnxruntime = pytest.importorskip("onnxruntime")
    flags = {"env": f"{toys.__file__}:Sided", "with_soap": True, "anneal_half_life": 3000}
    for frames in (3000, 6000):
        train_alone(**flags, symmetry=True, train_for_env_steps=frames).succeed()
    command("sf_brax.export", {"train_dir": tmp_path, "experiment": "Sided"}).succeed()
    policy = onnxruntime.InferenceSession(tmp_path / "Sided" / "policy.onnx")
    obs = np.random.default_rng(0).uniform(-1, 1, (50, 2)).astype(np.float32)
    actions, images = (policy.run(["actions"], {"obs": x})[0] for x in (obs, -obs[:, ::-1]))
    np.testing.assert_allclose(images, -actions[:, ::-1], atol=1e-6)
    assert (actions * obs).sum(1).mean() < -0.05  # homewards

    train_alone(**flags, symmetry=False, train_for_env_steps=7000).succeed()
    refused = train_alone(**flags, symmetry=True, train_for_env_steps=9000)
    assert refused.wait() == 2 and "was trained without --symmetry" in refused.log


def test_an_env_without_a_mirror_is_refused_before_it_makes_a_folder(train, tmp_path):
    run = train(symmetry=True)
    assert run.wait() == 2 and "walker2d has none: it has no method mirrored" in run.log
    assert not list(tmp_path.iterdir())
