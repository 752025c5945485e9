"""An env's scene knows where its parts are for an agent's words of state."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from sf_brax.envs.arguments import Constants
from sf_brax.envs.spec import EnvSpec
from sf_brax.envs.velocity import VelocityRows
from sf_brax.errors import UsageError
from sf_brax.tasks import Task
from sf_brax.tools.viewing.parts import Floats, rotated
from sf_brax.tools.viewing.scene import Extras, Frames, Scene
from sf_brax.tools.viewing.view import BRAX_VIEWS

Words = npt.NDArray[np.int32]  # [step, field]
_JOINTS = ("data.qpos", "pipeline_state.qpos", "pipeline_state.q")
_LINKS = ("pipeline_state.x_i.pos", "pipeline_state.x_i.rot")
_MOCAP = ("mocap_pos", "mocap_quat")
_FREE = 0
_KEY = np.zeros(2, np.uint32)


class NothingToDraw(UsageError):
    def __init__(self, spec: EnvSpec, cause: str) -> None:
        super().__init__(f"There is nothing to draw for {spec}: {cause}.")


def _lookup(owner: Any, path: str) -> Any:
    return functools.reduce(lambda x, name: getattr(x, name, None), path.split("."), owner)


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


class EnvScene(Scene):
    def __init__(self, spec: EnvSpec, in_detail: bool = False) -> None:
        """`in_detail` asks the env for its visual meshes, which take longer to load."""
        from sf_brax.envs.loading import load_env  # the step's length is in the env's code

        self._env = env = load_env(spec, Constants(for_drawing=in_detail))
        from sf_brax.tools.viewing.task_marks import TaskMarks

        model = _lookup(env, "sys.mj_model") or getattr(env, "mj_model", None)
        if model is None or not model.njnt:
            raise NothingToDraw(spec, "it has no MuJoCo model with joints, as `sys` or `mj_model`")
        self._is_brax = spec.name in BRAX_VIEWS
        task = getattr(env, "task", None)  # also through a wrapper
        self.task = task if isinstance(task, Task) else None
        self._marks, extras = None, Extras()
        if self._is_brax:
            is_reduced = spec.pipeline in ("generalized", "mjx")
            self._paths = list(_JOINTS[1:] if is_reduced else _LINKS)
        else:
            self._paths, has_arrow = self._survey(spec, model)
            extras = Extras(has_arrow)
        if self.task:
            self._marks = TaskMarks(env, self._at_start["info"])
            extras = self._marks.extras(extras.arrow)
        step_seconds = float(getattr(env, "dt", model.opt.timestep)) * spec.action_repeat
        super().__init__(model, step_seconds, extras, BRAX_VIEWS.get(spec.name))

    def _survey(self, spec: EnvSpec, model: Any) -> tuple[list[str], bool]:
        """Name the state's arrays that place its bodies, and say whether it follows a velocity."""
        import jax

        from sf_brax.envs.libraries import quiet

        with quiet():
            state = jax.eval_shape(self._env.reset, _KEY)
        mocap = [f"{owner}.{name}" for owner in ("data", "pipeline_state") for name in _MOCAP]
        mocap = [path for path in mocap if np.size(_lookup(state, path)) > 1]
        command = getattr(state, "info", {}).get("command", ())
        has_arrow = np.shape(command) == (3,) and int(model.jnt_type[0]) == _FREE
        has_arrow &= _lookup(state, _JOINTS[0]) is not None
        has_arrow &= getattr(self._env, "follows_velocity", True)
        for paths in (_LINKS, _JOINTS):
            if found := [path for path in paths if _lookup(state, path) is not None]:
                return found + mocap, has_arrow
        raise NothingToDraw(spec, "its state has no `pipeline_state` of Brax's, or `data` of MJX's")

    @functools.cached_property
    def _at_start(self) -> dict[str, Any]:
        """The arrays at the paths after a reset, and a task's `info`."""
        if self._is_brax:  # their models say it, which spares a compilation
            rest = np.array(self._env.sys.init_q, float)
            origins, turns = (x[0, 1:] for x in self.kinematics({"qpos": rest[None]})[:2])
            centres = origins + rotated(turns, self.model.body_ipos[1:])
            return dict(zip(_LINKS, (centres, turns), strict=True)) | dict.fromkeys(_JOINTS, rest)
        import jax

        from sf_brax.envs.libraries import quiet

        def start(key: jax.Array) -> dict[str, Any]:
            state = self._env.reset(key)
            paths = [*self._paths, "info"] if self.task else self._paths
            return {path: _lookup(state, path) for path in paths}

        with quiet():
            return dict(jax.device_get(jax.jit(start)(_KEY)))

    def frames(self, fields: Sequence[str], words: Words) -> Frames:
        """Return the frames for these states.

        A kernel carries only what its next step reads: joint positions in reduced coordinates,
        and otherwise each link's centre of mass and rotation.
        """
        read = functools.partial(_read, {name: k for k, name in enumerate(fields)}, words)
        start = self._at_start
        if joints := [path for path in self._paths if path in _JOINTS]:
            mocap = {x.partition(".")[2]: read([x], start[x]) for x in self._paths[len(joints) :]}
            frames = self.kinematics({"qpos": read(joints, start[joints[0]]), **mocap})
        else:  # Brax's links are the bodies after the world
            world = self.kinematics({"qpos": self.model.qpos0[None]})
            frames = Frames.rigid(*(x.repeat(len(words), 0) for x in world[:2]))
            centres, turns = (read([path], start[path]) for path in _LINKS)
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
