"""The learner's maths against literal transcriptions of the papers, and its guards."""

import collections
import copy

import numpy as np
import pytest
import torch
from torch.distributions import Normal

from sf_brax.algorithms.descent import Counter
from sf_brax.algorithms.episodes import Episodes, EpisodeWindow
from sf_brax.algorithms.ppo.advantages import gae
from sf_brax.algorithms.ppo.autograd import Gradients
from sf_brax.algorithms.ppo.gradients import FusedGradients
from sf_brax.algorithms.ppo.loss import Terms, split
from sf_brax.algorithms.ppo.trial import random_minibatch
from sf_brax.config.learning import LossSettings, ModelSettings, OptimiserSettings
from sf_brax.config.settings import PlacementSettings
from sf_brax.envs.shape import EnvShape, Outcome
from sf_brax.nn import precision
from sf_brax.nn.forward import Forward
from sf_brax.nn.layout import Layout
from sf_brax.nn.model import Model
from sf_brax.nn.optimiser import Adam
from tests.learning.batches import (
    CPU,
    PRIVILEGED,
    backend,
    collect,
    make_learner,
    use_torchs_backend,
)


@pytest.mark.parametrize("seed", range(5))
def test_gae_is_the_discounted_sum_of_td_errors(seed):
    random, gamma, decay = np.random.default_rng(seed), 0.9, 0.8
    rewards, values = random.normal(size=(9, 4)), random.normal(size=(10, 4))
    dones, valid = random.random((9, 4)) < 0.2, random.random((9, 4)) < 0.9
    wanted = np.zeros((9, 4))
    for t, agent in np.ndindex(9, 4):
        for k in range(t, 9):
            if not valid[k, agent]:
                break
            following = 0 if dones[k, agent] else values[k + 1, agent]
            error = rewards[k, agent] + gamma * following - values[k, agent]
            wanted[t, agent] += (gamma * decay) ** (k - t) * error
            if dones[k, agent]:
                break
    tensors = (torch.tensor(x, dtype=torch.float64) for x in (rewards, values, dones, valid))
    np.testing.assert_allclose(gae(*tensors, gamma, decay), wanted, atol=1e-12)


@pytest.mark.parametrize("seed", range(17))
def test_fused_gradients_equal_autograd_for_any_model(seed):
    random = np.random.default_rng(seed)
    settings = ModelSettings(
        encoder_mlp_layers=tuple(random.integers(1, 70, seed % 4).tolist()),
        decoder_mlp_layers=(16,) * (seed % 5 == 1),
        nonlinearity=["elu", "relu", "tanh"][seed % 3],
        continuous_tanh_scale=0.5 * (seed % 2),
        initial_stddev=random.uniform(0.1, 2),
        adaptive_stddev=seed in (12, 13, 14),
        actor_critic_share_weights=seed % 7 != 3,
    )
    sizes, privileged = random.integers(1, 20, 2).tolist(), 11 * (seed % 7 == 6)
    choices = tuple(random.integers(1, 6, sizes[1]).tolist()) if seed >= 14 else ()
    layout = Layout(settings, sizes[0] + privileged, sizes[1], privileged, choices)
    model = Model(layout, CPU, seed)
    loss = LossSettings(ppo_clip_value=0.5, kl_loss_coeff=0.2, exploration_loss_coeff=0.03)
    size = int(random.integers(2, 3000))
    fused = FusedGradients(model, loss, size, backend(threads=3), torch.float32)
    plain = Gradients(model, loss, size, backend(threads=1))
    x, table = random_minibatch(model, size, torch.float32)
    split(table, model.layout.action_size).old_log_prob[::7] *= 2  # ratios beyond their hard bounds
    model.layout.log_std(model.params).add_(0.1)
    torch.testing.assert_close(fused.bind(x, table)(), plain.bind(x, table)(), rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(fused.gradient, plain.gradient, rtol=1e-3, atol=2e-5)


def policy(layout, params, obs):
    head = Forward(layout, params)(obs).head
    return Normal(head[:-1].T, layout.log_std(params).exp())


def test_under_lag_the_loss_is_that_of_decoupled_ppo():
    """Equation 4 of arXiv 2110.00641, with three different policies."""
    learner = make_learner(async_rl=True, normalize_input=False, num_batches_per_epoch=1)
    layout, params = learner.model.layout, learner.model.params
    collect(learner, 0)
    versions = [params.clone()]
    for _ in range(2):
        learner.samples.prepare(torch.ones(6, 12))
        learner.gradients.old_log_std.copy_(layout.log_std(params))
        for view in layout.named(params).values():
            view += 0.03 * torch.randn(view.shape, generator=torch.Generator().manual_seed(1))
        versions.append(params.clone())
    got = Terms(*learner.gradients.bind(learner.samples.x, learner.samples.table)())

    obs, actions = (
        x.permute(2, 0, 1).flatten(0, 1) for x in (learner.batch.obs[:-1], learner.batch.actions)
    )
    policies = [policy(layout, version, obs) for version in versions]
    behaviour, proximal, current = (p.log_prob(actions).sum(1).exp() for p in policies)
    advantage, ratio = split(learner.samples.table, 3).advantage, current / proximal
    objective = (
        proximal / behaviour * torch.min(ratio * advantage, ratio.clamp(1 / 1.2, 1.2) * advantage)
    )
    assert ((ratio > 1.2) | (ratio < 1 / 1.2)).any()
    torch.testing.assert_close(got.policy, -objective.mean())
    torch.testing.assert_close(
        got.kl, torch.distributions.kl_divergence(*policies[:0:-1]).sum(1).mean()
    )


@pytest.mark.parametrize("episode_length", [2, 4, 1000])
def test_a_time_out_bootstraps_from_the_final_observation(episode_length):
    plain = {"normalize_input": False, "normalize_returns": False}
    learner = make_learner(episode_length=episode_length, gae_lambda=0.0, **plain)
    collect(learner, 0, timeouts=True)
    learner.samples.prepare(torch.ones(6, 12))
    batch, returns = learner.batch, split(learner.samples.table, 3).returns.view(12, 6)
    timeouts = batch.outcomes[:, Outcome.TRUNCATED].nonzero().tolist()
    assert timeouts
    for t, agent in timeouts:
        final = batch.timeout_obs[t // episode_length, :, agent]
        value = Forward(learner.model.layout, learner.model.params)(final[None]).head[-1, 0]
        reward = batch.outcomes[t, Outcome.REWARD, agent]
        torch.testing.assert_close(returns[agent, t], 0.01 * reward + 0.99 * value)


def test_a_diverged_step_changes_nothing_that_is_learnt():
    results = []
    for garbage in (0.0, 1e6):
        learner = make_learner()
        collect(learner, 0)
        learner.batch.outcomes[2, :, 3] = 0
        learner.batch.outcomes[2, Outcome.DIVERGED, 3] = 1
        learner.batch.outcomes[2, Outcome.REWARD, 3] = garbage
        learner.batch.actions[2, :, 3] = garbage
        learner.update()
        episodes = Episodes(learner.batch.outcomes, 10, learner.ranks)
        episodes.record()
        assert (episodes.diverged, episodes.failed_batches) == (1, 0)
        assert learner.counters[Counter.SGD_STEPS] == 10
        results.append([learner.model.params, learner.model.return_statistics.mean])
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("engine", ["fused", "autograd"])
@pytest.mark.parametrize("max_grad_norm", [0.0, 1.0])
def test_a_non_finite_gradient_skips_its_step(engine, max_grad_norm):
    learner = make_learner(learner_engine=engine, max_grad_norm=max_grad_norm)
    collect(learner, 0)
    before = copy.deepcopy([learner.model.params, *learner.optimiser.tensors()[:3]])
    learner.batch.actions[0, 0] = torch.nan
    learner.update()
    after = [learner.model.params, *learner.optimiser.tensors()[:3]]
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert learner.counters.tolist() == [0, 10, 10, 1]
    collect(learner, 1)
    learner.update()
    assert learner.counters.tolist() == [10, 10, 10, 0]


def test_shuffling_trains_on_the_same_samples_in_another_order():
    learners = [make_learner(shuffle_minibatches=s, num_batches_per_epoch=1) for s in (False, True)]
    for learner in learners:
        collect(learner, 0)
        learner.prepare(0)
        learner.update()
    assert not torch.equal(learners[0].samples.table, learners[1].samples.table)
    torch.testing.assert_close(*(learner.model.params for learner in learners))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("nonlinearity", ["elu", "relu"])
def test_a_fused_gradient_that_is_wrong_is_not_used(monkeypatch, caplog, dtype, nonlinearity):
    monkeypatch.setattr(
        "sf_brax.algorithms.ppo.gradients.loss_constants", lambda settings: [1.2, 1, 1.9, 0, 0]
    )
    assert make_learner(dtype=dtype, nonlinearity=nonlinearity).gradients.name == "autograd"
    assert "The fused gradient is off" in caplog.text


def test_bf16_that_is_wrong_gives_way_to_fp32(monkeypatch, caplog):
    right = FusedGradients.bind

    def bind(gradients, *minibatch):
        compute, factor = right(gradients, *minibatch), 0.97
        if gradients.passes.dtype == torch.float32:
            return compute
        return lambda: (compute(), gradients.gradient.mul_(factor))[0]

    monkeypatch.setattr(FusedGradients, "bind", bind)
    learner = make_learner(dtype=torch.bfloat16)
    assert learner.gradients_by == "fused"
    assert learner.dtype == learner.samples.x.dtype == torch.float32
    assert "Using fp32" in caplog.text


@pytest.mark.parametrize("nonlinearity", ["elu", "relu", "tanh", "swish"])
@pytest.mark.parametrize("initial_stddev", [0.5, 0.001])
def test_rounding_to_bf16_never_fails_the_check(nonlinearity, initial_stddev):
    flags = {"encoder_mlp_layers": (128, 128), "env_agents": 256, "ppo_clip_ratio": 0.3}
    flags |= {"exploration_loss_coeff": 0.012, "initial_stddev": initial_stddev}
    go1 = EnvShape(171, 12, (), privileged_size=123)
    learner = make_learner(CPU, torch.bfloat16, shape=go1, nonlinearity=nonlinearity, **flags)
    assert (learner.gradients.name, learner.dtype) == ("fused", torch.bfloat16)


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"shape": PRIVILEGED, "shuffle_minibatches": True},
        {"nonlinearity": "swish", "norm_layer": "layer_norm"},
    ],
)
def test_without_llvm_torch_makes_the_same_update(monkeypatch, flags):
    flags |= {"threads": 3, "env_agents": 400, "async_rl": True}
    learners = [make_learner(**flags)]
    use_torchs_backend(monkeypatch)
    learners.append(make_learner(**flags))
    for learner in learners:
        assert learner.gradients.name == "fused"
        collect(learner, 0)
        learner.prepare(0)
        learner.update()
    torch.testing.assert_close(*(x.state_tensors() for x in learners), rtol=1e-3, atol=1e-5)


def test_torchs_backend_sums_the_chunks_of_a_gradient_in_bf16(monkeypatch):
    use_torchs_backend(monkeypatch)
    learner = make_learner(dtype=torch.bfloat16, threads=2, norm_layer="layer_norm")
    model, loss, size = learner.model, learner.config.loss, 7000
    fused = FusedGradients(model, loss, size, learner.backend, learner.dtype)
    plain, batch = (
        Gradients(model, loss, size, learner.backend),
        random_minibatch(model, size, learner.dtype),
    )
    for compute in [fused.bind(*batch)] * 2 + [plain.bind(*batch)]:
        compute()
    assert learner.dtype == torch.bfloat16
    assert (fused.gradient - plain.gradient).norm() < 0.05 * plain.gradient.norm()


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("max_grad_norm", [0.0, 30.0])
def test_adam_is_torchs_and_skips_what_it_must(compiled, max_grad_norm):
    layout, generator = Layout(ModelSettings(), 17, 6), torch.Generator().manual_seed(0)
    params, gradient = torch.randn(2, layout.size, generator=generator)
    settings = OptimiserSettings(max_grad_norm=max_grad_norm, adam_beta1=0.8)
    ours = Adam(layout, params, gradient, settings, backend(compiled, 3))
    wanted = torch.nn.Parameter(params.clone())
    theirs = torch.optim.Adam([wanted], 0.01, (0.8, settings.adam_beta2), settings.adam_eps)
    steps = [(1, False), (1, True), (torch.nan, True), (0.01, True), (torch.inf, True), (0, True)]
    for size, allowed in steps * 2:
        gradient.normal_(generator=generator).mul_(size)
        wanted.grad = gradient.clone()
        _, taken = ours.step(torch.tensor(0.01), torch.tensor(allowed))
        assert taken == (allowed and np.isfinite(size))
        if taken:
            torch.nn.utils.clip_grad_norm_(wanted, max_grad_norm or torch.inf)
            theirs.step()
        torch.testing.assert_close(params, wanted.detach(), rtol=1e-6, atol=1e-6)
    assert ours.steps == 6


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        ({}, torch.bfloat16),
        ({"async_rl": False}, torch.float32),
        ({"precision": "fp32"}, torch.float32),
    ],
)
def test_bf16_is_chosen_only_where_it_may_be_and_wins_its_trial(monkeypatch, flags, wanted):
    layout = Layout(ModelSettings(), 17, 6)
    arguments = backend(), PlacementSettings(**flags), layout.towers, torch.zeros(layout.size)
    monkeypatch.setattr(precision, "cpu_has_bf16", lambda: True)
    monkeypatch.setattr(precision, "_WORTHWHILE_SPEEDUP", 0)
    assert precision.matmul_dtype(*arguments) == wanted
    monkeypatch.setattr(precision, "_WORTHWHILE_SPEEDUP", float("inf"))
    assert precision.matmul_dtype(*arguments) == torch.float32


def test_the_window_holds_the_latest_episodes():
    generator, window = torch.Generator().manual_seed(0), EpisodeWindow(10, CPU)
    latest = collections.deque(maxlen=10)
    for share in (0, 0.1, 0.9, 0, 0.2):
        ended, totals = (
            torch.rand(40, generator=generator) < share,
            torch.rand(2, 40, generator=generator),
        )
        window.record(ended, totals)
        latest.extend(totals[:, ended].T.tolist())
        assert sorted(window.latest().T.tolist()) == sorted(latest)


@pytest.mark.parametrize("engine", ["fused", "autograd"])
@pytest.mark.parametrize(("frames", "factor"), [(0, 1), (2000, 0.25), (10**6, 0.1)])
def test_annealing_is_a_lower_rate_and_a_lower_entropy_bonus(engine, frames, factor):
    flags = {"learner_engine": engine, "lr_schedule": "constant"}
    annealed = make_learner(
        learning_rate=0.01, exploration_loss_coeff=0.5, anneal_half_life=1000, **flags
    )
    plain = make_learner(learning_rate=0.01 * factor, exploration_loss_coeff=0.5 * factor, **flags)
    for learner in (annealed, plain):
        collect(learner, 0)
        learner.prepare(frames)
        learner.update()
    torch.testing.assert_close(annealed.model.params, plain.model.params)
    for name in ("actual_lr", "exploration_loss"):
        torch.testing.assert_close(annealed.scalars()[name], plain.scalars()[name])
