"""The plots of kept checkpoints: what they show, when they go, and that they cannot hurt a run."""

import contextlib
import logging
import signal
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from matplotlib.image import imread

from sf_brax.runs.formats import DiagnosticsBatch, Snapshot
from sf_brax.runs.listener import SavedCheckpoint
from sf_brax.settings.resolve import resolve
from sf_brax.tools.listeners import diagnostics, diagnostics_plots
from sf_brax.tools.listeners.diagnostics import Diagnostics
from tests.inspection.made_runs import write_checkpoint

PLOTS = ["action_saturation.png", "returns.png", "value_vs_return.png"]
SAMPLE = DiagnosticsBatch(
    episode_returns=np.float32([10, 20, 60]),
    episode_lengths=np.float32([1, 2, 6]),
    values=np.float32([1, 2, 3, 4]),
    returns=np.float32([2, 4, 6, 8]),
    actions=np.float32([[-1, -3, 0, 1], [0, 0.99, 0.5, 2]]),
)


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def plotters(processes):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if process.name() == "Plotter":
                found.append(process)
    return found


def own_plotters():
    return plotters(psutil.Process().children())


def steps_in(folder):
    return sorted(path.name for path in folder.glob("*step_*"))


class Listening:
    """A `Diagnostics`, told of checkpoints as the checkpoint writer would."""

    def __init__(self, train_dir, rest=0, **flags):
        config = resolve({"env": "ant", "train_dir": str(train_dir), **flags})
        self.run, self.folder = config.folder, config.folder / "diagnostics"
        self.listener = Diagnostics.of_policies(config, rest=rest)

    def save(self, name, step, policy=0):
        path = write_checkpoint(self.run / f"checkpoint_p{policy}" / name.format(step))
        snapshot = Snapshot(b"", 1, step, None, SAMPLE)
        self.listener.checkpoint_saved(SavedCheckpoint(policy, "latest", path, snapshot))
        return path


@pytest.fixture
def patient(monkeypatch):
    """Other tests may be using every core."""
    monkeypatch.setattr(diagnostics, "_LOWEST_PRIORITY", 0)
    monkeypatch.setattr(diagnostics, "_LAST_SECONDS", (120, 0))


def test_the_plots_show_the_samples_figures():
    returns = diagnostics_plots.returns_figure(SAMPLE, "").axes
    assert returns[0].get_title() == "Latest 3: mean 30, median 20"
    assert returns[1].lines[0].get_xydata().tolist() == [[1, 10], [2, 20], [6, 60]]
    value = diagnostics_plots.value_figure(SAMPLE, "").axes[0]
    assert value.get_title() == "Explained variance 0.750"
    assert value.lines[0].get_xydata().tolist() == [[2, 1], [4, 2], [6, 3], [8, 4]]
    bars = diagnostics_plots.saturation_figure(SAMPLE, "").axes[0].patches
    assert [bar.get_height() for bar in bars] == [0.5, 0, 0.25, 0.25]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [[], [np.nan, np.inf], [1e30, 1e30]])
def test_a_sample_without_spread_is_still_drawn(values):
    row = np.float32(values)
    images = diagnostics_plots.Plotter().draw(
        DiagnosticsBatch(row, row, row, row, row[None]), "$a^$"
    )
    assert sorted(images) == PLOTS and all(png.startswith(b"\x89PNG") for png in images.values())


def test_folders_come_and_go_with_their_checkpoints(tmp_path, patient):
    run = Listening(tmp_path, num_policies=2)
    assert not run.run.exists()
    for left_over in ("step_1", "step_2", ".step_3.partial", "p1/step_2", "mine"):
        (run.folder / left_over).mkdir(parents=True)
    write_checkpoint(run.run / "checkpoint_p0" / "milestones" / "checkpoint_1_2.pth")
    run.listener.begin()
    first = run.save("checkpoint_1_{}.pth", 10)
    eventually((run.folder / "step_10").exists)
    assert steps_in(run.folder) == ["step_10", "step_2"]
    first.unlink()
    run.save("best_1_{}_reward_1.000.pth", 20)
    run.save("checkpoint_1_{}.pth", 30, policy=1)
    run.listener.close(lambda: False)
    assert steps_in(run.folder) == ["step_2", "step_20"] and (run.folder / "mine").exists()
    assert steps_in(run.folder / "p1") == ["step_30"] and not own_plotters()


def test_checkpoints_that_are_replaced_during_a_rest_are_never_drawn(
    tmp_path, patient, monkeypatch
):
    drawn, draw = [], Diagnostics._draw
    monkeypatch.setattr(Diagnostics, "_draw", lambda *args: drawn.append(args[2]) or draw(*args))
    run = Listening(tmp_path, rest=3600)
    run.listener.begin()
    run.save("checkpoint_1_{}.pth", 1)
    eventually((run.folder / "step_1").exists)
    replaced = run.save("best_1_{}_reward_1.000.pth", 2)
    time.sleep(0.3)
    replaced.unlink()
    run.save("best_1_{}_reward_2.000.pth", 3)
    run.listener.close(lambda: False)
    assert drawn == [(0, 1), (0, 3)]
    assert steps_in(run.folder) == ["step_1", "step_3"]


def test_a_full_disk_and_a_dead_plotter_cost_one_warning(tmp_path, patient, caplog, monkeypatch):
    run = Listening(tmp_path)
    run.listener.begin()
    run.save("checkpoint_1_{}.pth", 1)
    eventually((run.folder / "step_1").exists)
    (plotter,) = own_plotters()
    with monkeypatch.context() as full:
        write = Path.write_bytes
        full.setattr(Path, "write_bytes", lambda _, data: write(Path("/dev/full"), data))
        run.save("checkpoint_1_{}.pth", 2)
        eventually(lambda: caplog.records)
    plotter.suspend()
    run.save("checkpoint_1_{}.pth", 3)
    plotter.kill()
    eventually(lambda: not plotter.is_running())
    run.save("checkpoint_1_{}.pth", 4)
    run.listener.close(lambda: False)
    (warning,) = caplog.records
    assert warning.levelno == logging.WARNING and "No space left" in warning.getMessage()
    assert set(steps_in(run.folder)) - {"step_3"} == {"step_1", "step_4"}


@pytest.mark.parametrize("hurried", [False, True])
def test_a_starved_plotter_is_replaced_at_the_end_unless_hurried(hurried, tmp_path, monkeypatch):
    monkeypatch.setattr(diagnostics, "_LAST_SECONDS", (3600 if hurried else 0.1, 3600))
    run = Listening(tmp_path)
    run.listener.begin()
    run.save("checkpoint_1_{}.pth", 1)
    eventually(own_plotters)[0].suspend()
    run.listener.close(lambda: hurried)
    assert steps_in(run.folder) == ([] if hurried else ["step_1"])
    eventually(lambda: not own_plotters())


def test_a_real_run_has_plots_for_exactly_its_checkpoints(train_alone, tmp_path):
    run = tmp_path / "walker2d"
    killed = train_alone(diagnostics=True, save_every_sec=0.5, save_best_after=10**9)
    (plotter,) = eventually(lambda: plotters(killed.family()))
    eventually(lambda: plotter.nice() == 19)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP):
        plotter.send_signal(number)
    killed.wait_for("Saving ", killed.log.count("Saving ") + 2)
    assert plotters(killed.family()) == [plotter]
    killed.process.kill()
    eventually(lambda: not killed.family())
    (run / "diagnostics" / "step_7").mkdir(parents=True)
    frames = int(max(run.glob("checkpoint_p0/checkpoint_*.pth")).stem.split("_")[2]) + 1000
    resumed = train_alone(
        diagnostics=True, train_for_env_steps=frames, keep_checkpoints=1
    ).succeed()
    kept = {f"step_{path.stem.split('_')[2]}" for path in run.glob("checkpoint_p0/*.pth")}
    assert "no plots" not in killed.log + resumed.log
    assert set(steps_in(run / "diagnostics")) == kept
    for folder in (run / "diagnostics").iterdir():
        assert sorted(path.name for path in folder.iterdir()) == PLOTS
        assert all(imread(path).std() > 0.02 for path in folder.iterdir())
