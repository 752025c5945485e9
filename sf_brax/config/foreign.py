"""Sample Factory's flags that are not settings here. None is ignored in silence."""

from typing import Any

from sf_brax.errors import UsageError

# Features that are not built. Each flag is accepted with the value that turns its feature off.
# `config.json` records those values, so that Sample Factory builds the same model from it.
FIXED: dict[str, Any] = {
    "optimizer": "adam",
    "exploration_loss": "entropy",
    "env_frameskip": 1,
    "env_framestack": 1,
    "num_envs_per_worker": 1,
}
_INSTEAD = {"env_frameskip": "--action_repeat", "num_envs_per_worker": "--env_agents"}

_NO_EFFECT = {
    "agents are always stepped as one batch, on the chosen device": (
        "batched_sampling worker_num_splits env_gpu_actions env_gpu_observations"
        " decorrelate_experience_max_seconds decorrelate_envs_on_one_worker use_env_info_cache"
        " use_record_episode_statistics episode_counter"
    ),
    "observations are one flat vector": (
        "encoder_conv_architecture encoder_conv_mlp_layers pixel_format normalize_input_keys"
        " summaries_use_frameskip eval_env_frameskip"
    ),
    "processes tune themselves": (
        "set_workers_cpu_affinity force_envs_single_thread default_niceness benchmark"
    ),
    "components beat many times a second": "heartbeat_interval",
    "it belongs to sf_brax.enjoy": "brax_render_res",
    "every env has one agent": "pbt_mix_policies_in_one_env",
}
NO_EFFECT = {name: reason for reason, names in _NO_EFFECT.items() for name in names.split()}


def check_fixed(name: str, value: Any) -> None:
    """Refuse a flag that asks for a feature that is not built."""
    wanted = FIXED[name]
    if str(value).lower().removesuffix(".0") != str(wanted).lower():
        fix = f"Use {_INSTEAD[name]}." if name in _INSTEAD else f"Only --{name}={wanted} works."
        raise UsageError(f"--{name}={value} is not supported by sf_brax. {fix}")
