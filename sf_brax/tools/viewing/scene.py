"""A scene is what an env looks like, and where its parts are for an agent's words of state.

A pose is an array of pairs of points, `[pair, 2, 3]`, in the world's frame. First come the ends of
each capsule; a sphere's coincide. Each solid follows with two pairs: its centre, and the tips of
its three axes.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from sf_brax.envs.arguments import Constants
from sf_brax.envs.spec import EnvSpec
from sf_brax.envs.velocity import VelocityRows
from sf_brax.errors import UsageError
from sf_brax.tools.viewing import arrow
from sf_brax.tools.viewing.parts import Floats, Piece, is_moving, parts_of, rotated
from sf_brax.tools.viewing.view import BRAX_VIEWS, ground_of, robot_size, view_of

_JOINTS = ("data.qpos", "pipeline_state.qpos", "pipeline_state.q")
_LINKS = ("pipeline_state.x_i.pos", "pipeline_state.x_i.rot")
_MOCAP = ("mocap_pos", "mocap_quat")
_FREE, _ARROW_RADIUS = 0, 0.009


class NothingToDraw(UsageError):
    def __init__(self, spec: EnvSpec, cause: str) -> None:
        super().__init__(f"There is nothing to draw for {spec}: {cause}.")


def _lookup(owner: Any, path: str) -> Any:
    return functools.reduce(lambda x, name: getattr(x, name, None), path.split("."), owner)


class Scene:
    def __init__(self, spec: EnvSpec, in_detail: bool = False) -> None:
        """`in_detail` asks the env for its visual meshes, which take longer to load."""
        from sf_brax.envs.loading import load_env  # the step's length is in the env's code

        self._env = env = load_env(spec, Constants(for_drawing=in_detail))
        import mujoco

        self._is_brax = spec.name in BRAX_VIEWS
        model = _lookup(env, "sys.mj_model") or getattr(env, "mj_model", None)
        if model is None or not model.njnt:
            raise NothingToDraw(spec, "it has no MuJoCo model with joints, as `sys` or `mj_model`")
        self.model: Any = model
        self.has_command = False
        self._paths = self._pose_paths(spec)
        self._rest = np.array(env.sys.init_q if self._is_brax else model.qpos0, float)
        self.step_seconds = float(getattr(env, "dt", model.opt.timestep)) * spec.action_repeat

        mujoco.mj_kinematics(model, data := mujoco.MjData(model))
        self.size = size = robot_size(model, data)
        self.pieces = parts_of(model, size, painted=not self._is_brax)
        # The arrow's capsules come first. It floats above the first body, and the robot's top.
        line = Piece(1, np.zeros((2, 3)), _ARROW_RADIUS * size, arrow.COLOUR)
        parts = [line] * arrow.SEGMENTS * self.has_command + self.pieces
        self._lift = data.xipos[model.body_weldid > 0, 2].max() - data.xipos[1, 2] + size / 4
        self.view = BRAX_VIEWS.get(spec.name) or view_of(model, data, size)
        lowest = np.inf if self._is_brax else data.xpos[model.body_weldid > 0, 2].min() - size
        self.floor, self.height_field = ground_of(model, data, float(lowest))
        self.radii: Floats = np.array([part.radius for part in parts if not part.solid])
        self.solids = [part.solid for part in parts if part.solid]
        self.colours: Floats = np.array([part.colour for part in parts])  # capsules, then solids
        pairs = [part for part in parts for _ in range(len(part.points) // 2)]
        self._points = np.concatenate([part.points for part in parts]).reshape(-1, 2, 3)
        self._bodies = np.array([part.body for part in pairs])
        # What the camera keeps in view: these pairs, and this far around each.
        self.framed = np.array([self._is_brax or is_moving(model, part.body) for part in pairs])
        self.reaches: Floats = np.array([part.radius for part in pairs])[self.framed]

    def _pose_paths(self, spec: EnvSpec) -> list[str]:
        """Name the arrays of the env's state that say where its bodies are."""
        if self._is_brax:
            return list(_JOINTS[1:] if spec.pipeline in ("generalized", "mjx") else _LINKS)
        import jax

        from sf_brax.envs.libraries import quiet

        with quiet():
            state = jax.eval_shape(self._env.reset, np.zeros(2, np.uint32))
        mocap = [f"{owner}.{name}" for owner in ("data", "pipeline_state") for name in _MOCAP]
        command = getattr(state, "info", {}).get("command", ())
        self.has_command = np.shape(command) == (3,) and int(self.model.jnt_type[0]) == _FREE
        self.has_command &= _lookup(state, _JOINTS[0]) is not None
        self.has_command &= getattr(self._env, "follows_velocity", True)
        for paths in (_LINKS, _JOINTS):
            if found := [path for path in paths if _lookup(state, path) is not None]:
                return found + [path for path in mocap if np.size(_lookup(state, path)) > 1]
        raise NothingToDraw(spec, "its state has no `pipeline_state` of Brax's, or `data` of MJX's")

    @functools.cached_property
    def _at_start(self) -> dict[str, Floats]:
        if self._is_brax:  # their models say it, which spares a compilation
            centres, turns = self._frames({"qpos": self._rest[None]})
            links = dict(zip(_LINKS, (centres[0, 1:], turns[0, 1:]), strict=True))
            return links | dict.fromkeys(_JOINTS, self._rest)
        import jax

        from sf_brax.envs.libraries import quiet

        def start(key: jax.Array) -> dict[str, Any]:
            state = self._env.reset(key)
            return {path: operator.attrgetter(path)(state) for path in self._paths}

        with quiet():
            arrays = jax.jit(start)(np.zeros(2, np.uint32))
        return {path: np.array(array, float) for path, array in arrays.items()}

    def _frames(self, steps: dict[str, Floats]) -> tuple[Floats, Floats]:
        """Return the bodies' centres of mass and rotations, for `MjData` fields at each step."""
        import mujoco

        data, frames = mujoco.MjData(self.model), []
        for values in zip(*steps.values(), strict=True):
            for name, value in zip(steps, values, strict=True):
                getattr(data, name)[:] = value
            mujoco.mj_kinematics(self.model, data)
            frames.append(np.hstack([data.xipos, data.xquat]))
        return np.array(frames)[..., :3], np.array(frames)[..., 3:]

    def frames(
        self, fields: Sequence[str], words: npt.NDArray[np.int32]
    ) -> tuple[Floats, Floats, Floats | None]:
        """Return the bodies' centres and rotations, and the arrow, for states `[step, field]`.

        A kernel carries only what its next step reads: joint positions in reduced coordinates,
        and otherwise each link's centre of mass and rotation. It leaves out the words that never
        change, such as a planar robot's y, and those have their values at the start.
        """
        columns = {name: column for column, name in enumerate(fields)}

        def read(*paths: str) -> Floats:
            """The paths hold the same values, and a kernel may carry either."""
            start = self._at_start[paths[0]]
            values = np.tile(start.ravel(), (len(words), 1))
            for i in range(start.size):
                for name in {f"env.{path}[{i}]" for path in paths} & columns.keys():
                    values[:, i] = words[:, columns[name]].view(np.float32)
            return values.reshape(-1, *start.shape)

        if joints := [path for path in self._paths if path in _JOINTS]:
            mocap = {path.partition(".")[2]: read(path) for path in self._paths[len(joints) :]}
            centres, turns = self._frames({"qpos": read(*joints), **mocap})
        else:  # Brax's links are the bodies after the world
            world = self._frames({"qpos": self._rest[None]})
            centres, turns = (x.repeat(len(words), 0) for x in world)
            centres[:, 1:], turns[:, 1:] = map(read, _LINKS)
        if not self.has_command:
            return centres, turns, None
        rows = VelocityRows.among(fields)
        commands = words[:, rows.command].view(np.float32) if rows else np.zeros((len(words), 3))
        above = centres[:, 1, None, None] + np.array([0, 0, self._lift])
        return centres, turns, above + arrow.segments(commands, turns[:, 1], self.size)

    def poses(self, fields: Sequence[str], words: npt.NDArray[np.int32]) -> Floats:
        """Return the poses of these states, `[step, pair, 2, 3]`."""
        centres, turns, lines = self.frames(fields, words)
        arms = self._points - self.model.body_ipos[self._bodies, None]
        poses = centres[:, self._bodies, None] + rotated(turns[:, self._bodies, None], arms)
        if lines is not None:
            poses[:, : arrow.SEGMENTS] = lines
        return poses
