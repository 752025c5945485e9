"""A task as an env of one agent, on MJX."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array
from mujoco import mjx

from sf_brax.errors import UsageError
from sf_brax.physics.seam import put_for_mujoco
from sf_brax.physics.terrain import Terrain
from sf_brax.robots.robot import Robot
from sf_brax.tasks.moment import Moment
from sf_brax.tasks.observing import Groups, Observer, number_of, value_of
from sf_brax.tasks.randomising import between, draw, drawn_model
from sf_brax.tasks.settings import Settings, limits_of
from sf_brax.tasks.task import Task
from sf_brax.tasks.terrain import Course

_LINE_SEARCH = 5
# A level is passed with this share of the most that the term `speed` can earn.
_PROMOTED, _DEMOTED = 0.7, 0.5


class TaskState(NamedTuple):
    data: Any
    obs: Groups
    reward: Array
    done: Array
    metrics: dict[str, Array]
    info: dict[str, Any]


class TaskEnv:
    """`shapes` are those that collide: `simple`, `original`, or the latter in `mujoco` alone."""

    report = ""  # for the log

    def __init__(
        self, task: Task, robot: Robot, course: Course | None, settings: Settings, shapes: str
    ) -> None:
        self.task, self.robot, self.course, self.settings = task, robot, course, settings
        self.dt, self.action_size = settings["control.seconds"], len(robot.driven)
        self.observer = Observer(task, robot, has_scan=course is not None)
        self.lasting = {"level": 0} if course else {}
        self.parameter_limits = limits_of(settings)
        self._queued = max(math.ceil(settings["control.max_delay"] / self.dt - 1e-6), 1)
        self._heights = course.heights if course else None
        self._timestep = self.dt / settings["control.substeps"]
        if shapes == "mujoco":
            self._model = put_for_mujoco(self.mj_model)
        else:
            self._model = mjx.put_model(self._trained_on(shapes))
        self._kinematics = jax.jit(functools.partial(mjx.kinematics, self._model))

    def _trained_on(self, shapes: str) -> mujoco.MjModel:
        if shapes == "simple":
            spec = self.robot.simple_spec(self._heights, self._timestep)
        else:
            spec = self.robot.original_spec(self._heights, self._timestep, legs_meet=False)
        spec.option.iterations = self.settings["control.iterations"]
        spec.option.ls_iterations = _LINE_SEARCH
        return spec.compile()

    def original_spec(self) -> mujoco.MjSpec:
        return self.robot.original_spec(self._heights, self._timestep)

    @functools.cached_property
    def mj_model(self) -> mujoco.MjModel:
        """With the robot's own shapes, as it is drawn and evaluated."""
        return self.original_spec().compile()

    def _ground(self, points: Array) -> Array:
        if not self.course:
            return jnp.zeros(points.shape[:-1])
        return Terrain.of(self._model, 0).surface(points)[0]

    def _moment(self, data: Any, info: dict[str, Any], action: Array) -> Moment:
        return Moment(
            data=self._kinematics(data),
            settings=self.settings,
            command=info["command"],
            action=action,
            previous_action=info["action"],
            phase=info["phase"],
            ground=self._ground,
            robot=self.robot,
            drawn=info["drawn"],
            feet_before=info["feet"],
        )

    def _command(self, moment: Moment, key: Array) -> Array:
        if self.task.command is None:
            return jnp.zeros(0)
        return value_of("function", "command", self.task.command, moment, key).ravel()

    def _first_qpos(self, key: Array, level: Any) -> Array:
        robot, keys = self.robot, jax.random.split(key, 3)
        reach = jnp.asarray(robot.column("swing")) * self.settings["random.start"]
        angles = robot.column("pose") + reach * between(keys[0], (-1, 1), len(reach))
        angles = jnp.clip(angles, *np.array([joint.limits for joint in robot.joints], np.float32).T)
        if not robot.floats:
            return angles
        place, half_turn = jnp.zeros(3), between(keys[1], (0, np.pi))
        if self.course:
            starts = jnp.asarray(self.course.starts, jnp.float32)
            column = jax.random.randint(keys[2], (), 0, starts.shape[1])
            place = place.at[:2].set(starts[level, column])
        around = place + robot.leg_length * np.array(
            [[x, y, 0] for x, y in np.ndindex(3, 3)], np.float32
        )
        floor = self._ground(around - robot.leg_length * np.array([1, 1, 0], np.float32)).max()
        turn = jnp.array([jnp.cos(half_turn), 0, 0, jnp.sin(half_turn)])
        return jnp.concatenate([place.at[2].set(floor + 1.02 * robot.height), turn, angles])

    def reset(self, key: Array, lasting: dict[str, Array] | None = None) -> TaskState:
        keys, still = jax.random.split(key, 5), jnp.zeros(self.action_size)
        qpos = self._first_qpos(keys[0], lasting["level"] if lasting else 0)
        data, zero = mjx.make_data(self._model).replace(qpos=qpos), jnp.float32(0)
        info = {"key": keys[1], "action": still, "phase": zero, "earned": zero, "steps": zero}
        info |= {"drawn": draw(keys[2], self.robot, self.settings), "command": None, "feet": None}
        info["earlier"] = jnp.zeros((self._queued - 1, self.action_size))  # actions, newest first
        info["feet"] = self._moment(data, info, still).feet
        info["command"] = self._command(self._moment(data, info, still), keys[3])
        obs = self.observer.observe(self._moment(data, info, still), keys[4], None)
        metrics = {f"reward/{name}": zero for name in self.task.rewards}
        return TaskState(data, obs, zero, zero, metrics, info)

    def _targets(self, action: Array) -> Array:
        driven = np.array(self.robot.driven)
        scales = np.array(self.robot.column("action_scale")[driven], np.float32)
        return jnp.asarray(self.robot.column("pose"), jnp.float32).at[driven].add(scales * action)

    def _pushed(self, data: Any, key: Array) -> Any:
        if not self.robot.floats:
            return data
        chance, *push = jax.random.uniform(key, (3,))
        is_due = chance * self.settings["random.push_seconds"] < self.dt
        change = jnp.where(is_due, self.settings["random.push"] * (2 * jnp.array(push) - 1), 0)
        return data.replace(qvel=data.qvel.at[:2].add(change))

    def _kept_on_course(self, data: Any) -> tuple[Any, Array]:
        """Also how far the robot was moved."""
        if not self.course:
            return data, jnp.zeros(3)
        place, extent = data.qpos[:2], np.array(self.course.extent, np.float32)
        shift = jnp.append(jnp.where(abs(place) > extent, -2 * jnp.sign(place) * extent, 0), 0)
        return data.replace(qpos=data.qpos.at[:3].add(shift)), shift

    def _simulated(self, data: Any, info: dict[str, Any], sent: Array) -> Any:
        """The motors go on with their old targets until the next ones arrive.

        `sent` has this step's action, and then the earlier ones.
        """
        model, delay = drawn_model(self._model, self.robot, info["drawn"]), info["drawn"]["delay"]
        steps = jnp.minimum(jnp.floor(delay / self.dt), self._queued - 1).astype(int)
        old, new, rest = (
            self._targets(sent[steps + 1]),
            self._targets(sent[steps]),
            delay - steps * self.dt,
        )

        def substep(data: Any, number: Any) -> tuple[Any, None]:
            is_late = (number + 0.5) * self._timestep < rest
            return mjx.step(model, data.replace(ctrl=jnp.where(is_late, old, new))), None

        numbers = np.arange(self.settings["control.substeps"], dtype=np.float32)
        return jax.lax.scan(substep, data, numbers)[0]

    def step(self, state: TaskState, action: Array) -> TaskState:
        info, task, settings = dict(state.info), self.task, self.settings
        info["key"], *keys = jax.random.split(info["key"], 5)
        data, shift = self._kept_on_course(self._pushed(state.data, keys[0]))
        sent = jnp.vstack([action, info["action"], info["earlier"]])
        data, info["feet"] = self._simulated(data, info, sent), info["feet"] + shift
        info["earlier"] = sent[1:-1]
        info["phase"] = (info["phase"] + settings.get("gait.frequency", 1.0) * self.dt) % 1
        moment = self._moment(data, info, action)

        terms = {k: number_of("reward", k, x.term, moment) for k, x in task.rewards.items()}
        earned = {f"reward/{k}": settings[f"rewards.{k}"] * x for k, x in terms.items()}
        ends = [number_of("termination", k, x, moment) for k, x in task.terminations.items()]
        done = jnp.float32(sum(abs(x) for x in ends) > 0)

        is_due = jax.random.uniform(keys[1]) * settings["commands.seconds"] < self.dt
        info["command"] = jnp.where(is_due, self._command(moment, keys[2]), info["command"])
        obs = self.observer.observe(self._moment(data, info, action), keys[3], state.obs)
        info |= {"action": action, "feet": moment.feet, "steps": info["steps"] + 1}
        info["earned"] += terms.get("speed", 1.0)
        return TaskState(data, obs, self.dt * jnp.float32(sum(earned.values())), done, earned, info)

    def after_episode(self, state: TaskState, lasting: dict[str, Array]) -> dict[str, Array]:
        """Up for keeping pace, down for falling or lagging. The top level leads to any other."""
        levels, share = self.settings["terrain.levels"], state.info["earned"] / state.info["steps"]
        fails = (state.done > 0) | (share < _DEMOTED)
        level = jnp.maximum(lasting["level"] + jnp.where(fails, -1, share > _PROMOTED), 0)
        any_level = jax.random.randint(state.info["key"], (), levels // 3, levels)
        return {"level": jnp.where(level < levels, level, any_level)}

    def mirrored(self, obs: Groups, action: Array) -> tuple[Groups, Array]:
        if not self.robot.joint_swap:
            raise UsageError("its robot has no left and right")
        return self.observer.mirrored(obs), self.robot.joint_swap(action)
