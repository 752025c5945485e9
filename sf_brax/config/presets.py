"""Learning settings per env, as changes to the reference settings in `settings`."""

from typing import Any

from sf_brax.config import env_names, playground
from sf_brax.config.env_spec import OWN_PIPELINE, OWN_TIME_LIMIT

# A small network gets through more frames in the same time. With a short horizon walker2d settles
# for a lunge and a fall, hence the long rollouts and the high discount.
_LONG: dict[str, Any] = {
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
_SHORT: dict[str, Any] = _LONG | {
    "rollout": 16,
    "num_epochs": 4,
    "num_batches_per_epoch": 16,
    "batch_size": 2048,
    "gamma": 0.98,
    "gae_lambda": 0.95,
    "initial_stddev": 0.5,
    "exploration_loss_coeff": 0.0,
    "lr_schedule_kl_threshold": 0.025,
}
_TUNED: dict[str, dict[str, Any]] = {
    # Wide noise costs ant more than staying alive earns, and it then learns to end its episodes.
    "ant": _SHORT
    | {"initial_stddev": 0.4, "num_epochs": 3, "lr_schedule_kl_threshold": 0.016}
    | {"num_batches_per_epoch": 8, "batch_size": 4096},
    # Without a bonus, halfcheetah's noise dies out on a slow gait.
    "halfcheetah": _SHORT
    | {"num_epochs": 5, "initial_stddev": 0.7, "exploration_loss_coeff": 0.01},
    # With a long horizon, hopper prefers standing still.
    "hopper": _LONG
    | {"rollout": 32, "batch_size": 2048, "gamma": 0.99, "gae_lambda": 0.95}
    | {"exploration_loss_coeff": 0.005, "lr_adaptive_max": 0.004},
    "humanoidstandup": _LONG,
    # A stroke pays off only seconds later.
    "swimmer": _LONG
    | {"rollout": 128, "num_batches_per_epoch": 64, "gamma": 0.9995, "gae_lambda": 0.995}
    | {"lr_schedule_kl_threshold": 0.03},
    "walker2d": _LONG,
}
# MuJoCo's physics costs more than learning, so fewer agents make more updates from its frames.
_ON_MJX: dict[str, Any] = _LONG | {
    "env_agents": 512,
    "num_epochs": 4,
    "num_batches_per_epoch": 16,
    "batch_size": 2048,
    "gamma": 0.995,
    "gae_lambda": 0.95,
    "initial_stddev": 0.7,
}
_TUNED_BY_PIPELINE = {("hopper", "mjx"): _ON_MJX, ("walker2d", "mjx"): _ON_MJX}
# Python steps these one by one, so frames are dear, and each is trained on many times.
_GYMNASIUM_SIZES: dict[str, Any] = {"env_agents": 16, "episode_length": OWN_TIME_LIMIT}
_GYMNASIUM: dict[str, Any] = {
    "train_for_env_steps": 500_000,
    "save_best_after": 50_000,
    # Episodes of a fixed length run in step. A batch that shows only one part of them, such as a
    # pendulum that is already up, makes the policy forget the rest.
    "rollout": 256,
    "shuffle_minibatches": True,
    "num_epochs": 8,
    "num_batches_per_epoch": 8,
    "batch_size": 512,
    "lr_adaptive_max": 0.001,
    "exploration_loss_coeff": 0.005,
    "gamma": 0.98,
    "reward_scale": 1.0,
    "lr_schedule_kl_threshold": 0.016,
    "encoder_mlp_layers": (64, 64),
}
_REFERENCE_BY_ENV: dict[str, dict[str, Any]] = {"humanoid": {"encoder_mlp_layers": (512, 256, 128)}}
_PIPELINES = {"swimmer": "generalized"}

# Every setting that a preset decides, whether or not it changes the default.
LEARNING_GROUPS = ("batch", "returns", "loss", "optimiser", "model")


def default_pipeline(env: str) -> str:
    if playground.is_env(env):
        return playground.default_pipeline(env)
    if env_names.is_own(env) or env_names.is_gymnasium(env):
        return OWN_PIPELINE
    return _PIPELINES.get(env, "positional")


def preset_values(preset: str, env: str, pipeline: str) -> dict[str, Any]:
    if playground.is_env(env):
        return playground.preset_values(preset, env)
    if env_names.is_gymnasium(env):
        return _GYMNASIUM_SIZES | ({} if preset == "reference" else _GYMNASIUM)
    if preset == "reference":
        return dict(_REFERENCE_BY_ENV.get(env, {}))
    return dict(_TUNED_BY_PIPELINE.get((env, pipeline)) or _TUNED.get(env, _SHORT))
