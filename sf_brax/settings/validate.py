"""Resolved settings must fit each other. A flag that does nothing draws a warning."""

import itertools
import logging
import math
from collections.abc import Iterator

from sf_brax.config.settings import OPTIONS, Config
from sf_brax.envs import schedule
from sf_brax.envs.specify import env_spec
from sf_brax.errors import UsageError, suggestion
from sf_brax.settings.algorithm import algorithm_spec, all_specs, owners
from sf_brax.settings.merge import with_origins

log = logging.getLogger(__name__)
MAX_ROLLOUTS_PER_UPDATE = 1024


def _algorithm_problems(config: Config) -> Iterator[str]:
    spec, values = algorithm_spec(config.loss.algo), config.values()
    yield from spec.problems(config)
    for name, needed in spec.required.items():
        if values[name] != needed:
            yield f"--algo={spec.name} needs --{name}={needed}."
    if config.model.tanh_actions and "tanh_actions" not in spec.required:
        names = [other.name for other in all_specs() if other.required.get("tanh_actions")]
        yield f"--tanh_actions needs --algo={' or '.join(names)}."


def _problems(config: Config) -> Iterator[str]:
    batch, placement, optimiser = config.batch, config.placement, config.optimiser
    sizes = "--update_frames" if batch.update_frames else "--batch_size x --num_batches_per_epoch"
    sizes += f" is {batch.samples:,}"
    rollout = f"--num_workers x --env_agents x --rollout ({config.samples_per_rollout:,})"
    if batch.samples % batch.rollout:
        yield f"{sizes}, and must be a multiple of --rollout ({batch.rollout})."
    elif not placement.async_rl and batch.samples % config.samples_per_rollout:
        yield f"{sizes}. With --async_rl=False it must be a multiple of {rollout}."
    if batch.samples > MAX_ROLLOUTS_PER_UPDATE * config.samples_per_rollout:
        yield f"{sizes}, and may be at most {MAX_ROLLOUTS_PER_UPDATE} times {rollout}."
    yield from _algorithm_problems(config)
    if placement.separate_inference and placement.serial_mode:
        yield "--separate_inference needs its own process, so it excludes --serial_mode=True."
    if not placement.actor_worker_gpus:
        yield "--actor_worker_gpus needs at least one GPU. For the CPU, pass --device=cpu."
    if placement.separate_inference and placement.uses_other_gpus:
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
    """Yield the flags that do nothing with these settings, and why."""
    model, placement, values = config.model, config.placement, config.values()
    spec = algorithm_spec(config.loss.algo)
    for name, option in OPTIONS.items():
        if option.needs and not values[option.needs]:
            yield name, f"it belongs to --{option.needs}"
        if not spec.takes(option):
            yield name, f"it belongs to --algo={owners(option)}"
    yield from spec.idle_flags(config)
    if config.batch.recurrence > 1 and not model.use_rnn:
        yield "recurrence", "it belongs to --use_rnn"
    if config.returns.with_vtrace:
        yield "gae_lambda", "--with_vtrace replaces GAE"
    if model.adaptive_stddev and model.continuous_tanh_scale:
        yield "continuous_tanh_scale", "with --adaptive_stddev, means are not squashed"
    if placement.precision == "bf16" and config.own_code:
        yield "precision", "your own code learns in 32 bits"
    elif placement.precision == "bf16" and model.use_rnn and placement.device == "gpu":
        yield "precision", "on a GPU, an RNN learns in 32 bits"
    if model.adaptive_stddev:
        yield "max_stddev", "it does not bound --adaptive_stddev"
    if model.custom_encoder:
        yield "encoder_mlp_layers", "--custom_encoder replaces them"
    if model.symmetry and not model.is_tied:
        yield "symmetry", "neither --custom_encoder nor --obs_subtract_mean can be mirrored"
    if model.critic_mlp_layers and model.actor_critic_share_weights:
        yield "actor_critic_share_weights", "--critic_mlp_layers gives the critic its own"


def warn_of_idle_flags(config: Config) -> None:
    for name, (idle, reason) in itertools.product(config.typed, _idle_flags(config)):
        if name == idle:
            log.warning("--%s has no effect: %s", name, with_origins(f"{reason}.", config))


def validate(config: Config) -> None:
    """Raise one `UsageError` that lists every problem."""
    env_spec(config.env)
    schedule.points_of(config)
    own = config.for_policy(0)
    if problems := [*_population_problems(config), *_problems(own), *_sequence_problems(own)]:
        raise UsageError(with_origins(" ".join(problems), config))
