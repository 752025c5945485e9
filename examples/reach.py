"""An arm reaches for a target: python -m sf_brax.train --env examples/reach.py:reach"""

from pathlib import Path

import jax
import jax.numpy as jnp

from sf_brax.tasks import Observation, Reward, Task


def target(m, key):
    low, high = jnp.array([[0.2, -0.3, 0.15], [0.4, 0.3, 0.45]])
    return jax.random.uniform(key, (3,), minval=low, maxval=high)


def distance(m):
    return jnp.linalg.norm(m.position("hand") - m.command)


reach = Task(
    Path(__file__).with_name("arm.xml"),
    command=target,
    observations={
        "joint_positions": Observation(lambda m: m.joint_positions, noise=0.005),
        "joint_velocities": Observation(lambda m: m.joint_velocities, noise=0.1),
        "command": Observation(lambda m: m.command),
    },
    rewards={
        "distance": Reward(distance, -1.0),
        "near": Reward(lambda m: jnp.exp(-distance(m) / 0.05), 1.0),
        "speed": Reward(lambda m: jnp.sum(m.joint_velocities**2), -0.001),
    },
    preset={"episode_length": 250, "train_for_env_steps": 3_000_000, "anneal_half_life": 600_000},
)
