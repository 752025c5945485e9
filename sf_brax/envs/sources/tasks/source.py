"""This source loads `TASK.toml`, or `KIND:ROBOT` with a file or a name in MuJoCo Menagerie."""

from __future__ import annotations

import dataclasses
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sf_brax.config import reference
from sf_brax.envs.arguments import Constants, dotted
from sf_brax.envs.libraries import import_mjx
from sf_brax.envs.source import Brought, JaxSource
from sf_brax.envs.sources.tasks.task_file import is_task_file, kind_in, read_task_file
from sf_brax.envs.spec import ROBOT_SUFFIXES, EnvSpec
from sf_brax.errors import UsageError, suggestion
from sf_brax.tasks import records
from sf_brax.tasks.kinds import KINDS, VELOCITY, built
from sf_brax.tasks.settings import check_bounds

if TYPE_CHECKING:
    from sf_brax.tasks import Task
    from sf_brax.tasks.env import TaskEnv


class BuiltInTask(JaxSource):
    """Each kind of task has one of these."""

    origin, family = "the robot", "task"
    is_users_code = True

    def __init__(self, kind: str) -> None:
        self.kind, self.prefix = kind, f"{kind}:"

    def claims(self, name: str) -> bool:
        """A task file without a prefix says its kind. `lift:Cube` is a class of the user's."""
        kind, _, robot = name.partition(":")
        if kind not in KINDS:
            return is_task_file(name) and kind_in(Path(name).expanduser()) == self.kind
        is_class = kind != VELOCITY and robot.isidentifier() and not robot.islower()
        return kind == self.kind and not is_class

    def parts(self, name: str) -> tuple[str, str]:
        robot = name.removeprefix(self.prefix)
        if robot.isidentifier():
            return "", robot
        if not (robot.lower().endswith((*ROBOT_SUFFIXES, ".toml")) and Path(robot).stem.strip(".")):
            raise UsageError(
                f"--env {self.prefix} takes a .urdf, .xml or .toml file, or a name in MuJoCo "
                f"Menagerie such as unitree_go2, not {robot!r}."
            )
        return robot, Path(robot).stem

    def file_of(self, name: str) -> str:
        return self.parts(name)[0]

    def anchored(self, name: str) -> str:
        file = self.file_of(name)
        return self.prefix + os.path.abspath(os.path.expanduser(file)) if file else name

    def identity(self, name: str) -> str:
        """Return the file's name, without the digest that a run's copy has before it."""
        return re.sub(r"^[0-9a-f]{12}-", "", os.path.basename(name.removeprefix(self.prefix)))

    def check(self, spec: EnvSpec) -> None:
        if spec.domain_randomization or spec.randomiser:
            raise UsageError(
                "A task has its own domain randomization. Leave out --domain_randomization and "
                "--domain_randomizer, and set the ranges under `random` in --env_kwargs."
            )
        check_bounds(dotted(spec.kwargs))

    def placeless(self, spec: EnvSpec) -> EnvSpec:
        if not (spec.task and spec.task.scene) or records.MAP in spec.kwargs:
            return spec
        return dataclasses.replace(spec, name=f"{self.prefix}robot", folder="")

    def check_exists(self, spec: EnvSpec) -> None:
        file, is_stored = self.file_of(spec.name), spec.task and spec.task.scene
        if file and not (is_stored or os.path.isfile(file)):
            hint = suggestion(Path(file).name, [x.name for x in Path(file).parent.glob("*.*")])
            raise UsageError(f"--env names the file {file}, which does not exist.{hint}")

    def listing(self) -> str:
        """The first kind lists them all."""
        heading = (
            "Your own robot: a URDF or an MJCF file, a FILE.toml with its settings, or a name in "
            "MuJoCo Menagerie such as unitree_go2"
        )
        lines = [f"  {f'{name}:ROBOT':<17}{kind.purpose}" for name, kind in KINDS.items()]
        return "\n".join([heading, *lines]) if self.kind == VELOCITY else ""

    def import_libraries(self) -> None:
        import_mjx()

    def _task(self, spec: EnvSpec) -> Task:
        """Return the task. A run's record stands in for a task file that is gone."""
        from sf_brax.robots.files import is_gone

        self.check_exists(spec)
        robot, record = spec.name.removeprefix(self.prefix), spec.task
        is_fixed = record and records.is_fixed(record, dotted(spec.kwargs))
        if record and record.scene and (is_fixed or is_gone(robot)):
            settings = {**record.settings, **record.robot_settings}
            return built(self.kind, record.robot_file).plus(settings=settings)
        if not is_task_file(robot):
            return built(self.kind, robot)
        robot, settings = read_task_file(Path(robot), self.kind)
        return built(self.kind, robot).plus(settings=settings)

    def brought(self, spec: EnvSpec) -> Brought:
        from sf_brax.envs.sources.tasks.building import preset_of, record_of

        with reference.working_in(spec.folder):
            record = record_of(task := self._task(spec), spec)
        return preset_of(task, record)

    def task_env(self, spec: EnvSpec, inputs: Constants) -> TaskEnv:
        from sf_brax.envs.sources.tasks.building import env_of

        with reference.working_in(spec.folder):
            is_stored = spec.task and spec.task.scene
            task = built(self.kind, spec.name) if is_stored else self._task(spec)
            return env_of(task, spec, inputs)

    def load(self, spec: EnvSpec, inputs: Constants) -> Any:
        from sf_brax.envs.sources.thinned import ThinnedEnv

        return ThinnedEnv(self.task_env(spec, inputs), None, **inputs.usual())
