"""An arm pushes a cube to a goal: python -m sf_brax.train --env examples/push.py:push"""

from pathlib import Path

import jax
import jax.numpy as jnp

from sf_brax.tasks import Goal, Observation, OnReset, Prop, Reward, Task


def near(x, key):
    """A place on the floor, this far ahead of the arm."""
    return jnp.append(jnp.array([x, 0]) + 0.04 * jax.random.uniform(key, (2,), minval=-1), 0.03)


def miss(m):
    return jnp.linalg.norm(m.position("cube") - m.command)


push = Task(
    Path(__file__).with_name("arm.xml"),
    objects={"cube": Prop("box", size=[0.03] * 3, position=[0.3, 0, 0.03], mass=0.1)},
    events={"drop": OnReset(lambda m, key: m.placed("cube", near(0.3, key)))},
    command=Goal(lambda m, key: near(0.42, key), success=lambda m: miss(m) < 0.03),
    observations={
        "joints": Observation(lambda m: jnp.append(m.joint_positions, m.joint_velocities)),
        "to_cube": Observation(lambda m: m.position("cube") - m.position("hand")),
        "to_goal": Observation(lambda m: m.command - m.position("cube")),
    },
    rewards={
        "reach": Reward(lambda m: jnp.linalg.norm(m.position("cube") - m.position("hand")), -3.0),
        "near": Reward(lambda m: jnp.exp(-miss(m) / 0.08), 5.0),
    },
    settings={"commands.seconds": 1e9, "control.iterations": 3},
    preset={"episode_length": 150, "train_for_env_steps": 6_000_000},
)
