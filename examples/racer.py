"""The inchworm with a curriculum: each agent is asked for more speed once it has kept up."""

import jax.numpy as jnp
from inchworm import Inchworm


class Racer(Inchworm):
    preset = {"episode_length": 200, "train_for_env_steps": 4e6}
    preset |= {"with_soap": True, "actor_critic_share_weights": False}
    lasting = {"level": 1}
    training_progress = 0.0

    def __init__(self, effort_cost=0.005, speed_per_level=0.1):
        super().__init__(effort_cost)
        self.speed_per_level = speed_per_level

    def reset(self, rng, lasting):
        info = {"wanted": self.speed_per_level * lasting["level"], "seconds": 0.0}
        return self.told(super().reset(rng).replace(info=info))

    def step(self, state, action):
        state = super().step(state, action)
        state.info["seconds"] += self.dt
        too_fast = jnp.maximum(state.metrics["speed"] - state.info["wanted"], 0)
        return self.told(state.replace(reward=state.reward - self.training_progress * too_fast))

    def after_episode(self, state, lasting):
        speed = state.pipeline_state.q[0] / state.info["seconds"]
        kept_up = speed > 0.8 * state.info["wanted"]
        return {"level": jnp.clip(lasting["level"] + jnp.where(kept_up, 1, -1), 1, 10)}

    def told(self, state):
        return state.replace(obs={"joints": state.obs, "wanted": jnp.array([state.info["wanted"]])})
