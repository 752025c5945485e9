"""`inspect_run` on a real run, while it trains and after a worker was killed."""

import os
import signal

from benchmarks.harness import scalars


def test_a_live_run_and_its_restart(train, report, tmp_path):
    often = {"experiment_summaries_interval": 0.1, "flush_summaries_interval": 0.1}
    run, training = tmp_path / "walker2d", train(save_every_sec=0.3, **often)
    training.wait_for("Saving ", 3)
    live = report(run)
    assert live["trainer"] == "sf_brax" and live["checkpoints"]["count"] and live["tags"]
    os.kill(training.pid_of("LearnerWorker_p0"), signal.SIGKILL)
    frame = int(training.wait_for(r"Restarting the workers from frame (\d+)"))
    training.process.terminate()
    training.wait()
    ended = report(run, "--all-tags")
    said = {finding["kind"]: finding["text"] for finding in ended["findings"]}
    assert f"restarted 1 time, from frame {frame:,}" in said["restarts"]
    assert "killed by SIGKILL" in said["restarts"] and "limits FPS" in said["bottleneck"]
    assert not (run / "diagnostics").exists()
    read = {tag: (row["n"], *row["end"].values()) for tag, row in ended["tags"].items()}
    assert read == {tag: (len(points), *points[-1][::-1]) for tag, points in scalars(run).items()}
