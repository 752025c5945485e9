"""Learning settings per env, as changes to the reference settings in `settings`."""

from typing import Any

# Chosen on walker2d. A short horizon rewards a lunge and a fall, hence the long rollouts and the
# high discount; and a small network gets through more frames in the same time.
_TUNED: dict[str, Any] = {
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
_TUNED_BY_ENV: dict[str, dict[str, Any]] = {
    # Wide noise costs ant more than staying alive earns, and it then learns to end its episodes.
    "ant": {
        "initial_stddev": 0.4,
        "exploration_loss_coeff": 0.0,
        "rollout": 16,
        "num_batches_per_epoch": 8,
        "gamma": 0.98,
        "gae_lambda": 0.95,
    },
}
_REFERENCE_BY_ENV: dict[str, dict[str, Any]] = {"humanoid": {"encoder_mlp_layers": (512, 256, 128)}}
_PIPELINES = {"swimmer": "generalized"}

# Every setting that a preset decides, whether or not it changes the default.
LEARNING_GROUPS = ("batch", "returns", "loss", "optimiser", "model")


def default_pipeline(env: str) -> str:
    return _PIPELINES.get(env, "positional")


def preset_values(preset: str, env: str) -> dict[str, Any]:
    if preset == "reference":
        return dict(_REFERENCE_BY_ENV.get(env, {}))
    return _TUNED | _TUNED_BY_ENV.get(env, {})
