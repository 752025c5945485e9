"""An env's scene knows where its parts are for an agent's words of state."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from sf_brax.envs.arguments import Constants
from sf_brax.envs.libraries import quiet, quiet_mujoco
from sf_brax.envs.registry import source_of
from sf_brax.envs.spec import EnvSpec
from sf_brax.envs.velocity import VelocityRows
from sf_brax.tasks import Task
from sf_brax.tools.viewing import survey
from sf_brax.tools.viewing.parts import Floats, rotated
from sf_brax.tools.viewing.scene import Frames, Scene
from sf_brax.tools.viewing.survey import JOINTS, LINKS, Survey
from sf_brax.tools.viewing.view import BRAX_VIEWS

if TYPE_CHECKING:
    from sf_brax.tools.viewing.task_marks import TaskMarks

Words = npt.NDArray[np.int32]  # [step, field]


def _read(columns: Mapping[str, int], words: Words, paths: Sequence[str], start: Any) -> Any:
    """Return an array of the state at each step. A kernel may carry it under any of the paths.

    It leaves out the words that never change, such as a planar robot's y, and those are `start`'s.
    """
    values = np.tile(start.ravel(), (len(words), 1))
    kind = np.float32 if start.dtype.kind == "f" else np.int32
    for i in range(start.size):
        index = f"[{i}]" if start.shape else ""
        for name in {f"env.{path}{index}" for path in paths} & columns.keys():
            values[:, i] = words[:, columns[name]].view(kind)
    return values.reshape(len(words), *start.shape)


def _loaded(spec: EnvSpec, inputs: Constants) -> Any:
    """A task's env is taken as it is. The usual wrapper would trace its step."""
    source_of(spec.name).import_libraries()
    from sf_brax.envs.loading import load_env

    with quiet(), quiet_mujoco():
        env = source_of(spec.name).task_env(spec, inputs) if spec.task else None
    return env or load_env(spec, inputs)


class EnvScene(Scene):
    def __init__(self, spec: EnvSpec, in_detail: bool = False) -> None:
        """`in_detail` asks the env for its visual meshes, which take longer to load."""
        self.task: Task | None = None  # known if `in_detail`
        self._marks: TaskMarks | None = None
        found = (None if in_detail else survey.cached(spec)) or self._survey(spec, in_detail)
        self._at_start = found.at_start
        super().__init__(found.model, found.step_seconds, found.extras, BRAX_VIEWS.get(spec.name))

    def _survey(self, spec: EnvSpec, in_detail: bool) -> Survey:
        """Cache the survey, unless the task's own code draws something."""
        env = _loaded(spec, Constants(for_drawing=in_detail))
        from sf_brax.tools.viewing.task_marks import TaskMarks

        task = getattr(env, "task", None)  # also through a wrapper
        self.task = task if isinstance(task, Task) else None
        found, info = survey.surveyed(spec, env, with_info=bool(self.task))
        if self.task:
            marks = TaskMarks(env, info)
            found = found._replace(extras=marks.extras(found.extras.arrow))
            self._marks = marks if marks.has_any else None
        if not (in_detail or self._marks):
            survey.keep(spec, found)
        return found

    def frames(self, fields: Sequence[str], words: Words) -> Frames:
        """Return the frames for these states.

        A kernel carries only what its next step reads: joint positions in reduced coordinates,
        and otherwise each link's centre of mass and rotation.
        """
        read = functools.partial(_read, {name: k for k, name in enumerate(fields)}, words)
        start = self._at_start
        if joints := [path for path in start if path in JOINTS]:
            mocap = {x.partition(".")[2]: read([x], start[x]) for x in [*start][len(joints) :]}
            frames = self.kinematics({"qpos": read(joints, start[joints[0]]), **mocap})
        else:  # Brax's links are the bodies after the world
            world = self.kinematics({"qpos": self.model.qpos0[None]})
            frames = Frames.rigid(*(x.repeat(len(words), 0) for x in world[:2]))
            centres, turns = (read([path], start[path]) for path in LINKS)
            frames.origins[:, 1:] = centres - rotated(turns, self.model.body_ipos[1:])
            frames.turns[:, 1:] = turns
        if self.extras.arrow:
            rows, still = VelocityRows.among(fields), np.zeros((len(words), 3))
            commands = words[:, rows.command].view(np.float32) if rows else still
            frames = self.with_arrow(frames, commands)
        return self._marks.added(self, frames, read) if self._marks else frames

    def poses(self, fields: Sequence[str], words: Words) -> Floats:
        """Return the poses of these states, `[step, pair, 2, 3]`."""
        return self.placed(self.frames(fields, words))
