"""SAC's learning settings. An env's other presets are APPO's, so only their task carries over."""

from collections.abc import Mapping
from typing import Any

from sf_brax.config.settings import OPTIONS
from sf_brax.envs.registry import source_of
from sf_brax.envs.source import Preset

REQUIRED: Preset = {
    "tanh_actions": True,
    "adaptive_stddev": True,
    "lr_schedule": "constant",
    "normalize_returns": False,
    "use_rnn": False,
    "symmetry": False,
    "custom_encoder": None,
    "extra_loss": None,
    "with_pbt": False,
}
# Haarnoja et al., arXiv 1812.05905, appendix D. The rest of it is in the flags' defaults.
_PAPER: Preset = {
    "env_agents": 8,
    "rollout": 4,
    "batch_size": 256,
    "encoder_mlp_layers": (256, 256),
    "nonlinearity": "relu",
    "normalize_input": False,
    "reward_scale": 1.0,
    "adam_eps": 1e-8,
    "max_grad_norm": 0.0,
    "train_for_env_steps": 1_000_000,
    "save_best_after": 10_000,
}
# On a CPU an SGD step costs as much as a hundred frames, so steps are few and small. With layer
# norm one critic does not run away, and learns in half the time of two.
_TUNED: Preset = _PAPER | {
    "env_agents": 64,
    "rollout": 16,
    "stagger_episodes": True,
    "encoder_mlp_layers": (64, 64),
    "critic_mlp_layers": (128, 128),
    "norm_layer": "layer_norm",
    "normalize_input": True,
    "reward_scale": 0.1,
    "learning_rate": 1e-3,
    "updates_per_frame": 1 / 32,
    "actor_period": 2,
    "return_steps": 3,
    "num_critics": 1,
    "target_tau": 0.02,
    "initial_temperature": 0.003,
    "target_entropy": -0.5,
    "anneal_half_life": 2_000_000,
    "replay_warmup": 5000,
    "train_for_env_steps": 10_000_000,
    "save_best_after": 100_000,
}


def task_of(preset: Mapping[str, Any]) -> Preset:
    return {name: value for name, value in preset.items() if not OPTIONS[name].learning}


def for_env(preset: str, env: str) -> Preset:
    return REQUIRED | (_TUNED | source_of(env).sac_changes(env) if preset == "tuned" else _PAPER)
