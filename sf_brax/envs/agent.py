"""One agent's episodes as pure JAX functions around an env's own `step` and `reset`.

The fused engine and XLA both run these. An agent's whole state is packed into 32-bit words.
"""

import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from sf_brax.config.env_settings import IN_MUJOCO
from sf_brax.envs import lasting, observation, packing
from sf_brax.envs.arguments import Compiled, Constants
from sf_brax.envs.libraries import quiet
from sf_brax.envs.loading import load_env
from sf_brax.envs.mirroring import mirror_of
from sf_brax.envs.parameters import check_limits
from sf_brax.envs.shape import BLOW_UP, CLAMP, FIRST_PARAMETER, EnvShape, Figure, Part, Restart
from sf_brax.envs.spec import EnvSpec
from sf_brax.envs.symbols import Symbols
from sf_brax.envs.velocity import VelocityRows
from sf_brax.errors import UsageError
from sf_brax.physics.seam import dropped_contacts

log = logging.getLogger(__name__)
_FREE_JOINT = 0
_RESET_GROUPS = 16  # a batch is reset this share of its agents at a time


T = TypeVar("T")
Keywords = dict[str, Any]  # for each call of the env: its `parameters`, if it takes them
Seed = tuple[jax.Array, lasting.Lasting]  # a key, and what lasts


class AgentState(NamedTuple):
    key: jax.Array  # draws the next episode's start
    steps: jax.Array
    episode_return: jax.Array
    env: Any
    lasting: lasting.Lasting


class Transition(NamedTuple):
    words: jax.Array
    obs: jax.Array  # the next episode's first, if this one ended
    final_obs: jax.Array  # before any reset; zeros if the physics blew up
    outcome: jax.Array  # rows as in `shape.Outcome`


def _physics(state: Any) -> list[Any]:
    """Return the positions and velocities of the joints, by Brax's names or by MuJoCo's."""
    if hasattr(state, "pipeline_state"):
        return [getattr(state.pipeline_state, name, 0.0) for name in ("q", "qd")]
    return [getattr(getattr(state, "data", None), name, 0.0) for name in ("qpos", "qvel")]


class Agent:
    """An agent steps and resets one env. Its methods take `controls` from `EnvShape.controls`."""

    shape: EnvShape

    def __init__(self, spec: EnvSpec, load: Callable[[EnvSpec, Constants], Any] = load_env) -> None:
        self.spec, symbols = spec, Symbols()
        try:
            self._trace(load, symbols)
            cause = None
        except Exception as error:
            if not (symbols.floats or symbols.passed):
                raise
            cause = str(error).partition("\n")[0]
        if cause is not None:
            self._trace(load, Symbols(stand_in=False))  # if the env is at fault, this says how
            log.warning("%s cannot take its floats at run time, so all are fixed: %s", spec, cause)
        if spec.physics == IN_MUJOCO and not self.env.physics.stepped:
            raise UsageError(
                f"--physics={IN_MUJOCO} needs an env on MJX, and {spec} never calls mjx.step. For "
                "one of Brax's, add --pipeline=mjx."
            )
        check_limits(self.shape, dict(self.shape.parameters), "The setting")

    def _trace(self, load: Callable[[EnvSpec, Constants], Any], symbols: Symbols) -> None:
        self._symbols = symbols
        with symbols.pins.noting():
            self.env = load(self.spec, symbols)
            self._lasting = lasting.initial(self.env, self.spec.short_name)
            self._measure()
            words = np.zeros(len(self.shape.state_fields), np.int32)
            action = np.zeros(self.shape.action_size, np.float32)
            with quiet():
                parameters = symbols.settle(self._step, self.shape.controls(1), words, action)
        self.shape = dataclasses.replace(self.shape, parameters=parameters, fixed=symbols.fixed())
        free = tuple(parameter.name for parameter in parameters)
        self.compiled = Compiled(symbols.defaults, self.spec.kwargs, free)

    def _measure(self) -> None:
        given = self._symbols.usual()
        # Tracing dominates a cold start, and `jit` remembers traces.
        self._start, self._advance = jax.jit(self._first_state), jax.jit(self._next_state)
        with quiet():
            self._template = jax.eval_shape(
                self._start, given, np.zeros(2, np.uint32), self._lasting
            )
        actor, critic = observation.described(self._template.env.obs, self.spec)
        fields = packing.fields(self._template)
        self.is_float = list(fields.values())
        first = self._template.env
        metrics = tuple(sorted(k for k, x in first.metrics.items() if getattr(x, "ndim", 1) == 0))
        self._own_metrics, action = metrics, np.zeros(self.env.action_size, np.float32)
        with quiet():
            self._counts_drops = self.env.physics.may_drop_contacts(
                lambda: jax.eval_shape(self.env.step, first, action, **given)
            )
        if len(gains := self.spec.action_gain) not in (0, 1, len(action)):
            raise UsageError(
                f"--action_gain has {len(gains)} numbers, and {self.spec} {len(action)} actions."
            )
        mirror, no_mirror = mirror_of(self.env, first.obs, (actor, critic))
        self.shape = EnvShape(
            obs_size=sum(entry.size for entry in (*actor, *critic)),
            action_size=self.env.action_size,
            state_fields=tuple(fields),
            metrics=metrics + ("dropped_contacts",) * self._counts_drops,
            figures=tuple(Figure(*x) for x in getattr(self.env, "task_figures", ())),
            parts=tuple(Part(*x) for x in getattr(self.env, "task_parts", ())),
            privileged_size=sum(entry.size for entry in critic),
            observed=(*actor, *critic),
            limits=tuple(getattr(self.env, "parameter_limits", ())),
            lasting=lasting.words_among(fields),
            command_seconds=self._step_seconds() if VelocityRows.among([*fields]) else 0.0,
            mirror=mirror,
            no_mirror=no_mirror,
            report=self._report(),
        )

    def _report(self) -> str:
        own = own if isinstance(own := getattr(self.env, "report", ""), str) else ""
        return "\n".join(filter(None, [own, *self.env.physics.notes()]))

    def _step_seconds(self) -> float:
        """Return a step's seconds, or 0 unless a free first joint follows a velocity command."""
        model = getattr(getattr(self.env, "sys", self.env), "mj_model", None)
        is_free = model is not None and model.njnt and model.jnt_type[0] == _FREE_JOINT
        follows = is_free and getattr(self.env, "follows_velocity", True)
        return float(getattr(self.env, "dt", 0)) * self.spec.action_repeat if follows else 0.0

    def _clamp(self, x: jax.Array) -> jax.Array:
        return jnp.clip(x, -CLAMP, CLAMP) if self.spec.clamp_rew_obs else x

    def _observation(self, state: AgentState) -> jax.Array:
        return observation.flat(state.env.obs, self.shape.observed)

    def _first_state(self, given: Keywords, key: jax.Array, kept: lasting.Lasting) -> AgentState:
        key, start = jax.random.split(key)
        first = self.env.reset(start, *[kept] * bool(kept), **given)
        return AgentState(key, jnp.int32(0), jnp.float32(0), first, kept)

    def _next_state(
        self, given: Keywords, state: AgentState, action: jax.Array
    ) -> tuple[AgentState, jax.Array]:
        """Return the next state, and the repeats' summed reward followed by their mean metrics."""
        action = jnp.clip(action, -1, 1) if self.spec.clamp_actions else action
        action = (
            action * np.array(self.spec.action_gain, np.float32)
            if self.spec.action_gain
            else action
        )

        def repeat(carry: tuple[Any, jax.Array], _: None) -> tuple[tuple[Any, jax.Array], None]:
            stepped = self.env.step(carry[0], action, **given)
            typed = jax.tree.map(lambda x, y: jnp.asarray(x, y.dtype), stepped, self._template.env)
            metrics = [typed.metrics[k] / self.spec.action_repeat for k in self._own_metrics]
            if self._counts_drops:
                metrics.append(dropped_contacts(typed) - dropped_contacts(carry[0]))
            return (typed, carry[1] + jnp.array([typed.reward, *metrics], jnp.float32)), None

        start = (state.env, jnp.zeros(1 + len(self.shape.metrics), jnp.float32))
        (env, earned), _ = jax.lax.scan(repeat, start, None, self.spec.action_repeat)
        return state._replace(env=env, steps=state.steps + self.spec.action_repeat), earned

    def _passed_on(
        self, given: Keywords, state: AgentState, is_over: jax.Array, restart: jax.Array
    ) -> Seed:
        """Seed the next episode. One that blew up, or was cut from outside, teaches nothing."""
        if not state.lasting:
            return state.key, {}
        new = self.env.after_episode(state.env, state.lasting, **given)
        new = lasting.conformed(new, state.lasting, self.spec.short_name)

        def chosen(first: jax.Array, old: jax.Array, new: jax.Array) -> jax.Array:
            later = jnp.where(is_over & (restart == Restart.NO) & jnp.isfinite(new), new, old)
            return jnp.where(restart == Restart.AFRESH, first, later)

        return state.key, jax.tree.map(chosen, self._lasting, state.lasting, new)

    def _begin(self, given: Keywords, seed: Seed) -> tuple[jax.Array, jax.Array]:
        """Return the packed state and the observation at the start of a fresh episode."""
        state = self._start(given, *seed)
        return packing.pack(state), self._clamp(self._observation(state))

    def _transition(
        self, given: Keywords, controls: jax.Array, words: jax.Array, action: jax.Array
    ) -> tuple[Transition, jax.Array, Seed]:
        """Return a step without the reset, whether the episode ended, and the next one's seed."""
        state, earned = self._advance(given, packing.unpack(words, self._template), action)
        obs, reward, metrics = self._observation(state), earned[0], earned[1:]
        watched = jnp.concatenate([jnp.ravel(x) for x in (obs, reward, *_physics(state.env))])
        sane = jnp.all(jnp.abs(watched) < BLOW_UP)
        terminated = sane & (state.env.done != 0)
        is_late = (state.steps >= controls[0]) | getattr(state.env, "finished_part", False)
        truncated = sane & ~terminated & is_late
        obs, reward = (jnp.where(sane, self._clamp(x), 0) for x in (obs, reward))
        state = state._replace(episode_return=state.episode_return + reward)
        rows = (reward, terminated, truncated, ~sane, state.episode_return, state.steps)
        outcome = jnp.stack([jnp.asarray(row, jnp.float32) for row in rows])
        outcome = jnp.concatenate([outcome, jnp.where(sane, metrics, 0)])
        ended = terminated | truncated | ~sane | (controls[1] != 0)
        seed = self._passed_on(given, state, terminated | truncated, controls[1])
        return Transition(packing.pack(state), obs, obs, outcome), ended, seed

    def _with_parameters(self, function: Callable[..., T], controls: jax.Array, *args: Any) -> T:
        numbers = jax.lax.bitcast_convert_type(controls[FIRST_PARAMETER:], jnp.float32)
        return cast(T, self._symbols.call(function, numbers, controls[:FIRST_PARAMETER], *args))

    def step(self, controls: jax.Array, words: jax.Array, action: jax.Array) -> Transition:
        return self._with_parameters(self._step, controls, words, action)

    def step_batch(self, controls: jax.Array, words: jax.Array, actions: jax.Array) -> Transition:
        """Run `step` on `[row, agent]` arrays. Only ended episodes pay for a reset."""
        return self._with_parameters(self._step_batch, controls, words, actions)

    def transition(self, controls: jax.Array, words: jax.Array, action: jax.Array) -> Any:
        """Run `step` without the reset."""
        return self._with_parameters(self._transition, controls, words, action)

    def restart(self, controls: jax.Array, words: jax.Array) -> jax.Array:
        """Return the words at the start of an episode that follows these."""

        def begin(given: Keywords, _: jax.Array, words: jax.Array) -> jax.Array:
            state = packing.unpack(words, self._template)
            return self._begin(given, (state.key, state.lasting))[0]

        return self._with_parameters(begin, controls, words)

    def _step(
        self, given: Keywords, controls: jax.Array, words: jax.Array, action: jax.Array
    ) -> Transition:
        step, ended, seed = self._transition(given, controls, words, action)
        words, obs = jax.lax.cond(
            ended, lambda: self._begin(given, seed), lambda: (step.words, step.obs)
        )
        return step._replace(words=words, obs=obs)

    def _step_batch(
        self, given: Keywords, controls: jax.Array, words: jax.Array, actions: jax.Array
    ) -> Transition:
        each = jax.vmap(self._transition, (None, None, 1, 1))
        step, ended, seeds = each(given, controls, words, actions)

        agents = len(ended)
        group = max(-(-agents // _RESET_GROUPS), min(agents, _RESET_GROUPS))
        (waiting,) = jnp.nonzero(ended, size=agents + group, fill_value=agents)

        def renew(turn: jax.Array, old: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            chosen = jax.lax.dynamic_slice_in_dim(waiting, turn * group, group)
            starts = jax.vmap(functools.partial(self._begin, given))(
                jax.tree.map(lambda x: x[chosen], seeds)
            )
            pairs = zip(old, starts, strict=True)
            return tuple(rows.at[chosen].set(fresh, mode="drop") for rows, fresh in pairs)

        turns = -(-ended.sum() // group)
        words, obs = jax.lax.fori_loop(0, turns, renew, (step.words, step.obs))
        return Transition(words.T, obs.T, step.final_obs.T, step.outcome.T)
