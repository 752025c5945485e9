"""A task as a run was trained on it: its robot, its ground and its settings, all resolved."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sf_brax.errors import UsageError

VERSION = 1
_NOT_STORED = ("scene", "stated", "inferred")


def scene_digest(scene: bytes) -> str:
    return hashlib.sha256(scene).hexdigest()[:16]


@dataclass(frozen=True, eq=False, repr=False)
class TaskRecord:
    """A checkpoint holds the whole record but `scene`, which lies beside it and is never uploaded.

    Without a scene, the robot is read from the user's files, and has to fit the wiring.
    """

    env: str = ""  # as `--env` named it
    files: Mapping[str, str | None] = field(default_factory=dict)  # each one's SHA-256, by path
    robot_file: str = ""
    robot_settings: Mapping[str, Any] = field(default_factory=dict)  # those that were given
    settings: Mapping[str, Any] = field(default_factory=dict)  # all others, without `kwargs`
    kwargs: Mapping[str, Any] = field(default_factory=dict)  # `--env_kwargs`, by dotted name
    wiring: Mapping[str, Any] = field(default_factory=dict)  # the joints, and the actions' order
    report: str = ""  # what was inferred, in words
    # Runs from before these records drove their joints in the file's order, and added the file's
    # damping to `robot.kd`.
    has_first_rules: bool = False
    digest: str = ""  # of the scene
    scene: bytes = b""  # the robot and any height map, as `robots/stored.py` writes them
    # These two say where settings came from. Only a record that was just read from files has them.
    stated: Sequence[str] | None = None  # the names that the `Task` or its file sets
    inferred: Mapping[str, Any] = field(default_factory=dict)  # the robot's settings, as resolved

    def __repr__(self) -> str:
        """Show only what can shape a kernel, since caches know a record by this text."""
        about = self.digest if self.scene else (self.wiring, self.has_first_rules)
        return f"TaskRecord({json.dumps(about, sort_keys=True)})"

    def as_plain(self) -> dict[str, Any]:
        values = {name: value for name, value in vars(self).items() if name not in _NOT_STORED}
        return dict(json.loads(json.dumps({"version": VERSION, **values})))

    @classmethod
    def from_plain(cls, stored: Any, scene: bytes = b"") -> "TaskRecord":
        if not isinstance(stored, dict) or stored.get("version") != VERSION:
            raise UsageError("The checkpoint's record of its task needs a newer sf_brax.")
        usual = {name: value for name, value in vars(cls()).items() if name not in _NOT_STORED}
        if any(type(stored.get(name)) is not type(value) for name, value in usual.items()):
            raise UsageError("The checkpoint's record of its task is damaged.")
        return cls(**{name: stored[name] for name in usual}, scene=scene)

    def with_changes(self, **changes: Any) -> "TaskRecord":
        return dataclasses.replace(self, **changes)
