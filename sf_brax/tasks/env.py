"""This env runs a task's terms for one agent. `step` is the order in which they act."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from sf_brax.errors import UsageError
from sf_brax.physics.kinematics import kinematics
from sf_brax.physics.seam import NativePhysics, Physics
from sf_brax.tasks.moment import Moment
from sf_brax.tasks.observing import PAST, Groups, Observer, blaming, number_of
from sf_brax.tasks.scene import Scene
from sf_brax.tasks.settings import Settings, limits_of
from sf_brax.tasks.task import Task
from sf_brax.tasks.terms import Action, Command, Curriculum, Event, Term
from sf_brax.tasks.usual import terms_of

_LINE_SEARCH = 5
_LEAST_FRICTION = 1e-9  # MJX leaves out the friction of a joint that has none when it is compiled
Parameters = Mapping[str, Any] | None  # the values of the settings that are read at run time


class TaskState(NamedTuple):
    data: Any
    obs: Groups
    reward: Array
    done: Array
    metrics: dict[str, Array]
    info: dict[str, Any]  # the next key, the last action, what lasts, and each term's state
    finished_part: Any = False


def _keys(key: Array, kept: int) -> tuple[Array, Iterator[Array]]:
    """This gives a key to keep for the next step, and any number of others."""
    others = (jax.random.fold_in(key, k) for k in itertools.count() if k != kept)
    return jax.random.fold_in(key, kept), others


def _kinematics(model: Any, data: Any) -> Any:
    """It would also normalise the quaternions in `qpos`, and so change what is simulated."""
    return kinematics(model, data).replace(qpos=data.qpos)


class TaskEnv:
    report = ""  # for the log

    def __init__(
        self, task: Task, scene: Scene, settings: Settings, physics: Physics, shapes: str
    ) -> None:
        """The task is `completed`. In C MuJoCo the robot has its own shapes, whatever `shapes`."""
        assert task.action is not None
        self.task, self.scene, self.settings, self.physics = task, scene, settings, physics
        self.terms, self.observer = terms_of(task), Observer(task, scene.robot)
        self.dt, self.action_size = settings["control.seconds"], task.action.size(scene.robot)
        self.timestep = self.dt / settings["control.substeps"]
        self.lasting = {name: term.first for name, term in task.curricula.items() if term}
        self.follows_velocity = isinstance(task.command, Command) and task.command.is_velocity
        self.task_figures = [
            (name, x.over, x.unit, x.at_least, x.at_most) for name, x in task.measures.items()
        ]
        parts = task.command.parts(scene) if isinstance(task.command, Command) else []
        self.task_parts = [(name, steps, steps * self.dt) for name, steps in parts]
        own_limits = [x for term in self.terms.values() for x in term.limits(settings)]
        self.parameter_limits = limits_of(settings) + own_limits
        if isinstance(physics, NativePhysics):
            self._model = physics.put_model_without_contacts(self.mj_model)
        else:
            spec = scene.spec(self.timestep, shapes)
            spec.option.iterations = settings["control.iterations"]
            spec.option.ls_iterations = max(_LINE_SEARCH, spec.option.iterations // 2)
            for actuator in spec.actuators if "random.joint_friction" in settings else ():
                joint = spec.joint(actuator.target)
                joint.frictionloss = max(joint.frictionloss, _LEAST_FRICTION)
            self._model = physics.put_model(spec.compile())
        self._kinematics = jax.jit(functools.partial(_kinematics, self._model))

    @functools.cached_property
    def mj_model(self) -> mujoco.MjModel:
        """This has the robot's own shapes, as it is drawn and evaluated."""
        return self.scene.spec(self.timestep).compile()

    def _moment(self, data: Any, info: dict[str, Any], action: Array, given: Parameters) -> Moment:
        """The moment shares `info`, so it sees each state that is stored there from now on."""
        settings, data = {**self.settings, **(given or {})}, self._kinematics(data)
        return Moment(data, self._model, settings, self.scene, self.terms, info, action)

    def _moved(self, m: Moment, data: Any) -> Moment:
        return m if data is m.data else dataclasses.replace(m, data=self._kinematics(data))

    def _each(self, *kinds: type[Term]) -> Iterator[tuple[str, Any]]:
        return ((k, x) for kind in kinds for k, x in self.terms.items() if isinstance(x, kind))

    def _metrics(self, m: Moment) -> dict[str, Array]:
        metrics = {k: x for _, term in self._each(Command) for k, x in term.metrics(m).items()}
        measures = self.task.measures.items()
        return metrics | {k: number_of("measure", k, x.term, m) for k, x in measures}

    def reset(self, key: Array, lasting: Any = None, parameters: Parameters = None) -> TaskState:
        (key, keys), still, zero = _keys(key, kept=1), jnp.zeros(self.action_size), jnp.float32(0)
        info = {"key": key, "action": still, "lasting": lasting or self.lasting}
        m = self._moment(self.physics.make_data(self._model), info, still, parameters)
        for name, event in self._each(Event):
            with blaming("term", name):
                data, info[name] = event.reset(m, keys)
            m = self._moved(m, data)
        for name, term in self._each(Action, Curriculum, Command):
            with blaming("term", name):
                info[name] = term.reset(m, keys)
        obs, info[PAST] = self.observer.observe(m, next(keys), None)
        metrics = [*(f"reward/{name}" for name in self.task.rewards), *self._metrics(m)]
        return TaskState(m.data, obs, zero, zero, dict.fromkeys(metrics, zero), info)

    def _simulated(self, m: Moment) -> Any:
        model, ((name, motors),) = self._model, self._each(Action)
        with blaming("term", name):
            controls = motors.controls(m, m.info[name])
        for name, event in self._each(Event):
            with blaming("term", name):
                model = event.model(m, m.info[name], model)

        def substep(data: Any, number: Any) -> tuple[Any, None]:
            ctrl = controls((number + 0.5) * self.timestep)
            return self.physics.step(model, data.replace(ctrl=ctrl)), None

        numbers = np.arange(self.settings["control.substeps"], dtype=np.float32)
        return jax.lax.scan(substep, m.data, numbers)[0]

    def step(self, state: TaskState, action: Array, parameters: Parameters = None) -> TaskState:
        info, task = dict(state.info), self.task
        info["key"], keys = _keys(info["key"], kept=0)
        m = self._moment(state.data, info, action, parameters)
        for name, event in self._each(Event):
            with blaming("term", name):
                data, info[name] = event.step(m, info[name], keys)
            m = self._moved(m, data)
        for name, command in self._each(Command):
            with blaming("term", name):
                info[name] = command.advance(m, info[name], keys)
        m = self._moved(m, data := self._simulated(m))

        terms = {k: number_of("reward", k, x.term, m) for k, x in task.rewards.items()}
        earned = {f"reward/{k}": m.settings[f"rewards.{k}"] * x for k, x in terms.items()}
        ends = [number_of("termination", k, x, m) for k, x in task.terminations.items()]
        reward, metrics = self.dt * jnp.float32(sum(earned.values())), earned | self._metrics(m)
        done = jnp.float32(sum(abs(x) for x in ends) > 0)
        finished = next((x.finishes_part(m) for _, x in self._each(Command)), False)

        for name, term in self._each(Action, Curriculum, Command):
            with blaming("term", name):
                info[name] = term.step(m, info[name], keys)
        obs, info[PAST] = self.observer.observe(m, next(keys), state.obs)
        for name, event in self._each(Event):
            with blaming("term", name):
                info[name] = event.after_step(m, info[name])
        return TaskState(data, obs, reward, done, metrics, info | {"action": action}, finished)

    def after_episode(self, state: TaskState, lasting: Any, parameters: Parameters = None) -> Any:
        info, later = state.info | {"lasting": lasting}, {}
        m = self._moment(state.data, info, info["action"], parameters)
        for own, (name, term) in zip(self.lasting, self._each(Curriculum), strict=True):
            with blaming("term", name):
                later[own] = term.after_episode(m, info[name], state.done > 0, info["key"])
        return later

    def mirrored(self, obs: Groups, action: Array) -> tuple[Groups, Array]:
        if not (swap := self.scene.robot.joint_swap):
            raise UsageError("its robot has no left and right")
        return self.observer.mirrored(obs), swap(action)
