"""Distillation: its gradient against the definition, and a student's run from start to export."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import torch

import sf_brax
from benchmarks.harness import scalars
from sf_brax import export, train
from sf_brax.algorithms.distillation.algorithm import Distillation
from sf_brax.algorithms.protocol import Setup
from sf_brax.config.learning import ModelSettings
from sf_brax.envs.shape import EnvShape
from sf_brax.nn.layout import Layout
from sf_brax.nn.model import Model
from sf_brax.settings.resolve import resolve
from tests.tasks.conftest import ENV

CPU = torch.device("cpu")


def means(weights, obs, prefix):
    """Of an actor with one hidden layer and no normaliser."""
    hidden, head = (
        f"{prefix}encoder.encoders.obs.mlp_head.0",
        "action_parameterization.distribution_linear",
    )
    x = torch.nn.functional.elu(obs @ weights[f"{hidden}.weight"].T + weights[f"{hidden}.bias"])
    return x @ weights[f"{head}.weight"].T + weights[f"{head}.bias"]


@pytest.mark.parametrize("engine", ["fused", "autograd"])
def test_the_gradient_is_that_of_the_squared_distance_to_the_teachers_action(engine):
    settings = {"encoder_mlp_layers": (8,), "normalize_input": False}
    teacher = Model(Layout(ModelSettings(**settings), 7, 3), CPU, seed=5)
    stored = {
        "settings": dataclasses.asdict(teacher.layout.model) | {"custom_encoder": "evil:Code"}
    }
    stored |= {"sizes": {"obs_size": 7, "action_size": 3}, "model": teacher.named()}
    sizes = {"env_agents": 16, "rollout": 4, "num_batches_per_epoch": 1, "num_epochs": 1}
    more = {"initial_stddev": 0.5, "learner_engine": engine, "precision": "fp32"}
    config = resolve({"env": "ant", **settings, **sizes, **more, "shuffle_minibatches": True})
    student = Distillation(
        Setup(config, EnvShape(12, 3, (), privileged_size=7), CPU, stored=stored)
    )
    for tensor in (student.batch.obs, student.batch.actions, student.batch.outcomes[:, 0]):
        tensor.normal_(generator=torch.Generator().manual_seed(0))
    weights = {k: x.clone().requires_grad_() for k, x in student.model.named().items()}
    student.prepare(0)
    student.update()

    obs = student.batch.obs[:-1].mT
    misses = means(weights, obs[..., :5], "actor_") - means(teacher.named(), obs[..., 5:], "")
    (misses / 0.5).square().sum(-1).mean().div(2).backward()
    for name, got in student.model.layout.named(student.gradients.gradient).items():
        wanted = weights[name].grad if weights[name].grad is not None else torch.zeros_like(got)
        torch.testing.assert_close(got, wanted, atol=1e-5, rtol=1e-3)
    assert student.gradients_by == engine


def test_a_student_learns_resumes_without_its_teacher_and_exports(
    pup, train_alone, latest, call, tmp_path
):
    flags = {"small": False, "experiment": "student", "device": "cpu", "diagnostics": False}
    train_alone(teacher="pup", encoder_mlp_layers="64,64", seed=2, **flags).succeed()
    teacher = sf_brax.load_policy(pup)
    shutil.rmtree(pup)
    longer = latest("student")["env_steps"] + 50_000
    assert "Loaded experiment" in train_alone(train_for_env_steps=longer, **flags).succeed().log
    errors = [x for _, x in scalars(tmp_path / "student")["train/imitation_error"]]
    assert errors[-1] < 0.4 * errors[0]

    student, envs = sf_brax.load_policy(tmp_path / "student"), sf_brax.make_env(ENV, 32)
    obs, _ = envs.reset(seed=0)
    for _ in range(40):
        obs, *_ = envs.step(student(obs[:, : student.obs_size]))
    wanted, got = teacher(obs), student(obs[:, : student.obs_size])
    assert (got - wanted).square().mean() < 0.15 * wanted.square().mean()
    call(export, "--experiment student")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "student/policy.onnx")
    (actions,) = session.run(None, {"obs": obs[:, : student.obs_size].numpy()})
    np.testing.assert_allclose(actions, got, atol=1e-4)


@pytest.mark.slow
def test_a_privileged_teacher_trains_a_recurrent_student_in_worker_processes(train, tmp_path):
    flags = {"small": False, "device": "cpu", "diagnostics": False, "seed": 1}
    train(env=ENV, actor_obs="privileged_state", train_for_env_steps=1e6, **flags).succeed()
    run = train(teacher="pup", experiment="student", use_rnn=True, rnn_size=32, **flags).succeed()
    assert "The actor observes state, and the critic privileged_state" in run.log
    # The log's first error is no baseline: it follows a whole update, on robots that stand still.
    # An untrained student acts near zero, so its error is the size of the teacher's actions.
    teacher, student = (sf_brax.load_policy(tmp_path / name) for name in ("pup", "student"))
    envs, got, wanted = sf_brax.make_env(ENV, 64), [], []
    obs, _ = envs.reset(seed=0)
    for _ in range(100):
        got.append(student(obs[:, : student.obs_size]))
        wanted.append(teacher(obs[:, student.obs_size :]))
        obs, _, terminated, truncated, _ = envs.step(got[-1])
        student.reset(terminated | truncated)
    assert (torch.stack(got) - torch.stack(wanted)).norm() < 0.6 * torch.stack(wanted).norm()
    assert json.loads((tmp_path / "student/config.json").read_text())["algo"] == "DISTILL"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--teacher pup", "A student needs a name of its own"),
        ("--teacher pup --experiment pup", "--teacher starts a new experiment"),
        (
            "--teacher pup --experiment pup --restart_behavior overwrite",
            "would replace its teacher",
        ),
        ("--teacher pop --experiment s", "--teacher=pop: there is no checkpoint"),
        ("--teacher pup --experiment s --env ant", "The teacher was trained on velocity:"),
        ("--teacher pup --experiment s --algo APPO", "Leave out --algo"),
        ("--teacher pup --experiment s --adaptive_stddev", "and its --adaptive_stddev"),
        ("--env ant --algo distill", "needs a new --experiment, and a --teacher"),
        ("--experiment pup --algo distill --train_for_env_steps 1e9", "and a --teacher"),
    ],
)
def test_a_student_that_cannot_be_taught_is_refused(flags, message, pup, call, tmp_path):
    assert message in call(train, flags, 2)
    assert [path.name for path in tmp_path.iterdir()] == ["pup"] and list(pup.glob("*/*.pth"))
