"""The metrics against scikit-learn and SciPy, the schedule against torch, and the planner."""

import math

import numpy as np
import pytest
import torch
from scipy import stats

from sf_brax.tools.inspection.collapse import collapse
from sf_brax.world_model import metrics
from sf_brax.world_model.assessment import assess, linear_baseline, mean_baseline
from sf_brax.world_model.dataset import Windows
from sf_brax.world_model.episodes import bursts
from sf_brax.world_model.network import Scale, WorldModel
from sf_brax.world_model.objective import learning_rate
from sf_brax.world_model.planner import departures, plan
from sf_brax.world_model.settings import LearningSettings, PlannerSettings, ShapeSettings

sklearn = pytest.importorskip("sklearn.metrics")
linear_model = pytest.importorskip("sklearn.linear_model")


@pytest.mark.parametrize("seed", range(20))
def test_metrics_are_scikit_learns_and_scipys(seed):
    random = np.random.default_rng(seed)
    truth = random.normal(random.normal(0, 100), 3, 200)
    guess = (random.normal(1, 1) * truth + random.normal(1, 2, 200)).round(seed % 2)  # with ties
    labels = truth + random.normal(0, 3, 200) > truth.mean()
    assert metrics.fit_metrics("x", truth, guess) == pytest.approx(
        {
            "x_r2": sklearn.r2_score(truth, guess),
            "x_explained_variance": sklearn.explained_variance_score(truth, guess),
            "x_pearson_r": stats.pearsonr(truth, guess).statistic,
        }
    )
    assert metrics.auc(labels, guess) == pytest.approx(sklearn.roc_auc_score(labels, guess))


def test_what_is_undefined_is_nan():
    varied, constant = np.arange(5.0), np.full(5, 0.1)
    assert math.isnan(metrics.r2(constant, varied))
    assert math.isnan(metrics.pearson_r(varied, constant))
    assert math.isnan(metrics.auc(np.ones(5), varied))
    assert metrics.auc(varied > 2, constant) == 0.5


def random_windows(seed, count=700):
    generator = torch.Generator().manual_seed(seed)
    obs, action = (torch.randn(count, n, 3, generator=generator) for n in (6, 5))
    reward = obs[:, 1, :1] + action[..., 0].cumsum(1) + obs[:, 1:, 2].square()
    return Windows(obs, action, reward, obs[:, 1:].tanh(), obs[:, 1:, 0], obs[:, 1, 0] > 0)


def test_an_assessment_is_a_literal_rollout_and_the_baselines_are_least_squares():
    torch.manual_seed(0)
    model = WorldModel(ShapeSettings(history=2, latent_size=4, hidden_size=16), 3, 3)
    known, seen = (assess(model, random_windows(seed)) for seed in (0, 1))
    windows, scores = seen.windows, seen.scores()
    with torch.no_grad():
        z, values = model.encode(windows.obs[:, :2]), []
        for h in range(1, 5):
            values.append(model.value(z))
            z = model.advance(z, windows.action[:, h - 1])
            error = sklearn.mean_squared_error(model.encode(windows.obs[:, h : h + 2]), z)
            assert scores[f"latent_rollout_error/h{h}"] == pytest.approx(error, rel=1e-4)
        values = torch.stack([*values, model.value(z)], 1).flatten()
    assert scores["value_r2"] == pytest.approx(
        sklearn.r2_score(windows.best_value.flatten(), values), rel=1e-4
    )
    success = windows.success.repeat_interleave(5)
    assert scores["value_auc_success"] == pytest.approx(
        sklearn.roc_auc_score(success, values), abs=1e-4
    )

    def inputs(x):
        return torch.cat([x.obs[:, :2], x.action[:, :3], x.action[:, :3].clamp(-1, 1)], 1).flatten(
            1
        )

    fitted = linear_model.LinearRegression().fit(inputs(known.windows), known.windows.reward[:, 2])
    got = linear_baseline(known, seen, history=2).reward[:, 2]
    np.testing.assert_allclose(got, fitted.predict(inputs(windows)), atol=1e-3)
    assert torch.allclose(mean_baseline(known, seen).reward, known.windows.reward.mean())

    assert collapse(0.5, 0.4) is None
    assert "predicted latents have collapsed" in collapse(0.5, 0.01)
    model.encoder[-1].weight.data.zero_()
    scores = assess(model, windows).scores()
    assert "collapsed" in collapse(scores["latent_variance/encoded"], 1)


def test_the_schedule_is_torchs_warm_up_and_cosine():
    schedulers, settings = torch.optim.lr_scheduler, LearningSettings(warmup_share=0.1)
    optimiser = torch.optim.SGD([torch.zeros(1)], settings.learning_rate)
    stages = [
        schedulers.LinearLR(optimiser, 0.1, 1, 9),
        schedulers.CosineAnnealingLR(optimiser, 90),
    ]
    schedule = schedulers.SequentialLR(optimiser, stages, [10])
    for step in range(100):
        assert learning_rate(step, 100, settings) == pytest.approx(schedule.get_last_lr()[0])
        optimiser.step()
        schedule.step()


class Slope:
    """A point that moves by its action, earns 3 for each unit of action, and is worth 5 a unit."""

    reward_scale = Scale()

    def action(self, z):
        return torch.full_like(z, 0.25)

    def advance(self, z, action):
        return z + action

    def reward(self, z, action):
        return 3 * action[..., 0]

    def value(self, z):
        return 5 * z[..., 0]


def test_the_planner_finds_the_tilted_gaussians_mean():
    """Weights of exp(g.e / T) move a Gaussian's mean by its covariance times g / T."""
    settings, gamma = PlannerSettings(plan_stddev=0.2, plan_temperature=4), 0.5
    noise = departures((2, 3, 100_000, 1), torch.Generator().manual_seed(0))
    gradient = [3 + 5 * gamma**2, 3 * gamma + 5 * gamma**2]
    wanted = 0.25 + 0.2**2 * (gradient[0] + 0.9 * gradient[1]) / 4
    got = plan(Slope(), torch.zeros(3, 1), noise, gamma, settings)
    assert got.flatten().tolist() == pytest.approx([wanted] * 3, abs=2e-3)


def test_bursts_have_their_share_and_their_length():
    noise = bursts(np.random.default_rng(0), (600, 2, 400), 0.1, 12)
    assert (noise[:, 0] != 0).mean() == pytest.approx(0.1, abs=0.01)
    for agent in noise[:, 0].T:
        _, lengths = np.unique(agent[~np.isin(agent, [0, agent[0], agent[-1]])], return_counts=True)
        assert set(lengths) <= {12}
