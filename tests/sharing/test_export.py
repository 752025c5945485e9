"""The ONNX file under onnxruntime, against a torch model that is built from the checkpoint."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from sf_brax import export
from sf_brax.config.learning import ModelSettings
from sf_brax.envs.shape import EnvShape
from sf_brax.hardware.threads import Threads
from sf_brax.nn.actor import Actor
from sf_brax.nn.layout import OBS_STATISTICS, Layout
from sf_brax.policy.trained import find_trained
from sf_brax.runs import checkpoint_bytes, config_file
from tests.learning.batches import KINDS, PRIVILEGED, RNN, SHAPE, captured, collect, make_learner

onnxruntime = pytest.importorskip("onnxruntime")
onnx = pytest.importorskip("onnx")

_MODEL = {"encoder_mlp_layers": (32, 16)}


def write_run(folder, settings):
    """A run with random weights, in Sample Factory's form: no keys of ours, a NumPy best."""
    model = {k: v for k, v in (_MODEL | settings).items() if not k.startswith("clamp")}
    generator, weights = torch.Generator().manual_seed(0), {}
    for name, shape in Layout(ModelSettings(**model), 17, 6).shapes().items():
        weights[name] = torch.randn(shape, generator=generator) * 1.5 / shape[-1] ** 0.5
        if "normalizer" in name:
            weights[name] = weights[name].double().abs() * 9 + 0.01
    saved = {
        "train_step": 1,
        "env_steps": 8,
        "model": dict(sorted(weights.items())),
        "optimizer": {},
    }
    (folder / "checkpoint_p0").mkdir(parents=True)
    path = folder / "checkpoint_p0" / "checkpoint_000000001_8.pth"
    torch.save(saved | {"best_performance": np.float32(1)}, path)
    (folder / "config.json").write_text(json.dumps({"env": "walker2d", **_MODEL, **settings}))
    return weights


def save_learner(folder, shape, flags):
    learner = make_learner(shape=shape, **flags)
    collect(learner, 0)
    learner.update()
    (folder / "checkpoint_p0").mkdir(parents=True)
    data = checkpoint_bytes.to_bytes(captured(learner, 8))
    (folder / "checkpoint_p0" / "checkpoint_000000001_8.pth").write_bytes(data)
    (folder / "config.json").write_text(json.dumps(config_file.document(learner.config, "", flags)))
    return learner


def literally(weights, settings, obs):
    x = obs.clamp(-100, 100) if settings.get("clamp_rew_obs") else obs
    x = (x - settings.get("obs_subtract_mean", 0)) / settings.get("obs_scale", 1)
    if settings.get("normalize_input", True):
        mean, var = (weights[f"{OBS_STATISTICS}running_{k}"].float() for k in ("mean", "var"))
        x = ((x - mean) / (var + 1e-5).sqrt()).clamp(-5, 5)
    activate = getattr(nn.functional, settings.get("nonlinearity", "elu"))
    for name in (key.removesuffix(".weight") for key in weights if key.endswith(".weight")):
        if not name.startswith("critic"):
            x = nn.functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])
            x = x if name.startswith("action") else activate(x)
    if scale := settings.get("continuous_tanh_scale"):
        x = scale * torch.tanh(x / scale)
    return x.clamp(-1, 1) if settings.get("clamp_actions") else x


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"nonlinearity": "relu", "decoder_mlp_layers": (24, 8)},
        {"nonlinearity": "tanh", "continuous_tanh_scale": 0.7, "normalize_returns": False},
        {"obs_scale": 3.0, "obs_subtract_mean": 0.5, "clamp_actions": True},
        {
            "normalize_input": False,
            "obs_scale": 90.0,
            "obs_subtract_mean": 2,
            "clamp_rew_obs": True,
        },
        {"encoder_mlp_layers": ()},
    ],
    ids=str,
)
def test_every_model_setting_and_batch_size(call, tmp_path, settings):
    weights = write_run(tmp_path / "theirs", settings)
    call(export, "--experiment theirs --output out/policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "out" / "policy.onnx")
    for batch in (1, 7, 1000):
        obs = torch.randn(batch, 17, generator=torch.Generator().manual_seed(batch))
        obs[:, :2] *= 80  # past the clamps
        (actions,) = session.run(["actions"], {"obs": obs.numpy()})
        np.testing.assert_allclose(actions, literally(weights, settings, obs), rtol=0, atol=1e-5)


_OWN = "tests.learning.own_code:"


@pytest.mark.parametrize(
    ("shape", "flags"),
    [
        *KINDS.values(),
        (SHAPE, {"custom_encoder": _OWN + "Attending"}),
        (SHAPE, {"custom_encoder": _OWN + "Fourier", "decoder_mlp_layers": (4,)}),
        (
            PRIVILEGED,
            {
                "custom_encoder": f"{Path(__file__).parents[2]}/examples/own_model.py:Residual",
                **RNN,
            },
        ),
    ],
    ids=[*KINDS, "attention", "own", "own with memory"],
)
def test_every_kind_of_model_acts_as_in_training(call, tmp_path, shape, flags):
    learner = save_learner(tmp_path / "walker2d", shape, flags)
    call(export, "--env walker2d")
    session = onnxruntime.InferenceSession(tmp_path / "walker2d" / "policy.onnx")
    model, generator = learner.model, torch.Generator().manual_seed(0)
    actor = Actor(model.layout, 9, torch.device("cpu"), Threads())
    actor.load(model.params, model.input_transform())
    state, size = torch.zeros(model.layout.state_size, 9), model.layout.towers[0].state_size
    memory = {"state": np.zeros((9, size), np.float32)} if size else {}
    ports = [(port.name, port.shape) for port in (*session.get_inputs(), *session.get_outputs())]
    sizes = {"obs": shape.actor_obs_size, "state": size, "actions": 3, "next_state": size}
    assert ports == [(name, ["batch", width]) for name, width in sizes.items() if width]
    (opset,) = onnx.load(tmp_path / "walker2d" / "policy.onnx").opset_import
    assert opset.version == (14 if "Attending" in flags.get("custom_encoder", "") else 13)
    for obs in 4 * torch.randn(4, shape.obs_size, 9, generator=generator):
        actions, *states = session.run(
            None, {"obs": obs[: shape.actor_obs_size].T.numpy(), **memory}
        )
        memory = dict(zip(memory, states, strict=True))
        assert actions.dtype == (np.int64 if shape.choices else np.float32)
        np.testing.assert_allclose(actions, actor.likeliest(obs, state).T, rtol=0, atol=1e-5)


def test_a_gymnasium_policy_acts_in_the_envs_own_units(call, tmp_path):
    flags = {
        "env": "gymnasium:Pendulum-v1",
        "policy_init_gain": 3.0,
        "policy_initialization": "orthogonal",
    }
    model = save_learner(tmp_path / "swing", EnvShape(3, 1, ()), flags).model
    call(export, "--experiment swing")
    actor, obs = (
        Actor(model.layout, 200, torch.device("cpu"), Threads()),
        torch.linspace(-4, 6, 200).repeat(3, 1),
    )
    actor.load(model.params, model.input_transform())
    wanted = (2 * actor.likeliest(obs)).clamp(-2, 2).T  # its torque is bounded by 2
    assert 0 < (wanted.abs() == 2).sum() < 200
    session = onnxruntime.InferenceSession(tmp_path / "swing" / "policy.onnx")
    np.testing.assert_allclose(session.run(None, {"obs": obs.T.numpy()})[0], wanted, atol=1e-4)


def test_an_encoder_that_onnx_lacks_is_explained(call, tmp_path):
    save_learner(tmp_path / "walker2d", SHAPE, {"custom_encoder": _OWN + "cannot_export"})
    assert "special_erfcx" in call(export, "--env walker2d", 2)


def test_it_acts_as_enjoy_does(call, run):
    call(export, "--env walker2d")
    session, cpu = onnxruntime.InferenceSession(run / "policy.onnx"), torch.device("cpu")
    assert session.get_modelmeta().custom_metadata_map["env"] == "walker2d"
    model = find_trained({"env": "walker2d", "train_dir": str(run.parent)}).model(cpu)
    actor, obs, actions = (
        Actor(model.layout, 64, cpu, Threads()),
        torch.randn(17, 64),
        torch.zeros(6, 64),
    )
    actor.load(model.params, model.input_transform())
    actor.act(obs, actions, torch.zeros(64), torch.zeros(7, 64))
    np.testing.assert_allclose(session.run(None, {"obs": obs.T.numpy()})[0], actions.T, atol=1e-5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--experiment walker3d", "Did you mean --experiment=walker2d?"),
        ("--env walker2d --output walker2d", "is a folder"),
        ("--env walker2d --output walker2d/config.json", "would replace"),
        ("--env walker2d --output walker2d/config.json/policy.onnx", "Not a directory"),
        ("--env walker2d --encoder_mlp_layers 5", "another shape"),
        ("--env walker2d --policy_index 1", "--policy_index may be 0"),
    ],
)
def test_bad_input(call, run, disk, flags, message):
    before = disk()
    assert message in call(export, flags, 2)
    assert disk() == before
