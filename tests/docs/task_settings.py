"""`python -m tests.docs.task_settings` writes the code's defaults into docs/task_settings.md.

A column of that page is headed by a task's name, or by that and ", biped". The command fills in
those cells, and lists the settings that need a row or should lose theirs.
"""

import collections
import dataclasses
import functools
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from sf_brax.envs import own_presets
from sf_brax.envs.arguments import dotted
from sf_brax.envs.sources.tasks.building import record_of
from sf_brax.envs.spec import EnvSpec
from sf_brax.robots.settings import GROUP, RobotSettings
from sf_brax.tasks import furnishing
from sf_brax.tasks.kinds import KINDS, VELOCITY, built
from sf_brax.tasks.usual import defaults_for
from tests.docs.pages import DOCS, code_in, rows_of
from tests.robots.models import BIPED, EXAMPLES, PUP, made

PAGE = DOCS / "task_settings.md"
_ROBOTS = {"lift": EXAMPLES / "picker.urdf"}
_NEEDED = {"motion": {"motion.file": str(EXAMPLES / "pup_dance.csv"), "motion.fps": 50}}


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, int | float):
        return f"{float(f'{value:.3g}'):zg}"
    if not value:
        return "none"
    if isinstance(value, str):
        return f"`{value}`"
    if isinstance(value[0], str):
        return f"{len(value)} name{'s' * (len(value) > 1)}"
    return f"[{', '.join(map(_shown, value))}]"


def _spans(values: dict[str, Any]) -> dict[str, str]:
    """A setting that each joint has becomes its range."""
    groups = collections.defaultdict(list)
    for name, value in values.items():
        groups[".".join(name.split(".")[:2])].append(value)
    ends = {name: (min(x), max(x)) if x[1:] else x for name, x in groups.items()}
    return {name: " to ".join(dict.fromkeys(map(_shown, x))) for name, x in ends.items()}


@functools.cache
def defaults(kind: str) -> dict[str, str]:
    """Return every setting of a task with its example robot, as the page shows it."""
    task, needed = built(kind, _ROBOTS.get(kind, PUP)), _NEEDED.get(kind, {})
    record = record_of(task, EnvSpec(f"{kind}:{task.robot}", "own", 1, json.dumps(needed)))
    unset = {GROUP + name: x for name, x in dataclasses.asdict(RobotSettings()).items()}
    unset |= dict.fromkeys(["robot.file", *(task.loader.names if task.loader else ())])
    unset[furnishing.KEEP] = furnishing._patterns(task, record.robot_settings)
    values = {**own_presets._inferred(record), **record.settings, **record.robot_settings}
    shown = _spans(unset) | _spans({k: x for k, x in values.items() if k not in needed})
    # Only a walker takes terrain. The other tasks refuse it.
    return {k: x for k, x in shown.items() if kind == VELOCITY or not k.startswith("terrain.")}


@functools.cache
def of_biped(kind: str) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        task, robot = built(kind, "biped.xml"), made(Path(folder), BIPED)
    return _spans(defaults_for(task, robot) | dotted(task.settings))


def updated(text: str) -> str:
    lines = text.splitlines()
    for number, cells in rows_of(text):
        for heading in cells:
            kind, _, is_biped = heading.partition(", ")
            if kind in KINDS:
                values = of_biped(kind) if is_biped else defaults(kind)
                cells[heading] = values.get(cells["Setting"].strip("`"), "")
        lines[number] = "|" + "".join(f" {x} |" if x else " |" for x in cells.values())
    return "\n".join([*lines, ""])


def wrong_rows(text: str) -> list[str]:
    """Describe each row that is missing, extra or repeated, or that lacks its words."""
    faults, listed = [], collections.defaultdict(list)
    for _, cells in rows_of(text):
        if kinds := [kind for kind in KINDS if kind in cells]:
            (name,), unit, *_, meaning = code_in(cells["Setting"]), *list(cells.values())[1:]
            having = [kind for kind in kinds if name in defaults(kind)]
            faults += [f"{name} is no setting of {' or '.join(kinds)}"] * (not having)
            faults += [f"{name} needs a unit and a meaning"] * (not (unit and meaning))
            for kind in having:
                listed[kind].append(name)
    for kind in KINDS:
        counts = {name: listed[kind].count(name) for name in defaults(kind)}
        faults += [f"{name} of {kind} has {n} rows" for name, n in counts.items() if n != 1]
    return faults


if __name__ == "__main__":
    PAGE.write_text(page := updated(PAGE.read_text("utf-8")), "utf-8")
    sys.exit("\n".join(wrong_rows(page)) or None)
