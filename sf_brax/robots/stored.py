"""A resolved robot and its scene, as the bytes of an `.npz` file that needs no other file."""

import dataclasses
import io
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from sf_brax.errors import UsageError
from sf_brax.physics.mirror import Swap
from sf_brax.robots.assembly import Motor
from sf_brax.robots.chain import Chain
from sf_brax.robots.gripper import Gripper
from sf_brax.robots.legs import Leg
from sf_brax.robots.objects import Rigid
from sf_brax.robots.robot import Robot
from sf_brax.robots.shapes import Ball
from sf_brax.robots.skeleton import Floats, Joint, Link, Shape
from sf_brax.robots.ties import Equality, Site, Tendon, Ties
from sf_brax.robots.whole_body import Collisions
from sf_brax.robots.workspace import Workspace

VERSION = 3
_PARTS = (Robot, Link, Joint, Shape, Motor, Leg, Ball, Swap, Ties, Equality, Tendon, Site)
_KINDS = {kind.__name__: kind for kind in (*_PARTS, Collisions, Rigid, Gripper, Chain, Workspace)}
_INLINE = 9  # numbers. A larger array, such as a mesh's, is an entry of its own


def _encoded(value: Any, arrays: dict[str, Any]) -> Any:
    """Each JSON object has one key, which names its kind."""
    if isinstance(value, np.ndarray):
        if value.size <= _INLINE and value.dtype == float:
            return {"floats": value.tolist()}
        arrays[name := f"array{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, Mapping):
        return {"table": [[key, _encoded(x, arrays)] for key, x in value.items()]}
    if (kind := type(value).__name__) in _KINDS:
        names = getattr(value, "_fields", None) or [x.name for x in dataclasses.fields(value)]
        if isinstance(value, Robot) and value.collisions == Collisions():
            names.remove("collisions")  # so a robot without such choices keeps its digest
        return {kind: [[name, _encoded(getattr(value, name), arrays)] for name in names]}
    if isinstance(value, tuple):
        return [_encoded(x, arrays) for x in value]
    return value.item() if isinstance(value, np.generic) else value


def _decoded(value: Any, arrays: Mapping[str, Any]) -> Any:
    if isinstance(value, list):
        return tuple(_decoded(x, arrays) for x in value)
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind in ("floats", "array"):
        return np.array(content, float) if kind == "floats" else arrays[content]
    fields = {name: _decoded(x, arrays) for name, x in content}
    return fields if kind == "table" else _KINDS[kind](**fields)


def to_bytes(
    robot: Robot, height_map: Floats | None, assets: Mapping[str, Any] | None = None
) -> bytes:
    """The same robot always gives the same bytes."""
    arrays: dict[str, Any] = {}
    text = json.dumps(_encoded((robot, height_map, assets or {}), arrays)).encode()
    np.savez(file := io.BytesIO(), version=VERSION, json=np.bytes_(text), **arrays)
    return file.getvalue()


def _from_version_1(robot: Robot) -> Robot:
    """Its motors lack their joints' dry friction. All else that is new has a default."""
    motors = {
        x.name: dataclasses.replace(robot.motors[x.name], friction=x.passive["frictionloss"])
        for x in robot.joints
    }
    return dataclasses.replace(robot, motors=motors)


def _read(data: bytes, part: slice) -> tuple[int, Any]:
    with np.load(io.BytesIO(data)) as arrays:
        if (version := int(arrays["version"])) not in range(1, VERSION + 1):
            raise UsageError("The run's robot is stored in a format that needs a newer sf_brax.")
        return version, _decoded(json.loads(arrays["json"].item())[part], arrays)


def from_bytes(data: bytes) -> tuple[Robot, Floats | None]:
    version, (robot, height_map) = _read(data, slice(2))
    return _from_version_1(robot) if version == 1 else robot, height_map


def assets_of(data: bytes) -> Mapping[str, Any]:
    """Return what the task's loader read beside the robot. Versions 1 and 2 have none."""
    return next(iter(_read(data, slice(2, 3))[1]), {})
