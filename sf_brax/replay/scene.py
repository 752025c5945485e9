"""What an env looks like, and where its parts are for an agent's words of state.

Brax's models are made of capsules and spheres, and a sphere is a capsule whose ends coincide. So
a pose is an array of ends, `[capsule, 2, 3]`, in the world's frame.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from sf_brax.config.env_spec import EnvSpec

Floats = npt.NDArray[np.floating[Any]]
_BODY, _LEFT_SIDE, _FIXED = (0.95, 0.52, 0.16), (0.16, 0.55, 0.85), (0.55, 0.58, 0.64)
_BY_LINK = {"target": (0.88, 0.16, 0.2), "goal": (0.88, 0.16, 0.2), "object": _LEFT_SIDE}
_FLOOR_IF_NONE = -0.7  # below a pole that hangs down


@dataclass(frozen=True)
class View:
    """Degrees. At an azimuth of 0 the x axis points to the right."""

    azimuth: float = 18.0
    elevation: float = 11.0
    follows: bool = True
    tile: float = 0.5  # the side of the floor's squares, in metres


_VIEWS = {
    "ant": View(25, 28, tile=1.0),
    "halfcheetah": View(tile=1.0),  # at its speed, smaller squares would seem to run backwards
    "humanoid": View(35, 11, tile=1.0),
    "humanoidstandup": View(35, 18),
    "inverted_double_pendulum": View(follows=False),
    "inverted_pendulum": View(follows=False),
    "pusher": View(115, 35, follows=False, tile=0.25),
    "reacher": View(0, 62, follows=False, tile=0.1),
    "swimmer": View(10, 50, tile=1.0),
}


def _rotated(quaternions: Floats, vectors: Floats) -> Floats:
    twice = 2 * np.cross(quaternions[..., 1:], vectors)
    return vectors + quaternions[..., :1] * twice + np.cross(quaternions[..., 1:], twice)


class Scene:
    def __init__(self, spec: EnvSpec) -> None:
        from sf_brax.envs.brax_source import load_env  # the step's length is in the env's code

        env = load_env(spec)
        import mujoco

        self._model = model = env.sys.mj_model
        self._by_joints = spec.pipeline in ("generalized", "mjx")
        self._rest = np.array(env.sys.init_q, float)
        self.step_seconds = float(env.dt) * spec.action_repeat
        self.view = _VIEWS.get(spec.name, View())

        is_floor = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
        self.floor = float(next(iter(model.geom_pos[is_floor, 2]), _FLOOR_IF_NONE))
        shown = ~is_floor & (model.geom_rgba[:, 3] > 0)
        is_capsule = model.geom_type[shown] == mujoco.mjtGeom.mjGEOM_CAPSULE
        half = np.outer(model.geom_size[shown, 1] * is_capsule, [0, 0, 1])
        half = _rotated(model.geom_quat[shown], half)
        self._ends = model.geom_pos[shown, None] + np.stack([-half, half], 1)
        self._bodies = model.geom_bodyid[shown]  # body 0 is the world, and the rest Brax's links
        self.radii: Floats = model.geom_size[shown, 0]
        self.colours: Floats = np.array([self._colour(body) for body in self._bodies])

    def _colour(self, body: int) -> tuple[float, float, float]:
        name = self._model.body(body).name
        if body == 0:
            return _FIXED
        is_left = name.startswith("left_") or name.endswith("_left")
        return _BY_LINK.get(name, _LEFT_SIDE if is_left else _BODY)

    def _frames(self, joints: Floats) -> tuple[Floats, Floats]:
        """The links' centres of mass and rotations, for joint positions `[step, joint]`."""
        import mujoco

        data, frames = mujoco.MjData(self._model), []
        for positions in joints:
            data.qpos[:] = positions
            mujoco.mj_kinematics(self._model, data)
            frames.append(np.hstack([data.xipos, data.xquat])[1:])
        return np.array(frames)[..., :3], np.array(frames)[..., 3:]

    def poses(self, fields: Sequence[str], words: npt.NDArray[np.int32]) -> Floats:
        """`[step, capsule, 2, 3]` for an agent's states, `[step, field]`.

        A kernel carries only what its next step reads: joint positions in reduced coordinates,
        and otherwise each link's centre of mass and rotation. It leaves out the words that never
        change, such as a planar robot's y, and those have their values at rest.
        """
        columns = {name: column for column, name in enumerate(fields)}

        def read(name: str, at_rest: Floats) -> Floats:
            values = np.tile(at_rest.ravel(), (len(words), 1))
            for i in range(at_rest.size):
                if (column := columns.get(f"env.pipeline_state.{name}[{i}]")) is not None:
                    values[:, i] = words[:, column].view(np.float32)
            return values.reshape(-1, *at_rest.shape)

        if self._by_joints:
            centres, turns = self._frames(read("q", self._rest))
        else:
            centres, turns = self._frames(self._rest[None])
            centres, turns = read("x_i.pos", centres[0]), read("x_i.rot", turns[0])
        links, moves = self._bodies - 1, self._bodies[:, None, None] > 0
        arms = self._ends - self._model.body_ipos[self._bodies, None]
        moved = centres[:, links, None] + _rotated(turns[:, links, None], arms)
        return np.where(moves, moved, self._ends)
