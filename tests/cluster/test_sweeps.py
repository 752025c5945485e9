"""Reading, checking and showing sweeps. Nothing here trains."""

import json
import math
import shlex
import shutil
from pathlib import Path

import pytest

from sf_brax.extras import missing
from sf_brax.tools.cluster.log_tail import read_progress
from sf_brax.tools.cluster.status import seconds_left
from sf_brax.tools.cluster.sweep import SweepRun
from tests.cluster.conftest import LAUNCHERS, edit_manifest

STORED = Path(__file__).parents[1] / "data" / "manifest_1"
PRINT = {"backend": "slurm", "slurm_print_only": True}
SWEEP = 'name = "wälk"\n[flags]\nenv = "ant"\n[grid]\nseed = [0, 1]\n'


def commands(result):
    """Each task's flags, as the printed scripts list them."""
    lines = [line for line in result.out.splitlines() if line.startswith("# Task ")]
    words = [shlex.split(line.encode().decode("unicode_escape"))[4:] for line in lines]
    return [dict(word[2:].split("=", 1) for word in each) for each in words]


def test_the_reference_benchmark_prints_and_writes_nothing(launch, tmp_path):
    flags = {"slurm_sbatch_template": LAUNCHERS / "template.sh", "max_parallel": 8}
    result = launch(run=LAUNCHERS / "reference.toml", **PRINT, **flags)
    assert result.code == 0 and not list(tmp_path.iterdir())
    envs = ["ant", "humanoid", "halfcheetah", "walker2d"]
    runs = commands(result)
    assert [(r["env"], int(r["seed"])) for r in runs] == [(e, s) for e in envs for s in range(8)]
    assert runs[9]["hf_folder"] == "reference/reference_/09_reference_env_humanoid_see_1"
    for line in ("--array=0-31%8", "--gres=gpu:1", "--cpus-per-task=14", "--mem=3G"):
        assert f"\n#SBATCH {line}\n" in result.out


@pytest.mark.parametrize(
    ("limit", "warning"), [("2", 30), ("1:20", 20), ("0:04:00", 60), ("0-0:03", 45), ("1-0", 120)]
)
def test_a_short_task_is_warned_late(launch, limit, warning):
    Path("sweep.toml").write_text(SWEEP)
    assert f"--signal=B:USR1@{warning}\n" in launch(**PRINT, slurm_time=limit).out


def test_values_stay_text_and_the_environment_stays_out(launch, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    value = "a b\n'c' \"d\" $(e) %j \\n"
    Path("sweep.toml").write_text(
        f"[flags]\nenv = 'ant'\nwandb_group = {json.dumps(value)}\n"
        "encoder_mlp_layers = [8, 4]\nenv_kwargs = {ctrl_cost_weight = 0.1}\n"
    )
    result = launch(**PRINT)
    (run,) = commands(result)
    assert (run["wandb_group"], run["encoder_mlp_layers"]) == (value, "8,4")
    assert json.loads(run["env_kwargs"]) == {"ctrl_cost_weight": 0.1}
    assert run["experiment"] == "00_sweep" and "hf_secret" not in result.out


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_files_as_windows_saves_them(launch, encoding):
    Path("sweep.toml").write_text(SWEEP)
    clean = launch(**PRINT).out
    Path("sweep.toml").write_bytes(SWEEP.replace("\n", "\r\n").encode(encoding))
    assert launch(**PRINT).out == clean != ""


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (SWEEP + "gamma = [0.9, 2]", {}, "'01_wälk_see_0_gam_2' and 1 more: --gamma must be"),
        (SWEEP + "gama = [0.9]", {}, "Did you mean --gamma?"),
        (SWEEP + "gamma = 0.9", {}, "gamma in [grid] must be a list"),
        (SWEEP + "gamma = []", {}, "gamma in [grid] must be a list"),
        (SWEEP + "env = ['ant']", {}, "env is in both"),
        (SWEEP + "experiment = ['a']", {}, "The launcher sets --experiment"),
        (SWEEP + "'--gamma' = [0.9]", {}, "'--gamma' is not a flag's name"),
        (SWEEP + 'wandb_group = ["a\\nb"]', {}, "w.gro_a\\nb"),
        (SWEEP + 'wandb_group = ["a/../../b"]', {}, "w.gro_a/../../b"),
        (SWEEP + 'wandb_group = ["a\\u0000"]', {}, "--wandb_group holds a NUL"),
        (SWEEP + "init_from = ['nowhere']", {}, "--init_from=nowhere"),
        (SWEEP + "".join(f"a{i} = [1, 2]\n" for i in range(60)), {}, "the limit is 10,000"),
        (SWEEP + "[gird]", {}, "Did you mean grid?"),
        (SWEEP + "gamma = [", {}, "is not valid TOML"),
        (SWEEP.encode("cp1252"), {}, "Save it as UTF-8"),
        (SWEEP.replace("wälk", "../up"), {}, "not '../up'"),
        (SWEEP.replace("wälk", "a\\nb"), {}, "not 'a\\nb'"),
        (SWEEP.replace("wälk", "a\\\\b"), PRINT, "has a backslash"),
        ("", {}, "--env is needed"),
        (SWEEP, {"run": None}, "--run is needed"),
        (SWEEP, {"run": "absent.toml"}, "No such file"),
        (SWEEP, {"run": "absent.module"}, "is not a file, a module or a sweep"),
        (SWEEP, {"run": "json"}, "must set RUN_DESCRIPTION"),
        (SWEEP, {"load_checkpoint_kind": "best"}, "would undo progress"),
        (SWEEP, {"hf_repository": "no_owner"}, "must look like OWNER/NAME"),
        (SWEEP, {"load_from_hub": "a/b", "restart_behavior": "overwrite"}, "resumes a run"),
        (SWEEP, {"seed": 3}, "--seed is in the sweep's grid"),
        (SWEEP, {"train_dir": "sweep.toml"}, "Cannot write to"),
        (SWEEP, {"experiment_suffix": "a/b"}, "--experiment_suffix must be"),
        (SWEEP, {"slurm_print_only": True}, "needs --backend=slurm"),
        (SWEEP, {"backend": "slurm"}, "is not on the PATH"),
        (SWEEP, {"device": "gpu", "num_gpus": 0}, "--num_gpus is 0"),
        (SWEEP, PRINT | {"device": "gpu", "slurm_gpus_per_job": 0}, "--slurm_gpus_per_job is 0"),
        (SWEEP, PRINT | {"slurm_time": "2h"}, "--slurm_time must be"),
        (SWEEP, PRINT | {"slurm_partition": "a\nrm x"}, "--slurm_partition must be"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_bad_input_is_refused_before_anything_is_written(launch, tmp_path, text, flags, message):
    Path("sweep.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    result = launch(**flags)
    assert result.code == 2 and message in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["sweep.toml"]


@pytest.mark.parametrize(
    ("template", "message"),
    [("if true; then\n$CMD", "not a valid bash script"), ("#!/bin/tcsh", "must be a bash script")],
)
def test_a_bad_template_is_refused(launch, template, message):
    Path("sweep.toml").write_text(SWEEP)
    Path("template.sh").write_text(template)
    result = launch(**PRINT, slurm_sbatch_template="template.sh")
    assert result.code == 2 and message in result.err


@pytest.mark.skipif(not missing("sample-factory"), reason="Sample Factory is installed")
def test_a_run_description_names_the_missing_extra(launch):
    Path("sweep.py").write_text("from sample_factory.launcher import run_description")
    result = launch(run="sweep.py")
    assert result.code == 2 and "[sample-factory]" in result.err


def test_a_stored_sweep_goes_on_as_it_was_frozen(launch, tmp_path):
    sweep = shutil.copytree(STORED, tmp_path / "runs" / "walk")
    shown = launch("status", run="walk")
    assert (shown.code, shown.states) == (1, ["finished", "failed", "stopped", "new"])
    assert shown.rows[0][2:5] == ["5,111,808", "250,000", "1234.5"]

    Path("sweep.toml").write_text("name = 'walk'\nflags.env = 'ant'\ngrid.gamma = [1, 1, 1, 1]")
    result = launch(**PRINT)
    assert "--env of '00_walk_gam_0.9' is 'ant', and was 'walker2d'" in result.err
    assert "#SBATCH --array=1-3\n" in result.out
    assert [(run["env"], run["seed"]) for run in commands(result)] == [
        ("walker2d", seed) for seed in ("22", "33", "44")
    ]
    edit_manifest(sweep, train_for_env_steps="1e7")
    assert "#SBATCH --array=0-3\n" in launch(run=sweep, **PRINT).out


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "needs a newer sf_brax"),
        ('"runs"', '"nurs"', "it lacks 'runs'"),
        ('"seed": "22"', '"restart_behavior": "overwrite"', "would clear a run"),
        ('"sf_brax.train"', '"other.train"', "cannot launch the module 'other.train'"),
        ("{", "", "Cannot use"),
    ],
)
def test_a_bad_manifest_is_refused(launch, tmp_path, old, new, message):
    path = shutil.copytree(STORED, tmp_path / "runs" / "walk") / "launch" / "manifest.json"
    path.write_text(path.read_text().replace(old, new))
    result = launch(run=path.parents[1])
    assert result.code == 2 and message in result.err


def test_progress_of_a_population(tmp_path):
    (tmp_path / "log").write_text(
        "[t][1] Fps is (10 sec: nan, 60 sec: nan, 300 sec: nan). Total num frames: 0. Thr\n"
        "[t][1] Fps is (10 sec: 9.0, 60 sec: 10.0, 300 sec: 11.0). Total num frames: 500. Thr\n"
        "[t][1] Avg episode reward: [(0, '-3.000'), (1, '-2.000'), (2, 'nan')]\n"
        "[t][1] Fps is (10 sec: 9.0, 60 sec: 10.0, 300 sec: 11.0). Total num frames: 6"
    )
    reading = read_progress(tmp_path / "log")
    assert (reading.frames, reading.fps, reading.reward) == (500, 10, -2)
    flags = {"train_for_env_steps": "1e3", "num_policies": "3"}
    assert seconds_left(SweepRun("g", "n", flags), reading, 0) == 250
    assert seconds_left(SweepRun("g", "n", flags | {"train_for_seconds": "100"}), reading, 40) == 60
    assert math.isnan(seconds_left(SweepRun("g", "n", flags), type(reading)(0, math.nan, 0), 0))
