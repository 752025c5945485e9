"""Learning settings for MuJoCo Playground's envs."""

import json
from typing import Any

from sf_brax.config.registry import APPO, SAC
from sf_brax.envs.sources.playground.mirrors import MIRRORED
from sf_brax.envs.sources.playground.table import PUBLISHED, Published
from sf_brax.envs.sources.small import SMALL_BODY

# Where a body must first find out how to get up, replayed frames win. Elsewhere more frames do.
_LEARNT_SOONER_BY_SAC = ("Hopper", "Humanoid", "WalkerStand", "WalkerWalk")
_SAC_HUMANOID: dict[str, Any] = {
    "encoder_mlp_layers": (128, 128),
    "critic_mlp_layers": (256, 128),
    "nonlinearity": "swish",
    "gamma": 0.98,
    "updates_per_frame": 1 / 64,
    "target_tau": 0.05,
    "initial_temperature": 0.001,
    "target_entropy": -1.0,
    "anneal_half_life": 16_000_000,
    "train_for_env_steps": 60_000_000,
}
ROBOT: dict[str, Any] = {
    "num_epochs": 2,
    "batch_size": 2048,
    "with_soap": True,
    "adam_beta2": 0.99,
    "adam_eps": 1e-8,
    "max_grad_norm": 1.0,
    "value_loss_coeff": 1.0,
    "initial_stddev": 0.5,
    "max_stddev": 0.5,
    "continuous_tanh_scale": 1.0,  # so that no mean can hide beyond the clamp
}
# With less noise at first, Go1 learns to stand still. With more, its penalties outweigh its reward,
# which the env then clips to 0. If the noise stays, the gait leans on it, and falls without it.
_QUADRUPED = ROBOT | {
    "env_agents": 1024,
    "rollout": 24,
    "num_batches_per_epoch": 12,
    "encoder_mlp_layers": (128, 64, 64),
    "critic_mlp_layers": (128, 64),
    "gamma": 0.98,
    "gae_lambda": 0.93,
    "ppo_clip_ratio": 0.2,
    "learning_rate": 2.5e-3,
    "exploration_loss_coeff": 0.03,
    "anneal_half_life": 6_000_000,
}
_BIPED = ROBOT | {
    "env_agents": 512,
    "rollout": 16,
    "num_batches_per_epoch": 4,
    "encoder_mlp_layers": (128, 128),
    "critic_mlp_layers": (128, 128),
    "gamma": 0.97,
    "gae_lambda": 0.8,
    "ppo_clip_ratio": 0.25,
    "learning_rate": 1.2e-3,
    "exploration_loss_coeff": 0.003,
    "anneal_half_life": 9_000_000,
}
_FOUR_LEGS = ("Go1", "Spot", "Barkour")
_TWO_LEGS = ("Apollo", "BerkeleyHumanoid", "G1", "H1", "Op3", "T1")
# A biped that steps in time learns to balance several times sooner. A cost on jerky actions then
# takes out the jitter that noisy sensors cause. At their last points, in millions of frames, the
# weights are the task's own.
_FIRST_STEPS = {
    "feet_phase": ((3, "5x"), (8, "1x")),
    "tracking_lin_vel": ((18, "2.5x"), (22, "1x")),
    "tracking_ang_vel": ((18, "3x"), (22, "1x")),
    "action_rate": ((2, "1x"), (6, -0.12), (18, -0.12), (22, "1x")),
}
_HAS_THOSE_TERMS = ("BerkeleyHumanoid", "G1", "T1")
_GPU_AGENTS, _GPU_SLOWER, _GPU_LAYERS = 4096, 4, (256, 256, 128)
ACTION_RANGE: dict[str, Any] = {
    "clamp_actions": True,  # Playground's own policies end in a tanh
    "max_stddev": 1.0,  # noise beyond the clamp is free, so an entropy bonus would grow it
}


def _task(published: Published) -> dict[str, Any]:
    values = {
        "train_for_env_steps": published.frames,
        "episode_length": published.episode_length,
        "action_repeat": published.action_repeat,
        "domain_randomization": published.randomised,
        **ACTION_RANGE,
    }
    # On a CPU, one step of thousands of robots takes longer than the usual patience.
    return values | ({"heartbeat_reporting_interval": 300.0} if published.assets else {})


def _learning(published: Published) -> dict[str, Any]:
    """Brax's PPO in our flags. Where it joins several rollouts in an update, ours is as long."""
    batch_size = published.minibatch_rollouts * published.rollout
    return {
        "env_agents": published.agents,
        "rollout": batch_size * published.minibatches // published.agents,
        "batch_size": batch_size,
        "num_batches_per_epoch": published.minibatches,
        "num_epochs": published.epochs,
        "shuffle_minibatches": True,
        "gamma": published.gamma,
        "reward_scale": published.reward_scale,
        "learning_rate": published.learning_rate,
        "lr_schedule": "constant",
        "exploration_loss_coeff": published.entropy,
        "ppo_clip_ratio": published.clip,
        "value_loss_coeff": 0.25,
        "max_grad_norm": published.max_grad_norm,
        "encoder_mlp_layers": published.actor,
        "critic_mlp_layers": published.critic,
        "critic_obs": published.critic_obs,
        "actor_critic_share_weights": False,
        "initial_stddev": 0.7,  # Brax starts at softplus(0)
    }


def _curriculum(name: str, stretch: int) -> dict[str, Any]:
    if not name.startswith(_HAS_THOSE_TERMS):
        return {}
    points = {
        f"reward_config.scales.{term}": [[at * stretch * 10**6, value] for at, value in marks]
        for term, marks in _FIRST_STEPS.items()
    }
    last = max(marks[-1][0] for marks in points.values())
    return {"env_schedule": json.dumps(points, sort_keys=True), "save_best_after": last}


def _tuned_robot(name: str) -> dict[str, Any]:
    """Arms and hands have as many joints to learn as a biped, and a horizon of their own."""
    values = _QUADRUPED if name.startswith(_FOUR_LEGS) else _BIPED
    if not name.startswith(_FOUR_LEGS + _TWO_LEGS):
        values = values | {"gamma": PUBLISHED[name].gamma}
    return values | {"symmetry": name.startswith(MIRRORED)} | _curriculum(name, 1)


def for_env(preset: str, name: str) -> dict[str, Any]:
    published = PUBLISHED[name]
    if preset == "tuned" and not published.assets:
        # The published updates are sized for a GPU: a million frames, and a critic of 5 x 256.
        return _task(published) | SMALL_BODY | {"gamma": published.gamma}
    tuned = _tuned_robot(name) if preset == "tuned" else {}
    return _task(published) | _learning(published) | tuned


def best_algorithm(name: str) -> str:
    return SAC if name.startswith(_LEARNT_SOONER_BY_SAC) else APPO


def for_sac(name: str) -> dict[str, Any]:
    """Robots have about as many joints as the control suite's humanoid."""
    return _SAC_HUMANOID if name.startswith("Humanoid") or PUBLISHED[name].assets else {}


def for_a_gpu(name: str) -> dict[str, Any]:
    """More agents and wider networks. An update has more frames, so the schedules take more too."""
    if not PUBLISHED[name].assets:
        return {}
    small = _tuned_robot(name)
    return _curriculum(name, _GPU_SLOWER) | {
        "env_agents": _GPU_AGENTS,
        "num_epochs": 4,
        "batch_size": _GPU_AGENTS * small["rollout"] // small["num_batches_per_epoch"],
        "encoder_mlp_layers": _GPU_LAYERS,
        "critic_mlp_layers": _GPU_LAYERS,
        "learning_rate": small["learning_rate"] / 2,
        "anneal_half_life": small["anneal_half_life"] * _GPU_SLOWER,
    }
