"""These rules say what may change about a recorded task. They load no robot."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

from sf_brax.clips.settings import NAMES as CLIPS
from sf_brax.config.task_record import TaskRecord
from sf_brax.errors import UsageError
from sf_brax.robots.settings import GROUP, MOTOR_SETTINGS

MAP, SCENE = "terrain.map", "scene."
_PERIOD = "control.seconds"
_PLAYABLE = (*MOTOR_SETTINGS, "shapes")  # a stored robot can be played with others


def shapes_scene(name: str) -> bool:
    """Return whether a setting takes effect as the user's files are read."""
    return name.startswith((GROUP, SCENE, "lift.", *CLIPS)) or name == MAP


def of_scene(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in kwargs.items() if shapes_scene(name)}


def fits_scene(record: TaskRecord, kwargs: Mapping[str, Any]) -> bool:
    """Return whether the record has a scene, which these kwargs would have shaped alike."""
    return bool(record.scene) and of_scene(kwargs) == of_scene(record.kwargs)


def is_fixed(record: TaskRecord, kwargs: Mapping[str, Any]) -> bool:
    """A run that took its task from another run follows no file."""
    return not record.files and fits_scene(record, kwargs)


def settings_of(record: TaskRecord, kwargs: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return the recorded settings under these kwargs or its own, without the scene's."""
    given = record.kwargs if kwargs is None else kwargs
    return {k: x for k, x in {**record.settings, **given}.items() if not shapes_scene(k)}


def scene_changes(record: TaskRecord, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the kwargs that would have shaped the scene differently, if it can take them now."""
    changes = {k: x for k, x in of_scene(kwargs).items() if record.kwargs.get(k) != x}
    for name in changes.keys() - {MAP}:
        if not name.startswith(GROUP):
            raise UsageError(
                f"The run keeps its scene, and {name} would make another one. Train a new "
                "--experiment with that setting."
            )
        if name.removeprefix(GROUP).partition(".")[0] not in _PLAYABLE:
            raise UsageError(
                f"The run keeps its robot, and {name} would make another one. Of the robot's "
                f"settings, only {', '.join(_PLAYABLE)} can change when a policy is played."
            )
    return changes


def _is_same(a: Any, b: Any) -> bool:
    """Numbers that were inferred may differ by another machine's rounding."""
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_is_same, a, b))
    if isinstance(a, float | int) and isinstance(b, float | int):
        return math.isclose(a, b, rel_tol=1e-4, abs_tol=1e-5)
    return bool(a == b)


def _shown(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else json.dumps(value)


def reordering(old: TaskRecord, new: TaskRecord) -> str | None:
    """Describe the first action that drives another joint, if the joints are the same."""
    was, now = old.wiring.get("driven", []), new.wiring.get("driven", [])
    if was == now or set(was) != set(now):
        return None
    k = next(k for k, (a, b) in enumerate(zip(was, now, strict=True)) if a != b)
    return f"action {k} drove {was[k]!r}, and would drive {now[k]!r}"


def _rewirings(old: TaskRecord, new: TaskRecord) -> Iterator[str]:
    if moved := reordering(old, new):
        yield moved
    for kind, verb in (("joints", "had"), ("driven", "drove")):
        for name in sorted({*old.wiring[kind]} ^ {*new.wiring[kind]}):
            was_there = name in old.wiring[kind]
            yield f"it {verb} {'the' if was_there else 'no'} joint {name!r}"
    for name, was in old.wiring["joints"].items():
        for key, value in new.wiring["joints"].get(name, {}).items():
            if not _is_same(was.get(key, value), value):
                yield f"the {key} of {name!r} was {_shown(was[key])}, and would be {_shown(value)}"
    was, now = (settings_of(record)[_PERIOD] for record in (old, new))
    if was != now:
        yield f"{_PERIOD} was {was:g}, and would be {now:g}"


def refuse_rewiring(old: TaskRecord, new: TaskRecord) -> None:
    """A policy drives only the joints that it was trained on."""
    if old.wiring and (found := list(_rewirings(old, new))):
        more = f", with {len(found) - 1} more changes" if found[1:] else ""
        raise UsageError(
            f"The policy was trained on another robot: {found[0]}{more}. Undo that change, or "
            "train a new --experiment, with --init_from to keep the weights."
        )


def edits(old: TaskRecord, new: TaskRecord) -> list[str]:
    """Describe each difference, for the log."""
    was, now = settings_of(old), settings_of(new)
    names = [name for name in was | now if was.get(name) != now.get(name)]
    lines = [f"{name} {_shown(was.get(name))} -> {_shown(now.get(name))}" for name in names]
    return lines + ["the robot's masses or shapes, the height map or a clip"] * (
        old.digest != new.digest
    )
