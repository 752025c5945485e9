"""Learning settings for tasks."""

from sf_brax.envs.source import Preset
from sf_brax.envs.sources.playground.presets import ROBOT

# Only the joints' limits bound an action. Noise beyond them is free, so a bonus would grow it.
TASK: Preset = {"max_stddev": 1.0, "train_for_env_steps": 15_000_000}
TUNED: Preset = ROBOT | {
    "continuous_tanh_scale": 0.0,
    "env_agents": 512,
    "rollout": 24,
    "num_batches_per_epoch": 6,
    "shuffle_minibatches": True,
    "encoder_mlp_layers": (128, 64, 64),
    "critic_mlp_layers": (128, 64),
    "gamma": 0.975,
    "gae_lambda": 0.9,
    "ppo_clip_ratio": 0.2,
    "reward_scale": 1.0,
    "lr_schedule": "constant",
    "learning_rate": 2e-3,
    "exploration_loss_coeff": 0.005,
    "anneal_half_life": 3_000_000,
}
ON_A_GPU: Preset = {
    "env_agents": 4096,
    "num_epochs": 4,
    "encoder_mlp_layers": (256, 256, 128),
    "critic_mlp_layers": (256, 256, 128),
    "learning_rate": 1e-3,
}
# To those, for what takes longer to learn.
BIPED: Preset = {"gamma": 0.98, "anneal_half_life": 5_000_000, "train_for_env_steps": 30_000_000}
ROUGH: Preset = {"gamma": 0.98, "anneal_half_life": 8_000_000, "train_for_env_steps": 40_000_000}
