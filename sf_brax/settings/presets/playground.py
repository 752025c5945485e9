"""These are the presets of MuJoCo Playground's envs. Each starts from what Playground publishes."""

from sf_brax.envs.sources.playground.mirrors import MIRRORED
from sf_brax.envs.sources.playground.table import PUBLISHED, Published
from sf_brax.settings.presets.preset import Preset, Table, curriculum

_FOUR_LEGS = ("Go1", "Spot", "Barkour")
_TWO_LEGS = ("Apollo", "BerkeleyHumanoid", "G1", "H1", "Op3", "T1")
# A biped that steps in time learns to balance several times sooner. A cost on jerky actions then
# takes out the jitter that noisy sensors cause. At their last points, in millions of frames, the
# weights are the task's own.
_FIRST_STEPS = {
    "reward_config.scales.feet_phase": ((3, "5x"), (8, "1x")),
    "reward_config.scales.tracking_lin_vel": ((18, "2.5x"), (22, "1x")),
    "reward_config.scales.tracking_ang_vel": ((18, "3x"), (22, "1x")),
    "reward_config.scales.action_rate": ((2, "1x"), (6, -0.12), (18, -0.12), (22, "1x")),
}
# On rough ground the task's own weights narrow G1's stance until its feet meet, which ends the
# episode. A few million frames of them undo a good gait, so they return only as the run ends.
_UNTIL, _OWN = 149.7, (149.8, "1x")
_ROUGH_STEPS = {
    "reward_config.scales.feet_phase": ((10, "5x"), (24, "1x")),
    "reward_config.scales.tracking_lin_vel": ((_UNTIL, "3x"), _OWN),
    "reward_config.scales.tracking_ang_vel": ((_UNTIL, "4x"), _OWN),
    "reward_config.scales.action_rate": ((6, "1x"), (18, -0.12), (_UNTIL, -0.12), _OWN),
    "reward_config.scales.joint_deviation_hip": ((_UNTIL, "0x"), _OWN),
    "reward_config.scales.termination": ((30, "1x"), (60, "12x"), (_UNTIL, "12x"), _OWN),
}
_HAS_THOSE_TERMS = ("BerkeleyHumanoid", "G1", "T1")


def _task(published: Published) -> Table:
    values = {
        "train_for_env_steps": published.frames,
        "episode_length": published.episode_length,
        "action_repeat": published.action_repeat,
        "domain_randomization": published.randomised,
    }
    # On a CPU, one step of thousands of robots takes longer than the usual patience.
    return values | ({"heartbeat_reporting_interval": 300.0} if published.assets else {})


def _learning(published: Published) -> Table:
    """Put Brax's PPO in our flags. Where it joins rollouts in an update, ours is as long."""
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


def _preset(name: str) -> Preset:
    task, discount = (f"{name}_task", "action_range"), f"{name}_discount"
    reference = (*task, f"{name}_published")
    if not PUBLISHED[name].assets:
        # The published updates are sized for a GPU: a million frames, and a critic of 5 x 256.
        kind = "many_joints" if name.startswith("Humanoid") else ""
        return Preset((*task, "small_body", discount), reference, ("small_body_on_gpu",), kind)
    # Arms and hands have as many joints to learn as a biped, and a horizon of their own.
    body = "quadruped" if name.startswith(_FOUR_LEGS) else "biped"
    tuned, gpu = [*reference, "robot", body], ["robot_on_gpu", f"{body}_on_gpu"]
    if not name.startswith(_FOUR_LEGS + _TWO_LEGS):
        tuned.append(discount)
    if name.startswith(MIRRORED):
        tuned.append("symmetry")
    if name == "G1JoystickRoughTerrain":
        tuned, gpu = [*tuned, "rough_ground"], ["robot_on_gpu", "rough_ground_on_gpu"]
    elif name.startswith(_HAS_THOSE_TERMS):
        tuned.append("first_steps")
        gpu.append("first_steps_on_gpu")
    return Preset(tuple(tuned), reference, tuple(gpu), kind="many_joints")


PRESETS = {name: _preset(name) for name in PUBLISHED}
TABLES: dict[str, Table] = {
    **{f"{name}_task": _task(env) for name, env in PUBLISHED.items()},
    **{f"{name}_published": _learning(env) for name, env in PUBLISHED.items()},
    **{f"{name}_discount": {"gamma": env.gamma} for name, env in PUBLISHED.items()},
    "action_range": {
        "clamp_actions": True,  # Playground's own policies end in a tanh
        "max_stddev": 1.0,  # noise beyond the clamp is free, so an entropy bonus would grow it
    },
    # With less noise at first, Go1 learns to stand still. With more, its penalties outweigh its
    # reward, which the env then clips to 0. If the noise stays, the gait leans on it, and falls
    # without it.
    "quadruped": {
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
    },
    "biped": {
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
    },
    "symmetry": {"symmetry": True},
    "first_steps": curriculum(_FIRST_STEPS),
    # With a biped's networks it tracks worse. A longer horizon makes it fall less, and sway more.
    "rough_ground": {
        "train_for_env_steps": 150_000_000,
        "env_agents": 2048,
        "batch_size": 8192,
        "encoder_mlp_layers": (256, 128),
        "critic_mlp_layers": (256, 128),
        "gamma": 0.98,
        "exploration_loss_coeff": 0.002,
        "anneal_half_life": 30_000_000,
        **curriculum(_ROUGH_STEPS),
    },
    # On a GPU an update has more frames: a third more for a quadruped, and four times as many for
    # a biped.
    "quadruped_on_gpu": {"anneal_half_life": 8_000_000},
    "biped_on_gpu": {"anneal_half_life": 18_000_000},
    "first_steps_on_gpu": curriculum(_FIRST_STEPS, stretch=2),
    # With the CPU's minibatches it takes as many steps for its frames, so the schedules stay.
    "rough_ground_on_gpu": {"env_agents": 8192, "batch_size": 8192},
}
