"""Learning settings for Brax's envs, as changes to the reference settings."""

from sf_brax.envs.source import Preset
from sf_brax.envs.sources.small import SMALL_BODY

# A small network gets through more frames in the same time. With a short horizon walker2d settles
# for a lunge and a fall, hence the long rollouts and the high discount.
_LONG: Preset = {
    "rollout": 64,
    "num_epochs": 3,
    "num_batches_per_epoch": 32,
    "batch_size": 4096,
    "gamma": 0.997,
    "gae_lambda": 0.97,
    "exploration_loss_coeff": 0.001,
    "lr_schedule_kl_threshold": 0.016,
    "encoder_mlp_layers": (128, 64),
}
# Where a short horizon will do, frequent updates learn far more from a frame.
SHORT: Preset = {
    "rollout": 16,
    "num_epochs": 4,
    "num_batches_per_epoch": 16,
    "batch_size": 2048,
    "gamma": 0.98,
    "gae_lambda": 0.95,
    "initial_stddev": 0.5,
    "exploration_loss_coeff": 0.0,
    "lr_schedule_kl_threshold": 0.025,
    "encoder_mlp_layers": (128, 64),
}
# Effort costs an arm as much as distance does. Without a large bonus its noise dies out too soon,
# and pusher's hand learns to hover beside the puck.
_ARM: Preset = {
    **SMALL_BODY,
    "gamma": 0.99,
    "reward_scale": 1.0,
    "continuous_tanh_scale": 1.2,
    "exploration_loss_coeff": 0.02,
}
# A pole that stays up teaches nothing more. Without a large bonus the noise then dies out, and the
# policy drifts until it falls.
_POLE: Preset = {
    **SMALL_BODY,
    "gamma": 0.99,
    "initial_stddev": 0.5,
    "exploration_loss_coeff": 0.05,
    "learning_rate": 1e-3,
    "anneal_half_life": 2_000_000,
}
_TUNED: dict[str, Preset] = {
    # Wide noise costs ant more than staying alive earns, and it then learns to end its episodes.
    "ant": {
        **SHORT,
        "initial_stddev": 0.4,
        "num_epochs": 3,
        "lr_schedule_kl_threshold": 0.016,
        "num_batches_per_epoch": 8,
        "batch_size": 4096,
    },
    # Without a bonus, halfcheetah's noise dies out on a slow gait.
    "halfcheetah": {
        **SHORT,
        "num_epochs": 5,
        "initial_stddev": 0.7,
        "exploration_loss_coeff": 0.01,
    },
    # With a long horizon, hopper prefers standing still.
    "hopper": {
        **_LONG,
        "rollout": 32,
        "batch_size": 2048,
        "gamma": 0.99,
        "gae_lambda": 0.95,
        "exploration_loss_coeff": 0.005,
        "lr_adaptive_max": 0.004,
    },
    "humanoidstandup": _LONG,
    "inverted_double_pendulum": _POLE,
    "inverted_pendulum": _POLE,
    "pusher": {
        **_ARM,
        "rollout": 32,
        "num_epochs": 4,
        "num_batches_per_epoch": 4,
        "practice_frames": 96,
        "encoder_mlp_layers": (128, 64),
        "critic_mlp_layers": (128, 128),
        "gae_lambda": 0.95,
        "initial_stddev": 0.4,
        "anneal_half_life": 4_000_000,
    },
    "reacher": {**_ARM, "gae_lambda": 0.98, "initial_stddev": 0.3, "anneal_half_life": 8_000_000},
    # A stroke pays off only seconds later.
    "swimmer": {
        **SMALL_BODY,
        "env_agents": 64,
        "rollout": 256,
        "practice_frames": 0,
        "initial_stddev": 0.7,
        "continuous_tanh_scale": 1.2,
        "gamma": 0.9995,
        "gae_lambda": 0.995,
        "exploration_loss_coeff": 0.005,
        "anneal_half_life": 4_000_000,
    },
    "walker2d": _LONG,
}
# As for the robots: SOAP, a critic of its own, and a rate that decays. Both networks have the same
# layers, so that Sample Factory can load them.
_WALKERS_ON_MJX: Preset = {
    "env_agents": 256,
    "rollout": 64,
    "num_epochs": 2,
    "num_batches_per_epoch": 4,
    "batch_size": 4096,
    "shuffle_minibatches": True,
    "stagger_episodes": True,
    "encoder_mlp_layers": (128, 64),
    "actor_critic_share_weights": False,
    "initial_stddev": 0.5,
    "value_loss_coeff": 1.0,
    "exploration_loss_coeff": 0.003,
    "with_soap": True,
    "adam_beta2": 0.99,
    "adam_eps": 1e-8,
    "lr_schedule": "constant",
    "learning_rate": 1e-3,
    "anneal_half_life": 20_000_000,
}


def tuned(name: str, pipeline: str) -> Preset:
    if pipeline == "mjx" and name in ("hopper", "walker2d"):
        return dict(_WALKERS_ON_MJX)
    return dict(_TUNED.get(name, SHORT))


def reference(name: str) -> Preset:
    return {"encoder_mlp_layers": (512, 256, 128)} if name == "humanoid" else {}
