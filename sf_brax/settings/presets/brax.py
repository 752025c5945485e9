"""These are the presets of Brax's envs."""

from sf_brax.settings.presets.preset import Preset, Table, curriculum

# Left to itself, walker2d leans forwards and bounces on stiff legs, at 4.5 m/s. Kept low and
# leaning back, it mostly learns to bend its knees and run. At their last points, in millions of
# frames, the ranges are the task's own.
_LOW_AND_BACK = {
    "healthy_z_range": ((2, [0.55, 1.27]), (5, [0.8, 1.27]), (8, [0.8, 1.3]), (12, "1x")),
    "healthy_angle_range": ((8, [-1, 0.05]), (12, "1x")),
}


_SHORT, _SMALL = ("short_horizon_on_gpu",), ("small_body_on_gpu",)
# The long horizon's batches already have a GPU's size.
PRESETS = {
    "ant": Preset(("short_horizon", "ant"), gpu=_SHORT),
    "halfcheetah": Preset(("short_horizon", "halfcheetah"), gpu=_SHORT),
    "hopper": Preset(("long_horizon", "hopper")),
    "hopper on mjx": Preset(("planar_on_mjx",), gpu=("planar_on_gpu",)),
    "humanoid": Preset(("short_horizon",), ("humanoid_reference",), _SHORT),
    "humanoidstandup": Preset(("long_horizon",)),
    "inverted_double_pendulum": Preset(("small_body", "pole", "two_poles"), gpu=_SMALL),
    "inverted_pendulum": Preset(("small_body", "pole"), gpu=_SMALL),
    "pusher": Preset(("small_body", "arm", "pusher"), gpu=(*_SMALL, "pusher_on_gpu")),
    "reacher": Preset(("small_body", "arm", "reacher"), gpu=_SMALL),
    "swimmer": Preset(("small_body", "swimmer"), gpu=("swimmer_on_gpu",)),
    "walker2d": Preset(("long_horizon",)),
    "walker2d on mjx": Preset(("planar_on_mjx", "walker2d_on_mjx"), gpu=("planar_on_gpu",)),
}
TABLES: dict[str, Table] = {
    # A small network gets through more frames in the same time. With a short horizon walker2d
    # settles for a lunge and a fall, hence the long rollouts and the high discount.
    "long_horizon": {
        "rollout": 64,
        "num_epochs": 3,
        "num_batches_per_epoch": 32,
        "batch_size": 4096,
        "gamma": 0.997,
        "gae_lambda": 0.97,
        "exploration_loss_coeff": 0.001,
        "lr_schedule_kl_threshold": 0.016,
        "encoder_mlp_layers": (128, 64),
    },
    # As for the robots: SOAP, a critic of its own, and a rate that decays.
    "planar_on_mjx": {
        "env_agents": 256,
        "rollout": 64,
        "num_epochs": 2,
        "num_batches_per_epoch": 4,
        "batch_size": 4096,
        "shuffle_minibatches": True,
        "stagger_episodes": True,
        "encoder_mlp_layers": (64, 64),
        "norm_layer": "layer_norm",
        "actor_critic_share_weights": False,
        "gamma": 0.993,
        "initial_stddev": 0.5,
        "value_loss_coeff": 1.0,
        "exploration_loss_coeff": 0.007,
        "with_soap": True,
        "adam_beta2": 0.99,
        "adam_eps": 1e-8,
        "lr_schedule": "constant",
        "learning_rate": 1e-3,
        "anneal_half_life": 12_000_000,
    },
    "walker2d_on_mjx": {"initial_stddev": 1.0, **curriculum(_LOW_AND_BACK)},
    # With 4,096 agents and rollouts of 8, walker2d ends on a slower gait.
    "planar_on_gpu": {"env_agents": 2048, "rollout": 16, "num_batches_per_epoch": 8},
    # With a long horizon, hopper prefers standing still.
    "hopper": {
        "rollout": 32,
        "batch_size": 2048,
        "gamma": 0.99,
        "gae_lambda": 0.95,
        "exploration_loss_coeff": 0.005,
        "lr_adaptive_max": 0.004,
    },
    # Wide noise costs ant more than staying alive earns, and it then learns to end its episodes.
    "ant": {
        "initial_stddev": 0.4,
        "num_epochs": 3,
        "lr_schedule_kl_threshold": 0.016,
        "num_batches_per_epoch": 8,
        "batch_size": 4096,
    },
    # Without a bonus, halfcheetah's noise dies out on a slow gait.
    "halfcheetah": {"num_epochs": 5, "initial_stddev": 0.7, "exploration_loss_coeff": 0.01},
    "humanoid_reference": {"encoder_mlp_layers": (512, 256, 128)},
    # A pole that stays up teaches nothing more. Without a large bonus the noise then dies out, and
    # the policy drifts until it falls.
    "pole": {
        "gamma": 0.99,
        "initial_stddev": 0.5,
        "exploration_loss_coeff": 0.05,
        "learning_rate": 1e-3,
        "anneal_half_life": 2_000_000,
    },
    # Its cart creeps to the end of the rail in about 300 steps, which a shorter horizon misses.
    "two_poles": {"gamma": 0.997},
    # Effort costs an arm as much as distance does. Without a large bonus its noise dies out too
    # soon, and pusher's hand learns to hover beside the puck.
    "arm": {
        "gamma": 0.99,
        "reward_scale": 1.0,
        "continuous_tanh_scale": 1.2,
        "exploration_loss_coeff": 0.02,
    },
    "pusher": {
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
    "reacher": {"gae_lambda": 0.98, "initial_stddev": 0.3, "anneal_half_life": 8_000_000},
    "pusher_on_gpu": {"anneal_half_life": 8_000_000},
    # A stroke pays off only seconds later.
    "swimmer": {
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
    "swimmer_on_gpu": {"env_agents": 256, "anneal_half_life": 8_000_000},
}
