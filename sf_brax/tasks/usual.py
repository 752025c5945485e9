"""This module checks a task's tables, and adds the terms and settings that every task has."""

import dataclasses
from typing import Any

from sf_brax.errors import UsageError
from sf_brax.robots.motors import rounded
from sf_brax.robots.robot import Robot
from sf_brax.tasks import events, sensing, terrain
from sf_brax.tasks.actions import JointTargets
from sf_brax.tasks.commands import Goal
from sf_brax.tasks.randomisation import Randomisation
from sf_brax.tasks.settings import pace_of
from sf_brax.tasks.task import Measure, Observation, Prop, Reward, Task
from sf_brax.tasks.terms import Action, Command, Curriculum, Event, Term
from sf_brax.tasks.terrain_terms import TerrainLevels, WrapAround
from sf_brax.tasks.walking import VelocityCommand

CONTROL_SECONDS = 0.02
_KINDS = {"observations": Observation, "privileged": Observation, "rewards": Reward}
_KINDS_WITH_STATE = {"events": Event, "curricula": Curriculum}


def check(task: Task, name: str) -> None:
    for table, kind in (
        _KINDS | _KINDS_WITH_STATE | {"objects": Prop, "measures": Measure}
    ).items():
        for key, entry in getattr(task, table).items():
            if not (isinstance(entry, kind) or (entry is None and table in _KINDS_WITH_STATE)):
                raise UsageError(f"{name}: {table}[{key!r}] must be a {kind.__name__}(...).")
    for key, measure in task.measures.items():
        if measure.over not in ("mean", "last", "max"):
            raise UsageError(f"{name}: measures[{key!r}] must be over 'mean', 'last' or 'max'.")
    if not isinstance(task.action, Action | None):
        raise UsageError(f"{name}: `action` must be an Action().")
    if not (task.observations and task.rewards):
        raise UsageError(f"{name} needs at least one of `observations` and one of `rewards`.")
    if both := task.observations.keys() & task.privileged.keys():
        raise UsageError(
            f"{name}: the critic sees {min(both)!r} anyway. Drop it from `privileged`."
        )


def completed(task: Task, has_terrain: bool) -> Task:
    """In the result, `action` and any `command` are terms, and no table holds a None."""
    usual: dict[str, Event] = {"start": events.Start(), "randomisation": Randomisation()}
    usual |= {"push": events.Push(), "was_moving": events.WasMoving()} if task.walks else {}
    usual |= {"wrap_around": WrapAround()} if has_terrain else {}
    usual |= {"clock": events.Clock(), "feet_before": events.FeetBefore()}
    curricula = {"level": TerrainLevels(), **task.curricula}.items()
    command = task.command
    if command and not isinstance(command, Command):
        command = VelocityCommand(command, is_velocity=True) if task.walks else Goal(command)
    return dataclasses.replace(
        task,
        action=task.action or JointTargets(),
        command=command,
        events={name: x for name, x in (usual | dict(task.events)).items() if x},
        curricula={
            k: x for k, x in curricula if x and (has_terrain or type(x) is not TerrainLevels)
        },
        observations={**task.observations, **(sensing.HEIGHT_SCAN if has_terrain else {})},
    )


def terms_of(task: Task) -> dict[str, Term]:
    """Return the terms that own state, by the name under which an agent holds it."""
    named: list[tuple[str, Any]] = [("motors", task.action), ("command", task.command)]
    named += [(f"events.{name}", x) for name, x in task.events.items()]
    named += [(f"curricula.{name}", x) for name, x in task.curricula.items()]
    return {name: term for name, term in named if isinstance(term, Term)}


def _of_walking(robot: Robot) -> dict[str, Any]:
    """A walker's own terms may read these, as those of `velocity` do."""
    pace = pace_of(robot)
    sideways = 0.0 if len(robot.legs) == 2 and robot.wheels else 0.5 * pace  # it only rolls
    return {
        "commands.forward": [-0.8 * pace, 1.0 * pace],
        "commands.sideways": [0 - sideways, sideways],
        "commands.turn": [-1.0, 1.0],
        "commands.still": 0.2,
        "tracking.speed": 0.35 * pace,
        "tracking.turn": 0.4,
        "gait.lift": (0.1 if len(robot.legs) == 2 else 0.15) * robot.leg_length,
    }


def _iterations(robot: Robot) -> int:
    """A linkage needs a solver that has converged, or its light rods fly apart."""
    return 10 if robot.tied else 3 if any(leg.is_flat for leg in robot.legs) else 1


def _tidy(value: Any) -> Any:
    if isinstance(value, list):
        return [_tidy(x) for x in value]
    return rounded(value) if isinstance(value, float) else value


def defaults_for(task: Task, robot: Robot) -> dict[str, Any]:
    """Return each setting's value by its dotted name, before the task's own and any kwargs."""
    values: dict[str, Any] = {
        "history": 3,
        "control.seconds": CONTROL_SECONDS,
        "control.substeps": 4,
        "control.iterations": _iterations(robot),
        "control.max_delay": 0.1,
        "noise.level": 1.0,
        **(terrain.settings_for(robot) if robot.floats else {}),
    }
    whole = completed(task, robot.floats)
    follows = isinstance(whole.command, Command) and whole.command.is_velocity
    if robot.floats and (follows or not task.loader):
        values |= _of_walking(robot)
    for term in terms_of(whole).values():
        values |= term.settings(robot)
    values = {name: _tidy(value) for name, value in values.items()}
    values |= {f"noise.{k}": float(x.noise) for k, x in task.observations.items() if x.noise}
    return values | {f"rewards.{name}": x.weight_for(robot) for name, x in task.rewards.items()}
