"""An arm pushes a cube to a goal.

python -m sf_brax.train --env examples/push.py:push --learning_rate 6e-4 --anneal_half_life 6e6
"""

from pathlib import Path

import jax
import jax.numpy as jnp

from sf_brax.tasks import Goal, Measure, Observation, OnReset, Prop, Reward, Task


def ahead(x, key):
    return jnp.append(jnp.array([x, 0]) + 0.04 * jax.random.uniform(key, (2,), minval=-1), 0.03)


def offsets(m):  # from the cube to the goal, and to the hand
    return jnp.stack([m.command, m.position("hand")]) - m.position("cube")


START = {"robot.pose": {"shoulder": 0.8, "elbow": 0.8}, "random.start": 0.0}  # behind the cube
push = Task(
    Path(__file__).with_name("arm.xml"),
    objects={"cube": Prop("box", size=[0.03] * 3, position=[0.3, 0, 0.03], mass=0.1)},
    events={"drop": OnReset(lambda m, key: m.placed("cube", ahead(0.3, key)))},
    command=Goal(lambda m, key: ahead(0.42, key), is_place=True),
    observations={"poses": Observation(lambda m: m.data.qpos), "offsets": Observation(offsets)},
    rewards={
        "near": Reward(lambda m: jnp.linalg.norm(offsets(m)[0]), -20.0),
        "behind": Reward(lambda m: jnp.linalg.norm(offsets(m)[1] + offsets(m)[0] / 2), -10.0),
    },
    measures={"success": Measure(lambda m: jnp.linalg.norm(offsets(m)[0]) < 0.03, over="last")},
    settings=START | {"commands.seconds": 1e9, "control.iterations": 10},
    preset={"episode_length": 100, "initial_stddev": 0.03, "max_stddev": 0.03},
)
