"""Learning settings for MuJoCo Playground's envs."""

from typing import Any

from sf_brax.envs.sources.playground.table import PUBLISHED, Published

# The control suite's published updates are sized for a GPU: a million frames each, and 16 passes
# through a critic of 5 x 256. These are for a CPU. Their rollouts stay long: all episodes start
# together, and with short ones the walker forgets how to get up before it next has to.
_TUNED_CONTROL: dict[str, Any] = {
    "env_agents": 64,
    "rollout": 512,
    "num_epochs": 4,
    "num_batches_per_epoch": 16,
    "batch_size": 2048,
    "shuffle_minibatches": True,
    "encoder_mlp_layers": (128, 64),
    "actor_critic_share_weights": False,
    "lr_adaptive_max": 1e-3,
    "exploration_loss_coeff": 0.002,
    "lr_schedule_kl_threshold": 0.02,
}
# With less noise, a lower lambda or a lower rate, Go1 learns to stand still, or to walk only
# backwards. With more noise, its penalties outweigh its reward, which the env then clips to 0.
_TUNED_GO1: dict[str, Any] = {
    "env_agents": 1024,
    "rollout": 24,
    "num_epochs": 2,
    "num_batches_per_epoch": 12,
    "batch_size": 2048,
    "encoder_mlp_layers": (128, 64, 64),
    "critic_mlp_layers": (128, 64),
    "gamma": 0.98,
    "gae_lambda": 0.93,
    "learning_rate": 7e-4,
    "exploration_loss_coeff": 0.02,
    "ppo_clip_ratio": 0.2,
    "value_loss_coeff": 1.0,
    "initial_stddev": 0.5,
    "max_stddev": 0.5,
    "continuous_tanh_scale": 1.0,  # so that no mean can hide beyond the clamp
}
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


def for_env(preset: str, name: str) -> dict[str, Any]:
    published = PUBLISHED[name]
    if preset == "tuned" and not published.assets:
        return _task(published) | _TUNED_CONTROL | {"gamma": min(published.gamma, 0.99)}
    tuned = _TUNED_GO1 if preset == "tuned" and name.startswith("Go1Joystick") else {}
    return _task(published) | _learning(published) | tuned
