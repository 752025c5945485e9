"""The wiring of a task that imitates clips, which has the tape."""

import io
from typing import Any

import numpy as np

from sf_brax.tasks import imitating
from sf_brax.tasks.env import TaskEnv
from sf_brax.tasks.playback import MEAN_ACTION_SECONDS, Playback, ReferenceTargets
from sf_brax.tasks.tape import AHEAD, Tape

_TAPE = "tape.npz"


def _columns(env: TaskEnv, tape: Tape) -> dict[str, Any]:
    robot, rows = env.scene.robot, tape.split(tape.table)
    soon = tape.split(tape.table[rows.links[:, AHEAD].astype(int)])
    return {
        "reference": np.concatenate(imitating.seen(robot, rows, soon), -1),
        "angles": rows.angles[:, [k for k in robot.driven if k not in robot.wheels]],
        "targets": rows.targets,
        "tilt": np.where(rows.tilt[:, :1] < 0, -rows.tilt, rows.tilt),  # so that rows can be mixed
        "turn": rows.moved[:, 2],
        "height": rows.height,
    }


def skill_of(env: TaskEnv) -> dict[str, Any] | None:
    if not (isinstance(env.task.command, Playback) and type(env.task.action) is ReferenceTargets):
        return None
    tape = Tape.of(env.scene.assets)
    np.savez_compressed(file := io.BytesIO(), **_columns(env, tape))
    rows = [0, tape.tracks[-1].end]
    return {
        "skill": {
            "kind": "motion",
            "tape": _TAPE,
            "clips": [x._asdict() for x in tape.tracks],
            "mean_action_share": min(env.dt / MEAN_ACTION_SECONDS, 1),
        },
        "commands": {"row": rows, "next_row": rows, "faded": [0, 1]},
        "files": {_TAPE: file.getvalue()},
    }
