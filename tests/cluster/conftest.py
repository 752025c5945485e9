"""No test here can reach a Slurm other than its own."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from benchmarks.harness import as_flags
from sf_brax import launch as launcher
from tests.cluster import local_slurm
from tests.conftest import SMALL

LAUNCHERS = Path(__file__).parents[2] / "launchers"
# One process and one thread per run, and a checkpoint soon after the start.
TINY = {name: value for name, value in SMALL.items() if name != "seed"}
TINY |= {"serial_mode": True, "num_threads": 1, "save_every_sec": 0.2}
ENDLESS = 10**12


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path, pytestconfig):
    for name in list(os.environ):
        if name.startswith(("SLURM", "SBATCH_", "SRUN_", "HF_", "CUDA_VISIBLE_DEVICES")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(tmp_path / "no-programs"))
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cluster(isolated, monkeypatch):
    if not local_slurm.is_installed():
        pytest.skip("Slurm is not installed; .ci/install-slurm installs it")
    with local_slurm.running_cluster() as running:
        for name, value in running.variables.items():
            monkeypatch.setenv(name, value)
        yield running


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def rows(self):
        """The cells of the last table's rows."""
        lines = self.out.rpartition("  NOTE\n")[2].splitlines()
        return [cells for line in lines if len(cells := re.split(r"  +", line)) >= 7]

    @property
    def states(self):
        return [row[1] for row in self.rows]


@pytest.fixture
def launch(capsys, tmp_path):
    """Runs the launcher on `sweep.toml`, with `runs` as its train_dir."""

    def run(*words, **flags):
        flags = {"run": "sweep.toml", "train_dir": tmp_path / "runs", "pause_between": 0, **flags}
        capsys.readouterr()
        code = launcher.main([*words, *as_flags({k: v for k, v in flags.items() if v is not None})])
        return Result(code, *capsys.readouterr())

    return run


def write_sweep(name="walk", grid=None, **flags):
    def table(values):
        return "".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items())

    text = f"{table({'name': name})}[flags]\n{table(TINY | flags)}[grid]\n{table(grid or {})}"
    Path("sweep.toml").write_text(text)


def edit_manifest(sweep_folder, **flags):
    path = sweep_folder / "launch" / "manifest.json"
    manifest = json.loads(path.read_text())
    for run in manifest["runs"]:
        run["flags"] |= flags
    path.write_text(json.dumps(manifest))


def saved_frames(run_folder):
    """The frames in a run's newest checkpoint, or 0."""
    paths = (run_folder / "checkpoint_p0").glob("checkpoint_*.pth")
    return max((int(path.stem.split("_")[-1]) for path in paths), default=0)
