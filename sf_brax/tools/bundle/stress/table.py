"""The table plays every trial, and sums up each one's episodes as a row."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sf_brax.envs.libraries import quiet_mujoco
from sf_brax.tools.bundle.runtime.controller import Controller
from sf_brax.tools.bundle.runtime.interface import About, Array, column
from sf_brax.tools.bundle.stress.attempts import ATTEMPTS, Outcome, Setup, setup_of
from sf_brax.tools.bundle.stress.episode import Episode, play
from sf_brax.tools.bundle.stress.players import Players
from sf_brax.tools.bundle.stress.stage import Stage, stage_of
from sf_brax.tools.bundle.stress.trials import SETTLE_SECONDS, Trial, trials_for

VERSION = 2
_LIFTED = 0.01  # A foot is off the ground above this share of the base's height.
_SWING_SECONDS = 0.06  # A shorter lift is a scuff or a bounce, which has no swing's height.
_REACH = 0.7  # A drawn command lies within this share of the trained ranges.


def spans(is_on: Array) -> list[slice]:
    """Return each unbroken run of true values."""
    edges = np.flatnonzero(np.diff(np.r_[0, np.asarray(is_on, int), 0]))
    return [slice(first, end) for first, end in zip(edges[::2], edges[1::2], strict=True)]


def _over(summary: Callable[[Any], Any], values: Sequence[Any]) -> float | None:
    return float(summary(values)) if len(values) else None


def _peak(about: About, limit: str, steps: list[Array]) -> tuple[float | None, str | None]:
    """Return the largest share of a limit, and its joint, if any joint has that limit."""
    limits = column(about, limit)
    if not steps or np.isinf(limits).all():
        return None, None
    shares = np.abs(steps).max(0) / limits
    return float(shares.max()), about["joints"][shares.argmax()]["name"]


def _peaks(about: About, episodes: Sequence[Episode] | Sequence[Outcome]) -> dict[str, Any]:
    torque, strained = _peak(about, "torque_limit", [y for x in episodes for y in x.torques])
    speed, fastest = _peak(about, "speed_limit", [y for x in episodes for y in x.speeds])
    return {
        "peak_torque": torque,
        "peak_torque_joint": strained,
        "peak_speed": speed,
        "peak_speed_joint": fastest,
    }


def summed_up(about: About, height: float, episodes: Sequence[Episode]) -> dict[str, Any]:
    """Falls and contacts between legs count in all episodes, and the rest in those with no fall."""
    period = about["control_seconds"]
    settled, whole = round(SETTLE_SECONDS / period), [x for x in episodes if not x.fall]
    misses = [np.array(x.velocities[settled:]) - x.command for x in whole]
    feet = [foot for x in whole for foot in np.array(x.foot_heights[settled:]).T]
    lifts = [foot[span] for foot in feet for span in spans(foot > _LIFTED * height)]
    swings = [lift.max() for lift in lifts if len(lift) >= round(_SWING_SECONDS / period)]
    paths = [np.array(x.places[settled:]) for x in whole if not x.command.any()]
    return {
        "falls": len(episodes) - len(whole),
        "causes": sorted({x.fall for x in episodes if x.fall}),
        "linear_error": _over(np.mean, [np.hypot(*x.T[:2]).mean() for x in misses]),
        "net_error": _over(np.mean, [np.hypot(*x.mean(0)[:2]) for x in misses]),
        "yaw_error": _over(np.mean, [abs(x[:, 2]).mean() for x in misses]),
        **_peaks(about, whole),
        "foot_lift": _over(np.median, swings),
        "foot_lifts": len(lifts) / len(whole) if whole else None,
        "drift": _over(max, [np.hypot(*(path - path[0]).T).max() for path in paths]),
        "leg_contacts": sum(len(spans(x.legs_touch)) for x in episodes),
    }


def _command(about: About, number: int, rng: np.random.Generator) -> Array:
    """The first episode walks ahead at half the top speed, and the others draw their commands."""
    low, high = np.array(list(about["commands"].values())).T
    return _REACH * rng.uniform(low, high) if number else np.array([high[0] / 2, 0, 0])


def _row(
    about: About, folder: Path, stage: Stage, episodes: int, seed: int, trial: Trial
) -> dict[str, Any]:
    """Every trial has the same seeds, so rows differ only by what they do to the robot."""
    controller, played = Controller(about, folder), []
    for number in range(episodes):
        rng = np.random.default_rng([seed, number])
        command = np.array(trial.command or _command(about, number, rng))
        played.append(play(controller, stage, trial, command, rng))
    names = {"name": trial.name, "label": trial.label, "command": list(trial.command) or None}
    return names | summed_up(about, stage.height, played)


def _table(about: About, rows: list[dict[str, Any]], episodes: int, seed: int) -> dict[str, Any]:
    head = {"version": VERSION, "kind": about["skill"]["kind"], "episodes": episodes, "seed": seed}
    return head | {"gait_lift": about["gait_lift"], "rows": rows}


def stress_table(
    about: About,
    folder: Path,
    episodes: int,
    seed: int = 0,
    command: tuple[float, ...] = (),
    players: Players | None = None,
) -> dict[str, Any]:
    """Return the table of the walker in `folder`, as JSON's values."""
    with quiet_mujoco():
        stage = stage_of(about, folder)
        trials = trials_for(about["commands"], stage.height, len(stage.feet), command)
        row = functools.partial(_row, about, folder, stage, episodes, seed)
        return _table(about, (players or Players()).rows(row, trials), episodes, seed)


def _row_of_attempts(setup: Setup, episodes: int, seed: int, trial: Trial) -> dict[str, Any]:
    """The figures are of the episodes that succeeded."""
    kind = ATTEMPTS[setup.tried["skill"]["kind"]]
    played = [kind(setup, trial, seed, number).play() for number in range(episodes)]
    whole = [x for x in played if not x.failure]
    return {
        "name": trial.name,
        "label": trial.label,
        "failures": episodes - len(whole),
        "causes": sorted({x.failure for x in played if x.failure}),
        kind.FIGURE: _over(np.mean, [x.figure for x in whole]),
        **_peaks(setup.about, whole),
    }


def attempts_table(
    folder: Path,
    falls: Mapping[str, Sequence[About]],
    episodes: int,
    seed: int = 0,
    players: Players | None = None,
) -> dict[str, Any]:
    """Return the table of the policy in `folder` that is no walker."""
    with quiet_mujoco():
        setup = setup_of(folder, falls)
        trials = ATTEMPTS[setup.tried["skill"]["kind"]].trials(setup)
        row = functools.partial(_row_of_attempts, setup, episodes, seed)
        return _table(setup.tried, (players or Players()).rows(row, trials), episodes, seed)
