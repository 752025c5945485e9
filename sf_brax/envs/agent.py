"""One agent's episodes as pure JAX functions around an env's own `step` and `reset`.

The fused engine and XLA both run these. An agent's whole state is packed into 32-bit words, so that
it can be stored, shared and restored without knowing what the words mean.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sf_brax.envs import observation
from sf_brax.envs.libraries import quiet
from sf_brax.envs.loading import SeamedEnv, load_env
from sf_brax.envs.shape import BLOW_UP, CLAMP, EnvShape
from sf_brax.envs.spec import EnvSpec
from sf_brax.physics.seam import dropped_contacts

_RESET_GROUPS = 16  # a batch is reset this share of its agents at a time


class AgentState(NamedTuple):
    key: jax.Array  # draws the next episode's start
    steps: jax.Array
    episode_return: jax.Array
    env: Any


class Transition(NamedTuple):
    words: jax.Array
    obs: jax.Array  # the next episode's first, if this one ended
    final_obs: jax.Array  # before any reset; zeros if the physics blew up
    outcome: jax.Array  # rows as in `shape.Outcome`


def _physics(state: Any) -> list[Any]:
    """The positions and velocities of the joints, by Brax's names or by MuJoCo's."""
    if hasattr(state, "pipeline_state"):
        return [getattr(state.pipeline_state, name, 0.0) for name in ("q", "qd")]
    return [getattr(getattr(state, "data", None), name, 0.0) for name in ("qpos", "qvel")]


class Agent:
    """`controls` is two integers: the episode length, and 1 to end every episode now."""

    def __init__(self, spec: EnvSpec, env: SeamedEnv | None = None) -> None:
        self.spec, self.env = spec, load_env(spec) if env is None else env
        # Tracing dominates a cold start, and `jit` remembers traces.
        self._start, self._advance = jax.jit(self._first_state), jax.jit(self._next_state)
        with quiet():
            self._template = jax.eval_shape(self._start, np.zeros(2, np.uint32))
        actor, critic = observation.described(self._template.env.obs, spec)
        fields = {
            jax.tree_util.keystr(path).lstrip(".") + (f"[{i}]" if leaf.shape else ""): leaf.dtype
            for path, leaf in jax.tree_util.tree_leaves_with_path(self._template)
            for i in range(math.prod(leaf.shape))
        }
        self.is_float = [bool(dtype == jnp.float32) for dtype in fields.values()]
        first = self._template.env
        metrics = tuple(sorted(k for k, x in first.metrics.items() if getattr(x, "ndim", 1) == 0))
        self._own_metrics, action = metrics, np.zeros(self.env.action_size, np.float32)
        with quiet():
            self._counts_drops = self.env.seam.may_drop_contacts(
                lambda: jax.eval_shape(self.env.step, first, action)
            )
        self.shape = EnvShape(
            obs_size=sum(entry.size for entry in (*actor, *critic)),
            action_size=self.env.action_size,
            state_fields=tuple(fields),
            metrics=metrics + ("dropped_contacts",) * self._counts_drops,
            privileged_size=sum(entry.size for entry in critic),
            observed=(*actor, *critic),
        )

    def _pack(self, state: AgentState) -> jax.Array:
        def words(x: jax.Array) -> jax.Array:
            if x.dtype in (jnp.float32, jnp.uint32):
                return jax.lax.bitcast_convert_type(x, jnp.int32).ravel()
            return x.astype(jnp.int32).ravel()

        return jnp.concatenate([words(leaf) for leaf in jax.tree.leaves(state)])

    def _unpack(self, words: jax.Array) -> AgentState:
        def value(part: jax.Array, like: Any) -> jax.Array:
            if like.dtype in (jnp.float32, jnp.uint32):
                return jax.lax.bitcast_convert_type(part, like.dtype).reshape(like.shape)
            return part.astype(like.dtype).reshape(like.shape)

        leaves, tree = jax.tree.flatten(self._template)
        parts = jnp.split(words, np.cumsum([math.prod(leaf.shape) for leaf in leaves])[:-1])
        return jax.tree.unflatten(tree, map(value, parts, leaves))  # type: ignore[no-any-return]

    def _clamp(self, x: jax.Array) -> jax.Array:
        return jnp.clip(x, -CLAMP, CLAMP) if self.spec.clamp_rew_obs else x

    def _observation(self, state: AgentState) -> jax.Array:
        return observation.flat(state.env.obs, self.shape.observed)

    def _first_state(self, key: jax.Array) -> AgentState:
        key, start = jax.random.split(key)
        return AgentState(key, jnp.int32(0), jnp.float32(0), self.env.reset(start))

    def _next_state(self, state: AgentState, action: jax.Array) -> tuple[AgentState, jax.Array]:
        """Also gives the reward, summed over the repeats, followed by the metrics, averaged."""
        action = jnp.clip(action, -1, 1) if self.spec.clamp_actions else action

        def repeat(carry: tuple[Any, jax.Array], _: None) -> tuple[tuple[Any, jax.Array], None]:
            stepped = self.env.step(carry[0], action)
            typed = jax.tree.map(lambda x, y: jnp.asarray(x, y.dtype), stepped, self._template.env)
            metrics = [typed.metrics[k] / self.spec.action_repeat for k in self._own_metrics]
            if self._counts_drops:
                metrics.append(dropped_contacts(typed) - dropped_contacts(carry[0]))
            return (typed, carry[1] + jnp.array([typed.reward, *metrics], jnp.float32)), None

        start = (state.env, jnp.zeros(1 + len(self.shape.metrics), jnp.float32))
        (env, earned), _ = jax.lax.scan(repeat, start, None, self.spec.action_repeat)
        return state._replace(env=env, steps=state.steps + self.spec.action_repeat), earned

    def begin(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The packed state and the observation at the start of a fresh episode."""
        state = self._start(key)
        return self._pack(state), self._clamp(self._observation(state))

    def transition(
        self, controls: jax.Array, words: jax.Array, action: jax.Array
    ) -> tuple[Transition, jax.Array, jax.Array]:
        """A step without the reset, whether the episode ended, and the key for the next one."""
        state, earned = self._advance(self._unpack(words), action)
        obs, reward, metrics = self._observation(state), earned[0], earned[1:]
        watched = jnp.concatenate([jnp.ravel(x) for x in (obs, reward, *_physics(state.env))])
        sane = jnp.all(jnp.abs(watched) < BLOW_UP)
        terminated = sane & (state.env.done != 0)
        truncated = sane & ~terminated & (state.steps >= controls[0])
        obs, reward = (jnp.where(sane, self._clamp(x), 0) for x in (obs, reward))
        state = state._replace(episode_return=state.episode_return + reward)
        rows = (reward, terminated, truncated, ~sane, state.episode_return, state.steps)
        outcome = jnp.stack([jnp.asarray(row, jnp.float32) for row in rows])
        outcome = jnp.concatenate([outcome, jnp.where(sane, metrics, 0)])
        ended = terminated | truncated | ~sane | (controls[1] != 0)
        return Transition(self._pack(state), obs, obs, outcome), ended, state.key

    def step(self, controls: jax.Array, words: jax.Array, action: jax.Array) -> Transition:
        step, ended, key = self.transition(controls, words, action)
        words, obs = jax.lax.cond(ended, lambda: self.begin(key), lambda: (step.words, step.obs))
        return step._replace(words=words, obs=obs)

    def step_batch(self, controls: jax.Array, words: jax.Array, actions: jax.Array) -> Transition:
        """`step` for `[row, agent]` arrays. Only ended episodes pay for a reset."""
        step, ended, keys = jax.vmap(self.transition, (None, 1, 1))(controls, words, actions)

        agents = len(ended)
        group = max(-(-agents // _RESET_GROUPS), min(agents, _RESET_GROUPS))
        (waiting,) = jnp.nonzero(ended, size=agents + group, fill_value=agents)

        def renew(turn: jax.Array, old: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            chosen = jax.lax.dynamic_slice_in_dim(waiting, turn * group, group)
            pairs = zip(old, jax.vmap(self.begin)(keys[chosen]), strict=True)
            return tuple(rows.at[chosen].set(fresh, mode="drop") for rows, fresh in pairs)

        turns = -(-ended.sum() // group)
        words, obs = jax.lax.fori_loop(0, turns, renew, (step.words, step.obs))
        return Transition(words.T, obs.T, step.final_obs.T, step.outcome.T)
