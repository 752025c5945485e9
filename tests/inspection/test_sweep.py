"""`inspect_run` on a sweep. SciPy's tests are the oracle for the intervals."""

import json

import numpy as np
import pytest
from scipy import stats

from tests.inspection.made_runs import make_run, write_curves

REWARD = "reward/reward"


def level(value, points=30):
    return {REWARD: np.full(points, value)}


def edit(run, **settings):
    path = run / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def test_seeds_are_grouped_and_settings_compared(tmp_path, inspect, report):
    scores = {0.001: [900, 1000, 1130], 0.01: [700, 1100, 850, 990], 0.1: [100, 130], 1.0: [5]}
    for rate, values in scores.items():
        for seed, value in enumerate(values):
            folder = tmp_path / "base_" / f"{seed}_{rate}"
            make_run(folder, level(value), learning_rate=rate, seed=seed, hf_folder=folder.name)
            edit(folder, wandb_unique_id=folder.name, batch_size=rate * 1000)
    make_run(tmp_path / "base_" / "0_0.1_old0001", level(0), learning_rate=0.1, seed=0)
    groups = report(tmp_path)["groups"]
    assert [group["settings"] for group in groups] == [{"learning_rate": rate} for rate in scores]
    for group, values in zip(groups[:3], scores.values(), strict=False):
        own, behind = group["reward"], group["difference_from_best"]
        assert (own["mean"], own["n"]) == (pytest.approx(np.mean(values)), len(values))
        expected = stats.ttest_1samp(values, 0).confidence_interval()
        assert (own["low"], own["high"]) == pytest.approx(expected)
        if group is not groups[0]:
            expected = stats.ttest_ind(values, scores[0.001], equal_var=False).confidence_interval()
            assert (behind["low"], behind["high"]) == pytest.approx(expected)
    assert groups[3]["reward"]["low"] is groups[3]["difference_from_best"]["low"] is None
    assert (
        "that of learning_rate=0.001. Clearly worse: (learning_rate=0.1). Within noise of it: "
        "(learning_rate=0.01). Too few seeds to tell: (learning_rate=1.0)."
    ) in inspect("--run", tmp_path)


def test_rewards_on_different_envs_are_not_compared(tmp_path, report):
    for env, value in (("ant", 1), ("hopper", 2)):
        make_run(tmp_path / env, level(value), env=env)
    groups = report(tmp_path)["groups"]
    assert [(g["name"], g["difference_from_best"]) for g in groups] == [
        ("env=ant", None),
        ("env=hopper", None),
    ]


def test_an_untyped_difference_splits_a_group_and_a_newer_setting_does_not(tmp_path, report):
    runs = [make_run(tmp_path / str(seed), level(seed), seed=seed) for seed in range(3)]
    edit(runs[0], gamma=1, diagnostics=True)
    edit(runs[1], gamma=1.0)
    edit(runs[2], gamma=0.9)
    assert [len(group["runs"]) for group in report(tmp_path)["groups"]] == [1, 2]


def test_short_failed_and_repeated_runs_are_named(tmp_path, report):
    make_run(tmp_path / "whole", level(10), seed=1)
    make_run(tmp_path / "short", level(20, 5), seed=2)
    make_run(tmp_path / "blown", level(np.nan), seed=1)
    found = report(tmp_path)
    assert found["groups"][0]["reward"]["mean"] == pytest.approx(15)
    for text in ("yet counted: short.", "not counted: blown.", "share a seed"):
        assert text in " ".join(found["findings"])


def test_runs_without_a_config_are_grouped_by_their_folders(tmp_path, report):
    for second, name in enumerate(["wide_seed1", "wide_seed2", "narrow_seed1"]):
        folder = tmp_path / f"2026-01-01_10-00-0{second}_{name}"
        write_curves(folder, {"Train/mean_reward": [second] * 3})
    groups = report(tmp_path)["groups"]
    assert {g["name"]: len(g["runs"]) for g in groups} == {"folder=narrow": 1, "folder=wide": 2}


@pytest.mark.parametrize(
    ("names", "groups"),
    [
        (
            ["Go1-20260105-120000", "Go1-20260106-090000-seed2", "G1-20260105-120000"],
            {"folder=Go1": 2, "folder=G1": 1},
        ),
        (
            ["a1/Jan05_12-00-00_wide", "a1/Feb11_08-30-59_wide", "a1/Jan05_12-00-01_"],
            {"folder=a1/wide": 2, "folder=a1": 1},
        ),
    ],
)
def test_playgrounds_and_legged_gyms_seeds_are_grouped(tmp_path, report, names, groups):
    for name in names:
        write_curves(tmp_path / name, {"Train/mean_reward": [1] * 3})
    found = report(tmp_path)["groups"]
    assert {g["name"]: len(g["runs"]) for g in found} == groups
    assert any(g["difference_from_best"] for g in found) == ("a1" in names[0])


def test_runs_that_are_named_one_by_one_are_compared_under_short_labels(tmp_path, inspect, report):
    first = make_run(tmp_path / "old,er/td/ant", level(1), seed=1, gamma=0.9)
    second = make_run(tmp_path / "new/td/ant", level(3), seed=2, gamma=0.9)
    for gamma in (0.5, 0.6):
        make_run(tmp_path / f"sweep/td/ant/{gamma}", level(gamma), seed=1, gamma=gamma)
    others = f"--run={second}", "--run", tmp_path / "sweep/td/ant", "--run", first / "config.json"
    groups = report(first, *others)["groups"]
    assert [g["name"] for g in groups] == ["new", "old,er", "sweep: gamma=0.6", "sweep: gamma=0.5"]
    assert groups[1]["difference_from_best"]["mean"] == pytest.approx(-2)
    assert "| gamma   | 0.9    | 0.9 | 0.5 " in inspect("--run", first, *others)
    both = "--train_dir", tmp_path, "--experiment", "new", "--experiment", "old,er"
    assert inspect(*both).startswith("# new, old,er")


@pytest.mark.parametrize(
    ("one", "other", "ranked"),
    [
        ({"env_kwargs": {"healthy_reward": 5}}, {}, False),
        ({"env_kwargs": {"a": 1, "b": 2}}, {"env_kwargs": {"b": 2.0, "a": 1}}, True),
        ({"episode_length": 100}, {}, False),
        ({"episode_length": 1000, "gamma": 0.5}, {}, True),
        ({"pipeline": "mjx"}, {"pipeline": "spring"}, False),
    ],
)
def test_rewards_that_are_defined_differently_are_not_ranked(tmp_path, report, one, other, ranked):
    runs = make_run(tmp_path / "a", level(1), **one), make_run(tmp_path / "b", level(2), **other)
    found = report(runs[0], "--run", runs[1])
    assert any(group["difference_from_best"] for group in found["groups"]) == ranked
    assert ("not ranked together" in " ".join(found["findings"])) != ranked


def test_rsl_rls_runs_with_other_reward_terms_are_not_ranked(tmp_path, report):
    for name in ("torques", "air_time"):
        write_curves(tmp_path / name, {"Train/mean_reward": [1], f"Episode/rew_{name}": [1]})
    assert not any(group["difference_from_best"] for group in report(tmp_path)["groups"])
