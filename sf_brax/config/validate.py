"""Checks that settings fit each other."""

import logging
from collections.abc import Iterable, Iterator

from sf_brax.config.settings import Config
from sf_brax.errors import UsageError

log = logging.getLogger(__name__)
MAX_SGD_STEPS = 10_000  # per update; a CUDA graph holds them all
MAX_ROLLOUTS_PER_UPDATE = 1024


def _problems(config: Config) -> Iterator[str]:
    batch, placement, optimiser = config.batch, config.placement, config.optimiser
    sizes = f"--batch_size x --num_batches_per_epoch is {batch.samples:,}"
    rollout = f"--num_workers x --env_agents x --rollout ({config.samples_per_rollout:,})"
    if batch.samples % batch.rollout:
        yield f"{sizes}, and must be a multiple of --rollout ({batch.rollout})."
    elif not placement.async_rl and batch.samples % config.samples_per_rollout:
        yield f"{sizes}. With --async_rl=False it must be a multiple of {rollout}."
    if batch.samples > MAX_ROLLOUTS_PER_UPDATE * config.samples_per_rollout:
        yield f"{sizes}, and may be at most {MAX_ROLLOUTS_PER_UPDATE} times {rollout}."
    if batch.sgd_steps > MAX_SGD_STEPS:
        yield (
            f"--num_epochs x --num_batches_per_epoch is {batch.sgd_steps:,}, and may be at most "
            f"{MAX_SGD_STEPS:,}."
        )
    if placement.async_rl:
        updates = (placement.num_batches_to_accumulate - 1) * -(
            -config.samples_per_rollout // batch.samples
        )
        if placement.max_policy_lag <= (lag := updates * batch.sgd_steps):
            yield (
                f"Samples are up to {lag:,} SGD steps old with these batches, so "
                f"--max_policy_lag={placement.max_policy_lag} would discard them. Raise it, or "
                "pass --async_rl=False."
            )
    if placement.separate_inference and placement.serial_mode:
        yield "--separate_inference needs its own process, so it excludes --serial_mode=True."
    if not placement.actor_worker_gpus:
        yield "--actor_worker_gpus needs at least one GPU. For the CPU, pass --device=cpu."
    if placement.separate_inference and any(placement.actor_worker_gpus):
        yield "With --separate_inference, every worker must be on GPU 0 (--actor_worker_gpus=0)."
    if placement.policy_workers_per_policy > 1 and not placement.separate_inference:
        yield "--policy_workers_per_policy above 1 needs --separate_inference=True."
    if placement.policy_workers_per_policy > placement.num_workers:
        yield "--policy_workers_per_policy may not exceed --num_workers."
    if optimiser.lr_adaptive_min > optimiser.lr_adaptive_max:
        yield (
            f"--lr_adaptive_min ({optimiser.lr_adaptive_min:g}) may not exceed --lr_adaptive_max "
            f"({optimiser.lr_adaptive_max:g})."
        )
    if config.env.action_repeat > config.env.episode_length:
        yield "--action_repeat may not exceed --episode_length."


def _population_problems(config: Config) -> Iterator[str]:
    population, workers = config.population, config.placement.num_workers
    if workers > 1 and workers % population.num_policies:
        yield (
            f"--num_workers ({workers}) is shared out evenly, so it must be a multiple of "
            f"--num_policies ({population.num_policies})."
        )
    if population.with_pbt and population.num_policies < 2:
        yield "--with_pbt needs --num_policies of at least 2."
    if population.with_pbt and population.pbt_perturb_min > population.pbt_perturb_max:
        yield "--pbt_perturb_min may not exceed --pbt_perturb_max."


def warn_of_idle_flags(config: Config, typed: Iterable[str]) -> None:
    switches = {"pbt": config.population.with_pbt, "wandb": config.wandb.with_wandb}
    for name in typed:
        if not switches.get(family := name.partition("_")[0], True):
            log.warning("--%s has no effect: it belongs to --with_%s.", name, family)


def validate(config: Config) -> None:
    """Raise one `UsageError` that lists every problem."""
    _ = config.env.spec
    if problems := [*_population_problems(config), *_problems(config.for_policy(0))]:
        raise UsageError(" ".join(problems))
