"""Sample Factory's APPO for a given time, with the settings of its Brax example.

Keeps the policy after each update in `--folder`, and prints `PEER_POLICY seconds frames path`. The
update under way when the time is up is finished. The shim is that of `sample_factory_appo`.
"""

import argparse
import sys
from pathlib import Path

import torch
from sample_factory.algo.runners.runner import AlgoObserver, Runner
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner

from benchmarks.clock import RunningClock
from benchmarks.peers.sample_factory_appo import BRAX_DEFAULTS, StockBrax

_BY_ENV = {"humanoid": ["--encoder_mlp_layers", "512", "256", "128"]}


class PolicyKeeper(AlgoObserver):
    def __init__(self, folder: Path, seconds: float) -> None:
        self._folder, self._seconds, self._clock = folder, seconds, RunningClock()

    def on_training_step(self, runner: Runner, training_iteration_since_resume: int) -> None:
        learner = runner.learners[0].learner
        path, seconds = self._folder / f"policy_{learner.env_steps}.pth", self._clock()
        torch.save({"model": learner.actor_critic.state_dict()}, path)
        print(f"PEER_POLICY {seconds:.0f} {learner.env_steps} {path}", flush=True)
        if seconds >= self._seconds:
            runner.cfg.train_for_env_steps = 0  # its own --train_for_seconds never fires


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", required=True)
    parser.add_argument("--seconds", type=float, default=900)
    parser.add_argument("--folder", type=Path, required=True)
    args = parser.parse_args()
    keeper = PolicyKeeper(args.folder, args.seconds)
    register_env(args.env, StockBrax)
    argv = [f"--env={args.env}", "--device=cpu", "--seed=1", "--restart_behavior=overwrite"]
    argv += [f"--train_dir={args.folder.parent}", f"--experiment={args.folder.name}"]
    argv += [*BRAX_DEFAULTS, *_BY_ENV.get(args.env, [])]
    _, runner = make_runner(parse_full_cfg(parse_sf_args(argv)[0], argv))
    runner.register_observer(keeper)
    if runner.init() or runner.run():
        sys.exit("Sample Factory failed")


if __name__ == "__main__":
    main()
