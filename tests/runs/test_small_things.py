"""Short runs, closed consoles, tight limits and plain locales."""

import json
import os
import shlex
import subprocess
import sys
import time

import pytest

from benchmarks.harness import as_flags
from sf_brax.config.flags import parse_flags
from sf_brax.errors import UsageError
from sf_brax.runs import progress_lines
from sf_brax.runs.formats import UpdateReport
from sf_brax.runs.log import STOPPED, RunLog
from sf_brax.runs.progress import ProgressMeter
from sf_brax.tools.cluster.log_tail import has_stopped
from sf_brax.world_model import manifest
from sf_brax.world_model.reporter import Reporter
from sf_brax.world_model.settings import PhysicsChanges, RecordSettings, TrainConfig
from sf_brax.world_model.source import describe, with_moved_env
from tests.conftest import SMALL
from tests.runs.conftest import DATA


def shell(script, module, flags, **variables):
    command = shlex.join([sys.executable, "-m", module, *as_flags(flags)])
    return subprocess.run(
        ["bash", "-c", script.format(command)], capture_output=True, env=os.environ | variables
    )


def test_rates_are_numbers_from_the_start(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 10.0)
    meter = ProgressMeter(1000)
    meter.begin()
    for seconds, frames, fps in [(0, 1000, 0), (2, 1100, 50), (3, 1100, 50), (3, 1300, 200)]:
        meter.update(UpdateReport(10.0 + seconds, frames, frames, (0, 0, 0), None))
        (line,) = progress_lines.report([meter])
        assert f"10 sec: {fps:.1f}" in line and f"Throughput: 0: {fps:.1f}" in line
        assert progress_lines.collected([meter]).endswith(f"FPS: {fps:.1f}")


def test_a_world_models_speed_is_a_number_before_its_first_summary(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "sf_brax")
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)
    config = TrainConfig.from_values({"diagnostics": False})
    reporter = Reporter(config, tmp_path, "ant", range(100, 900), RunLog())
    monkeypatch.setattr(time, "monotonic", lambda: 10.0)
    reporter.close(130, lambda: False)
    assert caplog.messages == ["Step 130 of 900: 3.0 steps/s"]


def test_a_dataset_follows_its_envs_file_but_takes_no_other(tmp_path):
    stored = manifest.read(DATA / "world_model_1/data")
    stored.source["env"] = f"{tmp_path}/old.py:Arm"
    typed = {"env": f"{tmp_path}/new.py:Arm", "env_folder": str(tmp_path)}
    assert with_moved_env(stored, typed).source == stored.source | typed
    assert with_moved_env(stored, {}) == stored
    (tmp_path / "old.py").touch()
    with pytest.raises(UsageError, match="is a recording of"):
        with_moved_env(stored, typed)


def test_record_takes_the_new_path_of_a_runs_env(run, tmp_path):
    config = json.loads((run / "config.json").read_text())
    config |= {"env": f"{tmp_path}/gone/toys.py:Homing", "pipeline": "own"}
    (run / "config.json").write_text(json.dumps(config))
    (path := tmp_path / "toys.py").touch()
    flags = [f"--train_dir={tmp_path}", "--experiment=walker2d", f"--env={path}:Homing"]
    recording, _ = describe(parse_flags(flags, "record", "", [RecordSettings, PhysicsChanges]))
    assert recording.config.env.env == f"{path}:Homing"


def test_only_a_clean_stop_counts_as_one(tmp_path):
    (log := tmp_path / "log").write_text("[t][1] Received SIGTERM: saving and stopping...\n")
    assert not has_stopped(log)
    log.write_text(f"{log.read_text()}[t][1] {STOPPED}\n")
    assert has_stopped(log)


def test_a_run_trains_with_its_console_closed_and_names_a_file_limit(tmp_path):
    flags = SMALL | {"train_dir": tmp_path, "train_for_env_steps": 0, "serial_mode": True}
    limited = shell("ulimit -f 20; exec {}", "sf_brax.train", flags)
    assert limited.returncode == 2 and b"ulimit -f" in limited.stderr
    assert b"Traceback" not in limited.stderr and not list(tmp_path.iterdir())
    assert shell("exec {} <&- >&- 2>&-", "sf_brax.train", flags).returncode == 0
    log = (tmp_path / "walker2d/sf_log.txt").read_text()
    assert "Collected {0: 384}" in log and "nan" not in log.replace(str(tmp_path), "")


def test_the_memory_check_knows_the_limit_on_a_process(tmp_path):
    flags = {"env": "walker2d", "device": "cpu", "train_dir": tmp_path}
    done = shell("ulimit -v 350000; exec {}", "sf_brax.train", flags, OPENBLAS_NUM_THREADS="1")
    assert done.returncode == 2 and b"and 0.4 GB is available" in done.stderr


@pytest.mark.parametrize(("name", "code"), [("walk", 0), ("promenade_é", 2)])
def test_accents_in_an_ascii_locale(tmp_path, name, code):
    (tmp_path / "job.sh").write_text("echo 'café'\n$CMD\n", encoding="utf-8")
    (tmp_path / "a.toml").write_text(f'name = "{name}"\n[flags]\nenv = "ant"', encoding="utf-8")
    flags = {"run": tmp_path / "a.toml", "train_dir": tmp_path, "backend": "slurm"}
    flags |= {"slurm_print_only": True, "slurm_sbatch_template": tmp_path / "job.sh"}
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = shell("PATH=/nowhere {}", "sf_brax.launch", flags, **plain)
    assert done.returncode == code, done.stderr
    assert b"PYTHONUTF8=1" in done.stderr if code else b"echo 'caf" in done.stdout
