"""The bundles of motion:, recover: and lift: are what their envs are, and have stress tables."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks.harness import Command
from sf_brax import export
from sf_brax.errors import Failed
from sf_brax.tools.bundle.stress.text import stress_text
from tests.robots.models import EXAMPLES, PICKER, PUP
from tests.tasks.bundle_rig import SAMPLES
from tests.tasks.test_bundle import run

checking = pytest.importorskip("sf_brax.tools.bundle.checking")
attempts = pytest.importorskip("sf_brax.tools.bundle.stress.attempts")
ENVS = {
    "motion": EXAMPLES / "pup_dance.toml",
    "recover": f"recover:{PUP}",
    "lift": f"lift:{PICKER}",
}


def with_mistake(kind, about):
    if kind == "lift":
        about["skill"]["aim"]["speeds"][0] *= 1.1
    elif kind == "recover":
        about["skill"]["action_filter"] *= 1.02
    else:
        about["joints"][2]["action_scale"] *= 1.02
    return about


@pytest.mark.slow
@pytest.mark.parametrize("kind", ENVS)
def test_the_export_checks_the_controller_against_the_env(kind, call, tmp_path, monkeypatch):
    flags = {"env": ENVS[kind], "train_dir": tmp_path, "experiment": "a", "device": "cpu"}
    flags |= {"train_for_env_steps": 1, "seed": 1, "serial_mode": True}
    Command("sf_brax.train", flags).succeed()
    check, given = checking.check, []
    monkeypatch.setattr(checking, "check", lambda *x: given.extend(x[1:]) or check(*x))
    assert "over 25 steps" in call(export, "--experiment a --bundle b --stress_episodes 0")
    about, stored = (run.described(x)[0] for x in (tmp_path / "b", SAMPLES / kind))
    assert about.keys() == stored.keys() and about["skill"].keys() == stored["skill"].keys()
    (tmp_path / "b/policy.json").write_text(json.dumps(with_mistake(kind, about)))
    with pytest.raises(Failed, match="is not the env's"):
        check(tmp_path / "b", *given)


def test_recovery_needs_a_bundle_and_a_get_up_policy(pup, call, tmp_path):
    assert "Add --bundle" in call(export, "--experiment pup --recovery pup", 2)
    assert "recover: task" in call(export, "--experiment pup --recovery pup --bundle b", 2)
    assert not (tmp_path / "b").exists()


def setup_of(folder):
    falls = run.described(folder)[0]["simulation"]["falls"]
    return attempts.setup_of(folder, {side: [x] for side, x in falls.items()})


def attempt(kind, name="nominal", **flaws):
    setup, cls = setup_of(SAMPLES / kind), attempts.ATTEMPTS[kind]
    trial = next(x for x in cls.trials(setup) if x.name == name)
    return cls(setup, dataclasses.replace(trial, **flaws), 0, 1)


@pytest.mark.parametrize(
    ("kind", "most", "cause"),
    [
        ("motion", 0.06, "the trunk came down"),
        ("recover", 3, "it did not get up"),
        ("lift", 0.03, "over 3 cm from the goal"),
    ],
)
def test_an_attempt_succeeds_and_with_feeble_motors_says_how_it_failed(kind, most, cause):
    usual = attempt(kind).play()
    assert not usual.failure and 0 < usual.figure < most
    assert cause in attempt(kind, strength=0.02).play().failure


def test_the_trials_of_each_task_do_what_they_say():
    (gap := attempt("lift", "tracker_gap")).play()
    assert "wait: the tracker's pose is" in gap.machine.told[0]
    heavy, usual = (attempt("lift", x).model.body("cube").mass[0] for x in ("heavy", "nominal"))
    assert heavy == pytest.approx(3 * usual)
    (stopped := attempt("motion", "stopped")).play()
    assert len(stopped.machine.misses) == stopped.last_row - stopped.clip["start"] + 1
    drifting = attempt("motion", "heading_drift")
    drifting.data.time = 60.0
    np.testing.assert_allclose(drifting.read().orientation, [0.75**0.5, 0, 0, 0.5], atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "heading"),
    [("motion", "joint error"), ("recover", "seconds to stand"), ("lift", "from the goal")],
)
def test_each_table_is_in_the_words_of_its_task(kind, heading, tmp_path, monkeypatch):
    from sf_brax.tools.bundle.stress.table import attempts_table

    cls, folder = attempts.ATTEMPTS[kind], Path(shutil.copytree(SAMPLES / kind, tmp_path / "b"))
    monkeypatch.setattr(cls, "trials", lambda setup, every=cls.trials: every(setup)[-1:])
    table = attempts_table(folder, setup_of(folder).falls, 1)
    stored = json.loads((folder / "stress.json").read_text())
    assert table.keys() == stored.keys() and table["rows"][0].keys() == stored["rows"][0].keys()
    assert heading in (text := stress_text(table)) and "m/s" not in text
