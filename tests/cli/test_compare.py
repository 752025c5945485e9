"""The command that compares two versions of the code."""

import shutil
from pathlib import Path

import pytest

import sf_brax

PACKAGE = Path(sf_brax.__file__).parent


@pytest.mark.slow
def test_it_passes_a_harmless_edit_and_names_a_changed_result(command, tmp_path):
    def compared_after(old, new):
        edited.write_text(edited.read_text().replace(old, new))
        return command(f"benchmarks.compare {PACKAGE.parent} {tmp_path}", {"cases": "pendulum"})

    edited = shutil.copytree(PACKAGE, tmp_path / "sf_brax") / "algorithms/ppo/advantages.py"
    assert "| none |" in compared_after("discounts", "kept").succeed().log
    changed = compared_after("gamma * (1 - dones)", "gamma * (0.999999 - dones)")
    assert changed.wait() == 1
    assert "such as /model/" in changed.log and "Changed: pendulum" in changed.log


def test_an_unknown_version_is_named(command):
    run = command("benchmarks.compare no-such-commit", {})
    assert run.wait() == 1 and "no-such-commit is neither a checkout nor a commit" in run.log
