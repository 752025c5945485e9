"""Sample Factory's APPO at its Brax defaults. Prints `PEER_FPS x`, with start-up left out.

Shim: its own Brax example needs a GPU and a Brax from before 0.9, so this file registers today's
stock Brax env with it. Flags are passed on to Sample Factory.
"""

import sys
import tempfile
import time

import gymnasium
import numpy as np
import torch
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner

from sf_brax.envs.libraries import import_brax_envs

BRAX_DEFAULTS = """--batched_sampling=True --num_workers=1 --num_envs_per_worker=1
--worker_num_splits=1 --serial_mode=True --async_rl=False --use_rnn=False --adaptive_stddev=False
--policy_initialization=torch_default --reward_scale=0.01 --max_grad_norm=1 --rollout=32
--batch_size=32768 --num_batches_per_epoch=2 --num_epochs=5 --ppo_clip_ratio=0.2 --ppo_clip_value=1
--value_loss_coeff=2 --exploration_loss_coeff=0 --nonlinearity=elu --encoder_mlp_layers 256 128 64
--learning_rate=3e-4 --lr_schedule=kl_adaptive_epoch --lr_schedule_kl_threshold=0.008
--lr_adaptive_max=2e-3 --shuffle_minibatches=False --gamma=0.99 --gae_lambda=0.95
--value_bootstrap=True --normalize_input=True --normalize_returns=True""".split()  # noqa: SIM905


class StockBrax(gymnasium.Env):
    num_agents = 2048

    def __init__(self, name, cfg=None, env_config=None, render_mode=None):
        env = import_brax_envs().create(name, batch_size=self.num_agents, backend="positional")
        import jax

        self._reset, self._step = jax.jit(env.reset), jax.jit(env.step)
        self._key = jax.random.PRNGKey(0)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (env.observation_size,))
        self.action_space = gymnasium.spaces.Box(-1, 1, (env.action_size,))

    def reset(self, **kwargs):
        self._state = self._reset(self._key)
        return torch.from_dlpack(self._state.obs), {}

    def step(self, action):
        state = self._state = self._step(self._state, np.asarray(action))
        arrays = (state.obs, state.reward, state.done, state.info["truncation"])
        obs, reward, done, truncated = map(torch.from_dlpack, arrays)
        return obs, reward, done.bool(), truncated.bool(), {}


class Stopwatch(AlgoObserver):
    def __init__(self):
        self.marks = {}

    def on_training_step(self, runner, training_iteration_since_resume):
        self.marks[training_iteration_since_resume] = time.monotonic()


def main() -> None:
    register_env("walker2d", StockBrax)
    with tempfile.TemporaryDirectory() as folder:
        argv = ["--env=walker2d", "--device=cpu", f"--train_dir={folder}", *BRAX_DEFAULTS]
        argv += [f"--train_for_env_steps={4 * 65536}", *sys.argv[1:]]
        cfg, runner = make_runner(parse_full_cfg(parse_sf_args(argv)[0], argv))
        runner.register_observer(stopwatch := Stopwatch())
        if runner.init() or runner.run():
            sys.exit("Sample Factory failed")
    first, last = min(stopwatch.marks), max(stopwatch.marks)
    frames = (last - first) * cfg.batch_size * cfg.num_batches_per_epoch
    print(f"PEER_FPS {frames / (stopwatch.marks[last] - stopwatch.marks[first]):.1f}")


if __name__ == "__main__":
    main()
