"""The page of task settings, and that of other trainers' names, agree with the code."""

import re
import shlex

import pytest

from sf_brax import synonyms
from sf_brax import train as train_command
from sf_brax.config.settings import OPTIONS
from tests.docs import task_settings
from tests.docs.pages import DOCS, ROOT, code_in, rows_of

SETTINGS = task_settings.PAGE.read_text("utf-8")
OTHERS = (DOCS / "from_other_trainers.md").read_text("utf-8")
MAPPED = [row.cells for row in rows_of(OTHERS) if "Ours" in row.cells]
AMBIGUOUS = {"scale", "std", "joint_pos", "dof_vel", "velocity_range"}  # these get no hint


def test_every_setting_has_one_row():
    assert task_settings.wrong_rows(SETTINGS) == []


def test_the_defaults_are_the_codes():
    fresh = task_settings.updated(SETTINGS)
    assert SETTINGS.splitlines() == fresh.splitlines(), "Run python -m tests.docs.task_settings"


@pytest.mark.parametrize("task", ["velocity", "motion", "recover", "lift"])
def test_a_wrong_page_is_noticed(task):
    row = next(x for x in rows_of(SETTINGS) if task in x.cells and "The term" in x.cells)
    line, name = SETTINGS.splitlines()[row.line], row.cells["Setting"].strip("`")
    stale = SETTINGS.replace(line, line.replace(f"| {row.cells[task]} |", "| 123 |"))
    assert stale != task_settings.updated(stale) == SETTINGS
    renamed = SETTINGS.replace(line, line.replace(name, "rewards.other"))
    assert task_settings.wrong_rows(renamed) == [
        f"rewards.other is no setting of {task}",
        f"{name} of {task} has 0 rows",
    ]


def test_our_names_beside_other_trainers_exist():
    known = {*task_settings.defaults("velocity"), *task_settings.defaults("motion")}
    groups = tuple({name.partition(".")[0] + "." for name in known} | {"--"})
    named = {name for cells in MAPPED for name in code_in(cells["Ours"])}
    notes = (name for cells in MAPPED for name in code_in(cells["What differs"]))
    named |= {name for name in notes if name.startswith(groups)}
    assert len(named) > 80 and named - known - {f"--{name}" for name in OPTIONS} == set()


def test_the_page_and_the_hints_in_errors_agree():
    hinted = set()
    for cells in MAPPED:
        ours, *columns, notes = map(code_in, cells.values())
        ours = [name.removeprefix("--").removeprefix("robot.") for name in ours]
        theirs = {re.split(r"--|\.", name)[-1] for column in columns for name in column}
        for name in theirs - AMBIGUOUS - {name.rpartition(".")[2] for name in ours}:
            assert synonyms.OURS.get(name) in ours, name
        hinted |= {name for name in (*theirs, *notes) if synonyms.OURS.get(name) in ours}
    assert hinted == synonyms.OURS.keys()


def test_the_command_for_legged_gyms_ppo_is_accepted(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    command = shlex.split(re.search(r"```sh\n(.*?)```", OTHERS, re.S)[1].replace("\\\n", ""))
    assert train_command.main([*command[3:], "--dry_run", f"--train_dir={tmp_path}"]) == 0
    assert re.search(r"num_batches_per_epoch +4 ", capsys.readouterr().out)
