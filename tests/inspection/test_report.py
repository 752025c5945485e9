"""`inspect_run` on one run: finding it, its tables, and what it says is wrong."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.inspection.made_runs import STEPS, make_run, rising, write_checkpoint, write_curves

REWARD = "reward/reward"
FLAT = np.ones(len(STEPS))


def said(report, kind):
    return " ".join(finding["text"] for finding in report["findings"] if finding["kind"] == kind)


def problems(report):
    return {finding["kind"] for finding in report["findings"] if finding["is_problem"]}


def test_the_table_has_each_figure_with_its_step(tmp_path, inspect, report):
    values = [5, -2, np.nan, 90, np.inf, *[10] * 22, 1, np.nan, 4]
    run = make_run(tmp_path / "run", {REWARD: values, "len/len": [np.nan] * 30})
    lines = inspect("--run", run).splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if "|" in line]
    assert rows[0] == ["tag", "start", "end", "peak", "min", "tail-mean(10%)", "n"]
    assert rows[2] == [REWARD, "5 @ 1,000", "4 @ 30,000", "90 @ 4,000", "-2 @ 2,000", "2.5", "30"]
    assert rows[3] == ["len/len", "nan @ 1,000", "nan @ 30,000", "-", "-", "-", "30"]
    assert report(run)["tags"][REWARD] == {
        "start": {"value": 5, "step": 1000},
        "end": {"value": 4, "step": 30000},
        "peak": {"value": 90, "step": 4000},
        "min": {"value": -2, "step": 2000},
        "tail_mean": 2.5,
        "n": 30,
        "non_finite": 3,
    }
    assert "from frame 1,000 on, in len/len, reward/reward" in said(report(run), "non_finite")


def test_checkpoints_are_counted_and_one_cut_short_is_named(tmp_path, report):
    folder = make_run(tmp_path, {REWARD: rising()}) / "checkpoint_p0"
    names = "milestones/checkpoint_01_90", "best_02_200_reward_-1.500", "checkpoint_03_1000"
    paths = [write_checkpoint(folder / f"{name}.pth") for name in names]
    write_checkpoint(folder / "checkpoint_temp")
    paths[-1].write_bytes(paths[-1].read_bytes()[:40])
    found = report(tmp_path)["checkpoints"]
    assert (found["count"], found["steps"]) == (3, [90, 200, 1000])
    assert found["bytes"] == sum(path.stat().st_size for path in paths)
    assert (found["latest"]["path"], found["best"]["score"]) == (str(paths[-1]), -1.5)
    assert said(report(tmp_path), "damaged_file").endswith(": checkpoint_03_1000.pth.")


def test_an_rsl_rl_run(tmp_path, report):
    curves = {
        "Train/mean_reward": np.r_[np.linspace(0, 50, 51), np.linspace(50, 5, 49)],
        "Loss/value_function": FLAT,
        "Loss/learning_rate": np.r_[[1e-3] * 60, [1e-5] * 40],
        "Perf/collection time": 3 * FLAT,
        "Perf/learning_time": FLAT,
    }
    write_curves(tmp_path, curves, steps=range(100))
    for iteration in (0, 9, 50, 100):
        write_checkpoint(tmp_path / f"model_{iteration}.pt")
    found = report(tmp_path)
    assert found["trainer"] == "rsl_rl" and found["checkpoints"]["steps"] == [0, 9, 50, 100]
    assert [found["checkpoints"][kind]["step"] for kind in ("latest", "best")] == [100, 50]
    assert {"Train/mean_reward", "Loss/value_function"} < found["tags"].keys()
    assert problems(found) == {"learning_rate_collapsed", "reward_fell"}
    assert said(found, "bottleneck").startswith("The sampler limits FPS")
    assert [*report(tmp_path, "--tags", "Perf/collection time")["tags"]] == ["Perf/collection time"]


def test_tags_are_chosen_by_name_part_or_wildcard(tmp_path, inspect, report):
    tags = [REWARD, "reward/reward_max", "env/x[0]", "train/lr"]
    run = make_run(tmp_path, dict.fromkeys(tags, FLAT))
    assert [*report(run)["tags"]] == [REWARD, "train/lr"]
    assert {*report(run, "--all-tags")["tags"]} == {*tags}
    assert [*report(run, "--tags", REWARD)["tags"]] == [REWARD]
    assert [*report(run, "--tags", "*_MAX,x[0]", "lr")["tags"]] == tags[1:]
    assert report(run, "--tags", "lr", "nothing")["unmatched"] == ["nothing"]
    listing = inspect("--run", run, "--tags", "nothing")
    assert "No tag matches nothing" in listing and all(f"- {tag}\n" in listing for tag in tags)


def test_names_stay_text_in_markdown(tmp_path, inspect):
    parser = pytest.importorskip("markdown_it").MarkdownIt().enable(["table", "strikethrough"])
    tags = [
        "a|b",
        "<img src=x>",
        "*a* _b_ `c` ~~d~~",
        "[a](b)",
        "&amp; \\",
        "# a",
        "1. a",
        "- a",
        "a/_b_/__c__",
    ]
    run = make_run(tmp_path, dict.fromkeys([*tags, "a\n\x1b[2J"], FLAT))
    for flags in (["--all-tags"], ["--tags", "nothing"]):
        inlines = [token.children for token in parser.parse(inspect("--run", run, *flags))]
        texts = {parts[0].content for parts in inlines if parts and len(parts) == 1}
        assert texts >= {*tags, "a\\n\\x1b[2J"}


@pytest.mark.parametrize("seed", range(10))
def test_a_trend_is_told_from_noise(seed, tmp_path, report):
    noise, x = np.random.default_rng(seed).normal(0, 30, len(STEPS)), STEPS / STEPS[-1]
    curves = {
        "rising": (1000 * x, set()),
        "slowing": (1000 * np.sqrt(x) - 2000, set()),
        "stuck": (0 * x + 500, {"plateau"}),
        "levelled": (1000 * np.minimum(4 * x, 1), {"plateau"}),
        "fallen": (np.where(x < 0.7, 1000 * x, 100), {"reward_fell"}),
    }
    for name, (curve, expected) in curves.items():
        assert problems(report(make_run(tmp_path / name, {REWARD: curve + noise}))) == expected, (
            name
        )
    assert "from the start" in said(report(tmp_path / "stuck"), "plateau")
    assert "since frame" in said(report(tmp_path / "levelled"), "plateau")


def test_more_training_is_not_called_useless_while_it_sets_new_bests(tmp_path, report):
    x, noise = STEPS / STEPS[-1], np.random.default_rng(0).normal(0, 3, len(STEPS))
    level = 1000 * np.minimum(4 * x, 1) + noise
    assert not problems(report(make_run(tmp_path / "creeping", {REWARD: level + 40 * x})))
    run = make_run(tmp_path / "level", {REWARD: level + 20 * (abs(x - 0.4) < 0.01)})
    assert "unlikely" in said(report(run), "plateau")
    write_checkpoint(run / "checkpoint_p0" / "best_9_95000_reward_1021.000.pth")
    assert said(report(run), "plateau").endswith("of the run.")


def test_the_main_tags_have_the_rate_in_use_and_the_tasks_figures(tmp_path, report):
    tags = [REWARD, "episodes/falls", "measures/success", "train/actual_lr", "env/reward/pose"]
    run = make_run(tmp_path, dict.fromkeys([*tags, "train/lr"], FLAT))
    assert [*report(run)["tags"]] == tags


def test_a_weight_that_a_schedule_lowers_is_no_fall(tmp_path, report):
    x, term = STEPS / STEPS[-1], "env/reward/tracking"
    weight, skill = np.interp(x, [0.3, 0.4], [4, 1]), 0.2 + 0.6 * x
    curves = {REWARD: 30 * weight * skill * np.minimum(5 * x, 1), term: weight * skill}
    assert problems(report(make_run(tmp_path / "a", curves))) == {"reward_fell"}
    curves["env_parameters/scales.tracking"] = weight
    assert not problems(report(make_run(tmp_path / "b", curves)))
    late = {REWARD: 10 * FLAT, "env_parameters/scales.tracking": np.interp(x, [0.6, 0.7], [4, 1])}
    assert not problems(found := report(make_run(tmp_path / "c", late)))
    assert "a schedule changed the task" in said(found, "no_trend")


@pytest.mark.parametrize(
    "rates, schedule, collapsed",
    [
        (np.r_[[3e-4] * 50, [1e-6] * 50], "kl_adaptive_epoch", True),
        (1e-6 * FLAT, "kl_adaptive_epoch", True),
        (np.r_[[3e-4] * 50, [1e-6] * 10, [1e-4] * 40], "kl_adaptive_epoch", False),
        (np.linspace(3e-4, 0, 100) ** 2, "linear_decay", False),
    ],
)
def test_a_collapsed_learning_rate(rates, schedule, collapsed, tmp_path, report):
    make_run(tmp_path, {"train/lr": rates}, lr_schedule=schedule, learning_rate=3e-4)
    assert ("learning_rate_collapsed" in problems(report(tmp_path))) == collapsed


@pytest.mark.parametrize(
    "shares, verdict",
    [
        ({"learner": 0.6, "sampler": 0.02}, "The sampler limits"),
        ({"learner": 0.02, "sampler": 0.6}, "The learner limits"),
        ({"learner": 0.04, "sampler": 0.02}, "Neither"),
        ({"learner": 0.02, "sampler": 0.6, "rank": 0.5}, "The exchange between ranks"),
    ],
)
def test_the_component_that_waits_least_limits_fps(shares, verdict, tmp_path, report):
    make_run(tmp_path, {f"perf/{who}_wait_share": x * FLAT for who, x in shares.items()})
    assert said(report(tmp_path), "bottleneck").startswith(verdict)


def test_the_log_tells_of_failures_and_of_the_profile(tmp_path, report):
    log = """Training in there
Training failed. An old failure.
Training in there
Learner 0 profile tree view:
 wait_for_batch: 75.0000
 train: 25.0000
RolloutWorker_w0 profile tree view:
 wait_for_trajectories: 1.0000, rollout: 99.0000
"""
    found = report(make_run(tmp_path, {REWARD: rising()}, log))
    assert not problems(found)
    assert "sampler limits FPS: the learner waits for samples 75%" in said(found, "bottleneck")
    failed = report(make_run(tmp_path, {REWARD: rising()}, log + "Training failed. It blew up."))
    assert said(failed, "failed").endswith("It blew up.")


def test_a_population(tmp_path, inspect, report):
    make_run(tmp_path, {REWARD: FLAT})
    write_curves(tmp_path / ".summary" / "1", {REWARD: 2 * FLAT})
    write_checkpoint(tmp_path / "checkpoint_p1" / "checkpoint_1_5.pth")
    first, second = report(tmp_path), report(tmp_path, "--policy_index", 1)
    assert [policy["reward"] for policy in first["policies"]] == pytest.approx([1, 2])
    assert (first["checkpoints"]["count"], second["checkpoints"]["count"]) == (0, 1)
    assert second["tags"][REWARD]["end"]["value"] == 2
    assert "can be 0, 1" in inspect("--run", tmp_path, "--policy_index", 2, code=2)


def test_the_latest_run_is_the_one_written_last(tmp_path, inspect):
    names = ["a", "sweep/b/00", "sweep/b/01", "c", "c_old0001"]
    for name, time in zip(names, [2, 3, 1, 4, 5], strict=True):
        for path in make_run(tmp_path / name, {REWARD: FLAT}).rglob("*"):
            os.utime(path, (time, time))
    (tmp_path / "a" / "report.html").touch()

    def chosen(*flags):
        return json.loads(inspect("--train_dir", tmp_path, "--json", *flags))["path"]

    assert chosen("--latest") == str(tmp_path / "c")
    assert chosen("--latest", "--experiment", "a") == str(tmp_path / "a")
    assert chosen("--latest", "--experiment", "b") == str(tmp_path / "sweep/b/00")
    assert chosen("--experiment", "sweep") == str(tmp_path / "sweep")
    for part in ("a", "a/config.json", "a/.summary", "a/.summary/0/events.out.tfevents.1"):
        assert chosen("--run", part) == str(tmp_path / "a")


@pytest.mark.parametrize(
    "argv, message",
    [
        ("", "--run PATH, or --latest"),
        ("--run train_dir/walker --latest", "Leave out --latest"),
        ("--run train_dir/wlaker", "train_dir/walker?"),
        ("--run empty", "no event files or checkpoints"),
        ("--run notes.txt", "not a part of a run"),
        ("--latest --train_dir nowhere", "Check --train_dir"),
        ("--latest --experiment wlaker", "Did you mean --experiment=walker?"),
        ("--latest --html notes.txt", "ends in .html"),
        ("--latest --html notes.txt/page.html", "Cannot write"),
    ],
)
def test_bad_input_names_its_fix(argv, message, tmp_path, inspect, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_run(tmp_path / "train_dir" / "walker", {REWARD: FLAT})
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").write_text("mine")
    assert message in inspect(*argv.split(), code=2)
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_by_an_editor_is_read_and_a_broken_one_is_named(encoding, tmp_path, report):
    path = make_run(tmp_path, {REWARD: rising()}) / "config.json"
    path.write_text(path.read_text(), encoding)
    assert report(tmp_path)["trainer"] == "sf_brax"
    path.write_text("{", encoding)
    assert "config.json is not valid JSON" in said(report(tmp_path), "damaged_file")
    assert report(tmp_path)["tags"][REWARD]["n"] == len(STEPS)


def test_it_imports_neither_torch_nor_jax(tmp_path):
    for seed in (1, 2):
        write_checkpoint(make_run(tmp_path / f"{seed}", {REWARD: FLAT}, seed=seed) / "model_1.pt")
    command = [sys.executable, "-X", "importtime", "-m", "sf_brax.inspect_run"]
    flags = ["--run", tmp_path, "--html", tmp_path / "page.html"]
    imports = subprocess.run([*command, *flags], capture_output=True, text=True, check=True).stderr
    modules = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "numpy" in modules and not modules & {"torch", "jax"}
