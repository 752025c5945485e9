"""A population mutates some of the env's parameters, and ranks its policies by an objective."""

import logging

from sf_brax.config.settings import Config
from sf_brax.config.told import TOLD
from sf_brax.envs import parameters, schedule
from sf_brax.envs.shape import PROGRESS, EnvShape
from sf_brax.errors import UsageError, suggestion
from sf_brax.runs.policy_files import Genes
from sf_brax.tasks import gauges

log = logging.getLogger(__name__)
_FLAG, _TRUE = "--pbt_env_parameters", "true_objective"


def initial_shaping(config: Config, shape: EnvShape) -> Genes:
    """Return the run's own values of those that mutate. A group stands for its single numbers."""
    single = {each.name: each.values[0] for each in shape.parameters if len(each.values) == 1}
    driven, chosen = {*schedule.points_of(config), *PROGRESS, *TOLD}, Genes()
    for name in config.population.pbt_env_parameters if config.population.with_pbt else ():
        members = {k: x for k, x in single.items() if k.startswith(f"{name}.") and k not in driven}
        if not members and parameters.named(shape, name, _FLAG).name not in single:
            raise UsageError(f"{_FLAG}: {name} is a list, and only single numbers can mutate.")
        if name in driven:
            raise UsageError(f"{_FLAG}: {name} follows the frames, so it cannot mutate too.")
        chosen |= members or {name: single[name]}
    return chosen


def objective_tag(config: Config, shape: EnvShape) -> str | None:
    """Return the summary that ranks the policies, if that is one of the env's metrics."""
    settings = config.population
    tags = [f"env/{name}" for name in shape.metrics if not name.startswith(gauges.PREFIX)]
    wanted = settings.pbt_target_objective
    if not settings.with_pbt or wanted in ("reward", "len"):
        return None
    if wanted == _TRUE:
        return f"env/{_TRUE}" if _TRUE in shape.metrics else None
    if wanted not in tags:
        raise UsageError(
            f"--pbt_target_objective: the env has no metric {wanted!r}.{suggestion(wanted, tags)} "
            f"It may be {', '.join([_TRUE, 'reward', 'len', *tags])}."
        )
    return wanted


def warn_of_mutated_rewards(config: Config, shape: EnvShape) -> None:
    by_length = config.population.pbt_target_objective == "len"
    if initial_shaping(config, shape) and not (by_length or objective_tag(config, shape)):
        log.warning(
            "Policies are ranked by a reward that their own parameters may change, so the largest "
            "weights would win. Rank them by a metric: --pbt_target_objective=env/NAME."
        )
