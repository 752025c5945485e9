"""Learning settings per env, as changes to the reference settings in `settings`."""

from typing import Any

_TUNED: dict[str, Any] = {"num_epochs": 2, "num_batches_per_epoch": 16, "batch_size": 4096}
_TUNED_BY_ENV: dict[str, dict[str, Any]] = {}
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
