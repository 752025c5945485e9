"""APPO's settings for small bodies on a CPU, which the presets of several sources build on."""

from sf_brax.envs.source import Preset

# SOAP gets much from each frame, and a decaying rate lets a run end on its best policy. Most of a
# long episode is spent at its goal, so most agents practise only its start.
SMALL_BODY: Preset = {
    "env_agents": 256,
    "rollout": 64,
    "num_epochs": 2,
    "num_batches_per_epoch": 8,
    "batch_size": 2048,
    "shuffle_minibatches": True,
    "stagger_episodes": True,
    "practice_frames": 256,
    "encoder_mlp_layers": (64, 64),
    "critic_mlp_layers": (128, 64),
    "actor_critic_share_weights": False,
    "gamma": 0.995,
    "gae_lambda": 0.97,
    "value_loss_coeff": 1.0,
    "exploration_loss_coeff": 0.01,
    "max_stddev": 1.0,
    "with_soap": True,
    "adam_beta2": 0.99,
    "adam_eps": 1e-8,
    "lr_schedule": "constant",
    "learning_rate": 2e-3,
    "anneal_half_life": 10_000_000,
}
