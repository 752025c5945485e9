"""Each finding on a real run that has its fault, and on one that does not."""

import json
import re

import pytest

from benchmarks.harness import Command, scalars
from sf_brax import inspect_run, train
from sf_brax.runs import settings_file
from sf_brax.settings.in_force import Setting
from sf_brax.tools.inspection.findings import findings
from sf_brax.tools.inspection.run import load_run
from tests.robots.models import EXAMPLES, PUP
from tests.tasks.conftest import ENV

pytestmark = pytest.mark.slow
KINDS = {"short_episodes", "tracking_stalled", "marching", "actions_at_clamp", "task_not_done"}
# Every update has a summary, so that nothing depends on the clock.
FLAGS = {"device": "cpu", "seed": 1, "async_rl": False, "serial_mode": True, "num_threads": 1}
FLAGS |= {"diagnostics": False, "experiment_summaries_interval": 1e-6}
FLAGS |= {"train_for_env_steps": 1_000_000}
REACH = f"""
import runpy
from sf_brax.tasks import Measure

example = runpy.run_path({str(EXAMPLES / "reach.py")!r})
reach = example["reach"].plus(
    measures={{
        "distance": Measure(example["distance"], unit="m", at_most=0.1),
        "success": Measure(lambda m: example["distance"](m) < 0.1, "last"),
    }}
)
"""


def trained(folder, kwargs=None, env=ENV, **flags):
    """Return the problems that the report names, which the log must have named too, once each."""
    place = {"train_dir": folder.parent, "experiment": folder.name}
    flags |= {"env": env, "env_kwargs": json.dumps(kwargs or {})}
    log = Command("sf_brax.train", FLAGS | place | flags).succeed().log
    found = [x for x in findings(load_run(folder, 0)) if x.kind in KINDS]
    warnings = re.findall(r"At frame [\d,]+: (.*?:)", log)
    assert sorted(warnings) == sorted(x.text.partition(":")[0] + ":" for x in found)
    return {x.kind for x in found}


@pytest.fixture(scope="module")
def walker(tmp_path_factory):
    """It has a tanh, and nothing is said of it, neither early nor at its end."""
    folder = tmp_path_factory.mktemp("findings") / "walker"
    assert not trained(folder, train_for_env_steps=2_500_000, continuous_tanh_scale=2)
    return folder


def test_a_robot_that_is_paid_to_step_at_rest_marches(walker, tmp_path):
    kwargs = {"rewards": {"stand": -30.0}}
    assert trained(tmp_path / "run", kwargs, init_from=walker) == {"marching"}


def test_a_robot_that_is_not_paid_to_move_stands_with_an_action_at_its_bound(tmp_path):
    kwargs = {"rewards": {"speed": 0.0, "exact_speed": 0.0, "pose": 30.0}}
    found = trained(tmp_path / "run", kwargs, continuous_tanh_scale=0.3)
    assert found == {"tracking_stalled", "actions_at_clamp"}


def test_a_robot_that_pays_for_each_step_ends_its_episodes(walker, tmp_path, capsys):
    """A comparison with the healthy run shows the cause, which lies in its task file."""
    (file := tmp_path / "costly.toml").write_text(f"robot.file = '{PUP}'\nrewards.gait = -20.0")
    assert trained(tmp_path / "run", env=file) == {"short_episodes"}
    stored = settings_file.read(tmp_path / "run").settings["env"]
    assert stored["rewards.gait"] == Setting(-20, "the file costly.toml")
    assert train.main(["--dry_run", f"--train_dir={tmp_path}", "--experiment=run"]) == 0
    resumed = capsys.readouterr().out
    assert re.search(r"rewards.gait +-20.0 +the file costly.toml, at an earlier start", resumed)
    assert inspect_run.main(["--run", str(walker), "--run", str(tmp_path / "run")]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"\| rewards.gait +\| 4.0 +\| -20.0 ", printed)
    assert "rewards.slip" not in printed


def test_the_first_episodes_after_init_from_do_not_make_the_reward_look_lost(walker, tmp_path):
    frozen = {"learning_rate": 0, "train_for_env_steps": 540_000, "initial_stddev": 0.5}
    trained(tmp_path / "run", init_from=walker, stats_avg=20, **frozen)
    before, after = (scalars(x)["reward/reward"] for x in (walker, tmp_path / "run"))
    assert after[0][1] > 0.7 * before[-1][1]
    assert scalars(tmp_path / "run")["episodes/falls"][0][1] < 0.5


def test_a_task_that_misses_its_own_goals(tmp_path):
    (tmp_path / "measured.py").write_text(REACH)
    env, idle = f"{tmp_path}/measured.py:reach", {"rewards": {"distance": 0.0, "near": 0.0}}
    assert not trained(tmp_path / "paid", env=env)
    assert trained(tmp_path / "unpaid", idle, env=env) == {"task_not_done"}
    tags = {x.tag for x in findings(load_run(tmp_path / "unpaid", 0)) if x.kind in KINDS}
    assert tags == {"measures/distance", "measures/success"}
    assert settings_file.read(tmp_path / "paid").settings["env"]["rewards.near"].value == 1
