"""An arm pushes a cube to a goal: python -m sf_brax.train --env examples/push.py:push"""

from pathlib import Path

import jax
import jax.numpy as jnp

from sf_brax.tasks import Goal, Measure, Observation, OnReset, Prop, Reward, Task


def ahead(x, key):
    return jnp.append(jnp.array([x, 0]) + 0.04 * jax.random.uniform(key, (2,), minval=-1), 0.03)


def gap(m, point):
    return jnp.linalg.norm(m.position("cube") - point)


push = Task(
    Path(__file__).with_name("arm.xml"),
    objects={"cube": Prop("box", size=[0.03] * 3, position=[0.3, 0, 0.03], mass=0.1)},
    events={"drop": OnReset(lambda m, key: m.placed("cube", ahead(0.3, key)))},
    command=Goal(lambda m, key: ahead(0.42, key), is_place=True),
    observations={
        "joints": Observation(lambda m: jnp.append(m.joint_positions, m.joint_velocities)),
        "to_cube": Observation(lambda m: m.position("cube") - m.position("hand")),
        "to_goal": Observation(lambda m: m.command - m.position("cube")),
    },
    rewards={"near": Reward(lambda m: gap(m, m.command) + gap(m, m.position("hand")) / 3, -20.0)},
    measures={"success": Measure(lambda m: gap(m, m.command) < 0.03, over="last")},
    settings={"commands.seconds": 1e9, "control.iterations": 10},
    preset={"episode_length": 100, "train_for_env_steps": 3_000_000, "anneal_half_life": 1_000_000},
)
