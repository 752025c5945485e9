"""Checks that settings fit each other."""

import itertools
import logging
import math
from collections.abc import Iterable, Iterator

from sf_brax.config.registry import SAC
from sf_brax.config.settings import OPTIONS, Config
from sf_brax.envs import sac_presets, schedule
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError, suggestion
from sf_brax.runs import own_files

log = logging.getLogger(__name__)
MAX_SGD_STEPS = 10_000  # per update; a CUDA graph holds them all
MAX_ROLLOUTS_PER_UPDATE = 1024


def _ppo_problems(config: Config) -> Iterator[str]:
    batch, placement = config.batch, config.placement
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
    if config.model.tanh_actions:
        yield f"--tanh_actions needs --algo={SAC}."


def _sac_problems(config: Config) -> Iterator[str]:
    sac, frames, values = config.sac, config.batch.samples, config.to_json_values()
    if not sac.actor_period <= (steps := sac.sgd_steps(frames)) <= MAX_SGD_STEPS:
        yield (
            f"--updates_per_frame={sac.updates_per_frame:g} gives the {frames:,} frames of an "
            f"update {steps:,} SGD steps. They must be from --actor_period ({sac.actor_period}) to "
            f"{MAX_SGD_STEPS:,}. Change it, --env_agents or --rollout."
        )
    if sac.replay_size < max(frames, sac.replay_warmup):
        yield (
            f"--replay_size ({sac.replay_size:,}) must be at least --replay_warmup "
            f"({sac.replay_warmup:,}), and the {frames:,} frames of an update."
        )
    if sac.return_steps > config.batch.rollout:
        yield f"--return_steps may not exceed --rollout ({config.batch.rollout})."
    for name, needed in sac_presets.REQUIRED.items():
        if values[name] != needed:
            yield f"--algo={SAC} needs --{name}={needed}."


def _problems(config: Config) -> Iterator[str]:
    batch, placement, optimiser = config.batch, config.placement, config.optimiser
    is_sac = config.loss.algo == SAC
    sizes = "--update_frames" if is_sac else "--batch_size x --num_batches_per_epoch"
    sizes += f" is {batch.samples:,}"
    rollout = f"--num_workers x --env_agents x --rollout ({config.samples_per_rollout:,})"
    if batch.samples % batch.rollout:
        yield f"{sizes}, and must be a multiple of --rollout ({batch.rollout})."
    elif not placement.async_rl and batch.samples % config.samples_per_rollout:
        yield f"{sizes}. With --async_rl=False it must be a multiple of {rollout}."
    if batch.samples > MAX_ROLLOUTS_PER_UPDATE * config.samples_per_rollout:
        yield f"{sizes}, and may be at most {MAX_ROLLOUTS_PER_UPDATE} times {rollout}."
    yield from _sac_problems(config) if is_sac else _ppo_problems(config)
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
    if 0 < optimiser.max_stddev < config.model.initial_stddev and not config.model.adaptive_stddev:
        yield (
            f"--initial_stddev ({config.model.initial_stddev:g}) may not exceed --max_stddev "
            f"({optimiser.max_stddev:g})."
        )
    if config.env.action_repeat > config.env.episode_length:
        yield "--action_repeat may not exceed --episode_length."


def _sequence_problems(config: Config) -> Iterator[str]:
    batch, steps = config.batch, config.sequence_length
    if batch.recurrence == 0:
        yield "--recurrence must be at least 1, or -1 for the whole rollout."
    elif batch.rollout % steps or batch.batch_size % steps:
        yield (
            f"--use_rnn trains on sequences of --recurrence ({steps}) steps, which must divide "
            f"both --rollout ({batch.rollout}) and --batch_size ({batch.batch_size:,}). "
            f"--recurrence={math.gcd(steps, batch.rollout, batch.batch_size)} does."
        )


def _population_problems(config: Config) -> Iterator[str]:
    population, workers = config.population, config.placement.num_workers
    if workers > 1 and workers % population.num_policies:
        yield (
            f"--num_workers ({workers}) is shared out evenly, so it must be a multiple of "
            f"--num_policies ({population.num_policies})."
        )
    objective, usual = population.pbt_target_objective, ("true_objective", "reward", "len")
    if objective not in usual and not objective.startswith("env/"):
        yield (
            f"--pbt_target_objective must be one of {', '.join(usual)} or env/NAME, not "
            f"{objective!r}.{suggestion(objective, usual)}"
        )
    if population.with_pbt and population.num_policies < 2:
        yield "--with_pbt needs --num_policies of at least 2."
    if population.with_pbt and population.pbt_perturb_min > population.pbt_perturb_max:
        yield "--pbt_perturb_min may not exceed --pbt_perturb_max."


def _idle_flags(config: Config) -> Iterator[tuple[str, str]]:
    """The flags that do nothing with these settings, and why."""
    model, placement, values = config.model, config.placement, config.to_json_values()
    for name, option in OPTIONS.items():
        if option.needs and not values[option.needs]:
            yield name, f"it belongs to --{option.needs}"
        if option.only_for == SAC != config.loss.algo:
            yield name, f"it belongs to --algo={SAC}"
    if config.batch.recurrence > 1 and not model.use_rnn:
        yield "recurrence", "it belongs to --use_rnn"
    if config.returns.with_vtrace:
        yield "gae_lambda", "--with_vtrace replaces GAE"
    if model.adaptive_stddev and model.continuous_tanh_scale:
        yield "continuous_tanh_scale", "with --adaptive_stddev, means are not squashed"
    if placement.precision == "bf16" and (config.own_code or model.use_rnn):
        yield "precision", "RNNs and your own code learn in 32 bits"
    is_by_torch = placement.device == "gpu" or placement.learner_engine != "fused"
    if placement.precision == "bf16" and config.loss.algo == SAC and is_by_torch:
        yield "precision", f"{SAC} has bf16 only in a CPU's fused learner"
    if model.adaptive_stddev:
        yield "max_stddev", "it does not bound --adaptive_stddev"
    if model.custom_encoder:
        yield "encoder_mlp_layers", "--custom_encoder replaces them"
    if model.symmetry and not model.is_tied:
        yield "symmetry", "neither --custom_encoder nor --obs_subtract_mean can be mirrored"
    if model.critic_mlp_layers and model.actor_critic_share_weights:
        yield "actor_critic_share_weights", "--critic_mlp_layers gives the critic its own"


def warn_of_idle_flags(config: Config, typed: Iterable[str]) -> None:
    for name, (idle, reason) in itertools.product(typed, _idle_flags(config)):
        if name == idle:
            log.warning("--%s has no effect: %s.", name, reason)


def validate(config: Config) -> None:
    """Raise one `UsageError` that lists every problem."""
    EnvSpec.of(config.env)
    schedule.points_of(config)
    own_files.check_inputs_survive(config)
    own = config.for_policy(0)
    if problems := [*_population_problems(config), *_problems(own), *_sequence_problems(own)]:
        raise UsageError(" ".join(problems))
