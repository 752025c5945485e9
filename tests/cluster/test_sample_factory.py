"""Sweeps that are described with the real Sample Factory, whose launcher is the oracle."""

import json
import random
import runpy
from pathlib import Path

import pytest

from sf_brax.config.settings import OPTIONS
from sf_brax.tools.cluster.sweep import run_name
from tests.cluster.conftest import TINY
from tests.cluster.test_sweeps import PRINT, commands

described = pytest.importorskip("sample_factory.launcher.run_description")

HEAD = """
from sample_factory.launcher.launcher_utils import seeds
from sample_factory.launcher.run_description import Experiment, ParamGrid, RunDescription
"""
MODULE = """
grid = ParamGrid([
    (("env", "num_epochs"), [("ant", 2), ("walker2d", 3)]),
    ("encoder_mlp_layers", ["64 32", [8, 4]]),
    ("adam_beta1", [0.5]),
    ("adam_beta2", [0.9]),
    ("learning_rate", [1e-5]),
    ("normalize_input", [False]),
])
command = "python -m sf_examples.brax.train_brax --actor_worker_gpus 0 1 --async_rl --env=hopper"
experiments = [Experiment("grid", command, grid.generate_params()), Experiment("lone", command)]
RUN_DESCRIPTION = RunDescription("both", experiments, customize_experiment_name={named})
"""


@pytest.mark.parametrize(("named", "suffix"), [(True, ""), (True, "v2"), (False, "")])
def test_folders_are_sample_factorys(launch, tmp_path, named, suffix):
    Path("sweep.py").write_text(HEAD + MODULE.format(named=named))
    theirs = runpy.run_path("sweep.py")["RUN_DESCRIPTION"]
    theirs.experiment_suffix = suffix
    folders = [f"{root}/{name}" for _, name, root, _ in theirs.generate_experiments("x", False)]
    result = launch(run="sweep.py", experiment_suffix=suffix, **PRINT)
    result.out = result.out.replace(" --async_rl ", " --async_rl=bare ")
    runs = commands(result)
    assert [Path(run["train_dir"], run["experiment"]) for run in runs] == [
        tmp_path / "runs" / folder for folder in folders
    ]
    assert [run["env"] for run in runs] == ["ant", "ant", "walker2d", "walker2d", "hopper"]
    wanted = {"preset": "reference", "actor_worker_gpus": "0 1", "async_rl": "bare"}
    assert runs[0].items() >= (wanted | {"encoder_mlp_layers": "64 32"}).items()


def test_abbreviations_are_sample_factorys():
    generator = random.Random(0)
    for _ in range(300):
        point = dict.fromkeys(generator.sample(sorted(OPTIONS), 12), 1)
        experiment = described.Experiment("e", "", [point])
        ((_, name),) = experiment.generate_experiments("--experiment", True, "--")
        assert run_name(0, "e", point) == name


def test_drawn_seeds_are_frozen_and_variables_are_passed_but_not_stored(launch, tmp_path):
    # Python's refusal of this value shows that it reached the run.
    Path("sweep.py").write_text(
        f"""{HEAD}
grid = ParamGrid([("seed", seeds(2))]).generate_params()
variables = {{"PYTHONHASHSEED": "secret"}}
RUN_DESCRIPTION = RunDescription("r", [Experiment("e", "python -m sf_brax.train", grid, variables)])
"""
    )
    first, second = (launch(run="sweep.py", **TINY) for _ in range(2))
    assert first.states == ["failed"] * 2 and "changed" not in second.err
    assert [row[0] for row in first.rows] == [row[0] for row in second.rows]
    folder = tmp_path / "runs" / "r" / "launch"
    assert all("PYTHONHASHSEED must be" in log.read_text() for log in folder.glob("logs/*"))
    assert not any("secret" in path.read_text() for path in folder.rglob("*.*"))
    assert json.loads((folder / "manifest.json").read_text())["runs"][0]["variables"] == [
        "PYTHONHASHSEED"
    ]
    assert "needs the variable PYTHONHASHSEED" in launch(run=folder.parent).err


def test_another_trainers_command_is_refused(launch):
    experiment = "Experiment('e', 'python -m sf_examples.mujoco.train_mujoco')"
    Path("sweep.py").write_text(f"{HEAD}RUN_DESCRIPTION = RunDescription('r', [{experiment}])")
    result = launch(run="sweep.py")
    assert result.code == 2 and "Cannot launch 'python -m sf_examples.mujoco" in result.err
