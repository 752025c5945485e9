"""Looks for momentum and energy from nowhere in Brax's envs. Nothing here is timed.

Each body floats without gravity, clear of the ground. Coasting, it must gain no energy or speed.
Flailing from rest under its own motors, it gets only its integrator's errors of speed and spin.
"""

import argparse
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from brax import math

from benchmarks.harness import print_row, table
from sf_brax.envs.loading import load_env
from sf_brax.envs.registry import default_pipeline
from sf_brax.envs.sources.brax.source import ENV_NAMES
from sf_brax.envs.spec import EnvSpec

HEADER = ["Env", "Pipeline", "Coasting: energy, times", "Speed, times", "Flailing: m/s", "rad/s"]
SECONDS, _AGENTS, _STROKE_SECONDS, _LIFT = 1.0, 16, 0.1, 3.0
# The coordinate that lifts each body whose root is free. The others hang on the world, or swim.
_HEIGHT = {"ant": 2, "humanoid": 2, "humanoidstandup": 2, "halfcheetah": 1, "hopper": 1}
_HEIGHT |= {"walker2d": 1}


@dataclass(frozen=True)
class Gains:
    """Medians over the agents, after `SECONDS`. The last three are None for a body that is held."""

    energy: float  # over the first
    speed: float | None  # of the centre of mass, likewise
    drift: float | None  # of the centre of mass, from rest
    spin: float | None  # that a rigid body with its angular momentum would have


def _totals(sys, is_scaled, state):
    """Kinetic energy, the centre of mass's velocity, and the spin, by the pipeline's own masses."""
    inertia = sys.link.inertia
    mass = inertia.mass ** (1 - is_scaled * sys.spring_mass_scale)
    moments = jax.vmap(jnp.diagonal)(inertia.i) ** (1 - is_scaled * sys.spring_inertia_scale)
    centres = state.x.vmap().do(inertia.transform)
    axes, turning = jax.vmap(math.quat_to_3x3)(centres.rot), state.xd.ang
    velocities = state.xd.vel + jnp.cross(turning, centres.pos - state.x.pos)
    tensors = jnp.einsum("lij,lj,lkj->lik", axes, moments, axes)
    own = jnp.einsum("lij,lj->li", tensors, turning)
    arms = centres.pos - mass @ centres.pos / mass.sum()
    outer = jnp.einsum("l,li,lj->ij", mass, arms, arms)
    whole = tensors.sum(0) + jnp.trace(outer) * jnp.eye(3) - outer
    spin = jnp.linalg.solve(whole, own.sum(0) + mass @ jnp.cross(arms, velocities))
    energy = (mass @ jnp.sum(velocities**2, 1) + jnp.sum(own * turning)) / 2
    return energy, jnp.linalg.norm(mass @ velocities / mass.sum()), jnp.linalg.norm(spin)


def gains(name: str, pipeline: str) -> Gains:
    env = load_env(EnvSpec(name, pipeline))
    whole = getattr(env._env, "unwrapped", env._env)
    whole.sys = sys = whole.sys.tree_replace({"opt.gravity": jnp.zeros(3)})
    whole.sys = sys = sys.replace(gravity=jnp.zeros(3))
    model, is_scaled = sys.mj_model, pipeline in ("spring", "positional")
    q, limited = np.array(sys.init_q), model.jnt_limited.astype(bool)
    rows = model.jnt_qposadr[limited]
    q[rows] = q[rows].clip(*(model.jnt_range[limited] + [0.02, -0.02]).T)
    if name in _HEIGHT:
        q[_HEIGHT[name]] += _LIFT
    steps, hold = round(SECONDS / float(env.dt)), max(round(_STROKE_SECONDS / float(env.dt)), 1)

    def play(qd, actions):
        first = whole.pipeline_init(jnp.asarray(q), qd)
        last = jax.lax.scan(lambda s, a: (whole.pipeline_step(s, a), None), first, actions)[0]
        return _totals(sys, is_scaled, first), _totals(sys, is_scaled, last)

    rng = np.random.default_rng(0)
    kicks = rng.uniform(-1, 1, (_AGENTS, sys.qd_size()))
    strokes = rng.uniform(-1, 1, (_AGENTS, steps, env.action_size)).repeat(hold, 1)[:, :steps]
    with env.physics.standing_in():
        both = jax.jit(jax.vmap(play))(np.r_[kicks, 0 * kicks], np.r_[0 * strokes, strokes])
    before, after = np.reshape(both, (2, 3, 2, _AGENTS))
    energy, speed = np.median(after[:2, 0] / before[:2, 0], 1)
    if name not in _HEIGHT:
        return Gains(energy, None, None, None)
    return Gains(energy, speed, *np.median(after[1:, 1], 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=ENV_NAMES, choices=ENV_NAMES)
    parser.add_argument("--pipeline", help="default: each env's")
    args = parser.parse_args()
    print(table(HEADER, []), flush=True)
    for name in args.envs:
        pipeline = args.pipeline or default_pipeline(name)
        found = vars(gains(name, pipeline)).values()
        print_row([name, pipeline, *("" if x is None else f"{x:.2f}" for x in found)])


if __name__ == "__main__":
    main()
