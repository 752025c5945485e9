"""A task's terms say what is drawn beside its robot: a ghost, a marker, and its objects' sizes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from sf_brax.errors import UsageError
from sf_brax.tasks.env import TaskEnv
from sf_brax.tasks.observing import blaming
from sf_brax.tasks.terms import Command, Event
from sf_brax.tools.viewing.parts import Floats
from sf_brax.tools.viewing.scene import Extras, Frames, Scene

Reader = Callable[[Sequence[str], Any], Any]  # from an array's paths and first value to all steps'


class TaskMarks:
    def __init__(self, env: TaskEnv, first: Mapping[str, Any]) -> None:
        """`first` has the terms' states after a reset. These decide what is drawn at all."""
        self._env, self._first = env, first
        commands = [name for name, term in env.terms.items() if isinstance(term, Command)]
        events = [name for name, term in env.terms.items() if isinstance(term, Event)]
        self._ghost, self._target = (
            next((k for k in commands if self._asked(k, method, first[k]) is not None), None)
            for method in ("ghost", "target")
        )
        self._resizing = [name for name in events if self._asked(name, "scales", first[name])]
        self.has_any = bool(self._ghost or self._target or self._resizing)

    def extras(self, has_arrow: bool) -> Extras:
        objects = tuple(map(self._env.scene.body, self._env.scene.objects))
        return Extras(has_arrow, bool(self._ghost), bool(self._target), objects)

    def _asked(self, name: str, method: str, state: Any) -> Any:
        with blaming("term", name):
            return getattr(self._env.terms[name], method)(self._env.scene, state)

    def _at_each_step(self, name: str, method: str, read: Reader) -> list[Any]:
        leaves, tree = jax.tree_util.tree_flatten_with_path(self._first[name])
        arrays = [read([f"info[{name!r}]{jax.tree_util.keystr(path)}"], x) for path, x in leaves]
        states = (jax.tree.unflatten(tree, x) for x in zip(*arrays, strict=True))
        return [self._asked(name, method, state) for state in states]

    def _rows(self, name: str, method: str, read: Reader, size: int) -> Floats:
        rows = self._at_each_step(name, method, read)
        if any(np.shape(row) != (size,) for row in rows):
            raise UsageError(f"`{method}` of the {name} term must give {size} numbers each time.")
        return np.array(rows, float)

    def added(self, scene: Scene, frames: Frames, read: Reader) -> Frames:
        """Return the model's frames with the objects resized, and then the ghost and the marker."""
        for name in self._resizing:
            for step, factors in enumerate(self._at_each_step(name, "scales", read)):
                for resized, factor in factors.items():
                    frames.scales[step, self._env.scene.body(resized)] = factor
        if self._ghost:
            qpos = self._rows(self._ghost, "ghost", read, len(self._env.scene.robot.home()))
            frames = frames.followed_by(scene.kinematics({"qpos": qpos}))
        if self._target:
            points = self._rows(self._target, "target", read, 3)[:, None]
            frames = frames.followed_by(Frames.rigid(points, frames.turns[:, :1]))  # the world's
        return frames
