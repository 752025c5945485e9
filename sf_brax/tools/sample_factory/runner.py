"""This module builds Sample Factory's config from ours, and runs its unmodified runner."""

import contextlib
import logging
import os
from collections.abc import Callable
from typing import Any

from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.cfg.arguments import default_cfg
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner

from sf_brax.hardware.system import end_with
from sf_brax.processes.signals import StopRequest, deaf_children
from sf_brax.supervisor.plan import Plan
from sf_brax.tools.sample_factory.envs import BATCHED, Factory

_LEAST_HEARTBEAT_SECONDS = 180  # its components beat every 20 s, and not during an update


class _TiedFactory(Factory):
    """Each process that receives this factory dies with the runner's, and so stops writing."""

    def __init__(self, runner: int) -> None:
        super().__init__()
        self._runner = runner
        if os.getppid() == runner:
            end_with(runner)

    def __reduce__(self) -> tuple[Any, ...]:
        return _TiedFactory, (self._runner,)


class _Stopper(AlgoObserver):  # type: ignore[misc]
    """Sample Factory does not save on a signal. It does when its time is up."""

    def __init__(self, stop: StopRequest, started: Callable[[], None]) -> None:
        self._stop, self._started = stop, started

    def on_start(self, runner: Any) -> None:
        self._started()

    def on_training_step(self, runner: Any, iteration: int) -> None:
        if self._stop.signal:
            runner.cfg.train_for_seconds = -1


def sample_factory_values(plan: Plan) -> dict[str, Any]:
    config = plan.config
    values = config.to_json_values()
    values |= {k: list(v) for k, v in values.items() if isinstance(v, tuple)}
    patience = max(config.report.heartbeat_reporting_interval, _LEAST_HEARTBEAT_SECONDS)
    sequences = config.batch.rollout if config.returns.with_vtrace else config.sequence_length
    return values | {
        **BATCHED,
        "restart_behavior": "resume",  # the folder has already been made ready
        "seed": (config.run.seed or 0) % 2**32,
        "device": "gpu" if plan.on_gpu else "cpu",
        "actor_worker_gpus": values["actor_worker_gpus"] if plan.on_gpu else [],
        "env_gpu_actions": plan.on_gpu,
        "env_gpu_observations": plan.on_gpu,
        "num_workers": max(config.placement.num_workers, config.population.num_policies),
        "recurrence": sequences,
        "heartbeat_reporting_interval": patience,
        "set_workers_cpu_affinity": False,
        "decorrelate_experience_max_seconds": 0,
        "decorrelate_envs_on_one_worker": False,
    }


def run(plan: Plan, stop: StopRequest, restore_config: Callable[[], None]) -> bool:
    """Run, and tell if it ended well. `restore_config` is called once it has written its own."""
    values, cfg = sample_factory_values(plan), default_cfg()
    vars(cfg).update(values, cli_args=values)
    register_env(cfg.env, _TiedFactory(os.getpid()))
    logging.disable(logging.WARNING)  # it would list every setting that our config.json lacks
    try:
        _, runner = make_runner(cfg)
    finally:
        logging.disable(logging.NOTSET)
    try:
        with deaf_children():
            if runner.init():
                return False
    finally:
        restore_config()
    with contextlib.ExitStack() as starting:
        starting.enter_context(deaf_children())
        runner.register_observer(_Stopper(stop, starting.close))
        return not runner.run()
