"""What a run shows while it trains."""

import math
import re
import time

import pytest

from benchmarks.harness import scalars
from sf_brax.config.settings import RunSettings
from sf_brax.runs.formats import UpdateReport
from sf_brax.runs.listener import Listener, Listeners
from sf_brax.runs.progress import ProgressMeter
from sf_brax.runs.progress_lines import bar
from tests.conftest import PLAIN

UPDATE = PLAIN["env_agents"] * PLAIN["rollout"]


@pytest.mark.parametrize("width", [10, 60, 79, 200])
def test_the_bar_does_its_sums_and_fits(width):
    meter, now = ProgressMeter(0), time.monotonic()
    meter.begin()
    for seconds, frames in ((now - 10, 22_500_000), (now, 25_000_000)):
        meter.update(UpdateReport(seconds, frames, frames, (0, 0, 0), 1234.56))
    line = bar([meter], RunSettings(), width)
    assert len(line) <= width
    assert line.startswith(" 25% ")
    assert width < 60 or line.endswith("25M/100M frames, 250k FPS, reward 1234.6, 0:05:00 left")
    assert "? FPS, reward ?, ? left" in bar([ProgressMeter(0)], RunSettings(), 200)


def test_evaluations_and_summaries(train_alone, command, tmp_path, latest, differences):
    flags = {"serial_mode": True, "async_rl": False, "train_for_env_steps": 10 * UPDATE}
    flags |= {"episode_length": 30, "experiment_summaries_interval": 1e-6}
    run = train_alone(**flags, eval_every_steps=4 * UPDATE, eval_agents=16).succeed()
    assert "\033" not in run.log
    assert " left" not in run.log
    lines = re.findall(
        r"Eval at step (\d+): reward (\S+), episode length (\S+), \d+ steps/s", run.log
    )
    assert [int(step) for step, *_ in lines] == [4 * UPDATE, 8 * UPDATE, 11 * UPDATE]
    tags = scalars(tmp_path / "walker2d")
    for column, tag in ((1, "eval/episode_reward"), (2, "eval/avg_episode_length")):
        logged = {int(line[0]): float(line[column]) for line in lines}
        assert dict(tags[tag]) == pytest.approx(logged, abs=0.06)

    playing = {"env": "walker2d", "train_dir": tmp_path, "no_render": True, "seed": PLAIN["seed"]}
    playing |= {"eval_deterministic": True, "max_num_episodes": 16}
    enjoyed = command("sf_brax.enjoy", playing).succeed()
    assert f"Avg episode reward: {lines[-1][1]}," in enjoyed.log

    train_alone(**flags, experiment="unwatched").succeed()
    assert differences(latest(), latest("unwatched")) == []

    assert tags["env/reward_healthy"][-1][1] == 1
    assert tags["env/reward_forward"] == tags["env/x_velocity"]
    assert tags["env/reward_ctrl"][-1][1] == pytest.approx(-0.001 * 6, rel=0.2)  # unit noise
    assert all(-math.inf < value <= 1 for _, value in tags["train/explained_variance"])
    for tag in ("perf/learner_wait_share", "perf/sampler_wait_share"):
        assert all(0 < share < 1 for _, share in tags[tag])


def test_a_listener_that_fails_is_dropped(caplog):
    heard = []

    class Broken(Listener):
        def scalars(self, policy, step, values):
            raise OSError("planted")

    class Sound(Listener):
        def scalars(self, policy, step, values):
            heard.append(step)

    listeners = Listeners([Broken(), Sound()])
    for step in (1, 2):
        listeners.scalars(0, step, {})
    assert heard == [1, 2]
    assert caplog.text.count("Broken failed") == 1
