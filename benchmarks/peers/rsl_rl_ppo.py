"""rsl_rl's PPO on `mujoco.batch`, with a joystick's model and our preset's networks and batches.

Prints `PEER_FPS x`, for the updates after the first. The peer is spared most of the task: its
observations are slices of the state, its reward is one term, and nothing is noisy or randomised.
Needs: pip install rsl-rl-lib==6.1.0
"""

import argparse
import time
from typing import Any

import numpy as np
import torch
from mujoco.batch import Batch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from sf_brax.config.settings import Config
from sf_brax.envs.prepare import prepare
from sf_brax.envs.shape import EnvShape
from sf_brax.envs.sources.playground.loading import stock_env
from sf_brax.envs.specify import env_spec
from sf_brax.hardware.limits import usable_cores
from sf_brax.kernel.target import host_cpu
from sf_brax.settings.resolve import resolve


class Robots(VecEnv):
    def __init__(self, env: Any, shape: EnvShape, config: Config) -> None:
        self.num_envs, self.num_actions = config.env.env_agents, shape.action_size
        self.max_episode_length, self.device, self.cfg = config.env.episode_length, "cpu", {}
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.int64)
        self._env, self._shape, self._start = env, shape, np.array(env._init_q)
        self._batch = Batch(env.mj_model, self.num_envs, usable_cores())
        self._qpos, self._qvel, self._ctrl = map(self._batch.bind, ("qpos", "qvel", "ctrl"))
        self._qpos[:] = self._start

    def get_observations(self) -> TensorDict:
        state = torch.from_numpy(np.hstack([self._qpos[:, 2:], self._qvel])).float().repeat(1, 4)
        sizes = {"state": self._shape.actor_obs_size, "privileged": self._shape.privileged_size}
        return TensorDict({name: state[:, :size] for name, size in sizes.items()}, [self.num_envs])

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict]:
        self._ctrl[:] = (
            self._start[7:] + self._env._config.action_scale * actions.clamp(-1, 1).numpy()
        )
        self._batch.step(nstep=self._env.n_substeps)
        self.episode_length_buf += 1
        reward = torch.from_numpy(np.exp(-((self._qvel[:, 0] - 0.5) ** 2))).float()
        timed_out = self.episode_length_buf >= self.max_episode_length
        done = timed_out | torch.from_numpy((self._qpos[:, 4:6] ** 2).sum(1) > 0.5)  # upside down
        self._qpos[done.numpy()], self._qvel[done.numpy()] = self._start, 0
        self.episode_length_buf[done] = 0
        return self.get_observations(), reward, done, {"time_outs": timed_out}


def settings(config: Config) -> dict[str, Any]:
    network = {"class_name": "MLPModel", "obs_normalization": True}
    noise = {"class_name": "GaussianDistribution", "init_std": config.model.initial_stddev}
    return {
        "num_steps_per_env": config.batch.rollout,
        "save_interval": 10**9,
        "check_for_nan": False,
        "obs_groups": {"actor": ["state"], "critic": ["privileged"]},
        "actor": network
        | {"hidden_dims": config.model.encoder_mlp_layers, "distribution_cfg": noise},
        "critic": network | {"hidden_dims": config.model.critic_mlp_layers},
        "algorithm": {
            "class_name": "PPO",
            "num_learning_epochs": config.batch.num_epochs,
            "num_mini_batches": config.batch.num_batches_per_epoch,
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="Go1JoystickFlatTerrain")
    parser.add_argument("--updates", type=int, default=8)
    args = parser.parse_args()
    config = resolve({"env": args.env, "device": "cpu"})
    spec = env_spec(config.env)
    robots = Robots(stock_env(spec, "jax"), prepare(spec, "fused", host_cpu()).shape, config)
    torch.set_num_threads(usable_cores())
    runner = OnPolicyRunner(robots, settings(config))
    runner.learn(1)
    started = time.monotonic()
    runner.learn(args.updates)
    print(f"PEER_FPS {args.updates * config.batch.samples / (time.monotonic() - started):.1f}")


if __name__ == "__main__":
    main()
