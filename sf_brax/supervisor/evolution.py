"""Population-based training (Jaderberg et al., arXiv 1711.09846) follows Sample Factory's rules."""

import math
import random
from collections.abc import Callable, Mapping, Sequence

from sf_brax.config.settings import OPTIONS, Config, PopulationSettings
from sf_brax.runs.policy_files import GENES, Genes

_RESET_CHANCE = 0.01
_HORIZON_FACTORS = (1.01, 1.2)  # the discount moves gently, through 1 - gamma
_SMALLEST, _LARGEST, _LARGEST_WEIGHT = 1e-12, 1e6, 1e30


def genes_of(config: Config) -> Genes:
    values = config.to_json_values()
    return {k: values[k] for k in GENES if k != "gamma" or config.population.pbt_optimize_gamma}


def _mutation(name: str, value: float, settings: PopulationSettings, rng: random.Random) -> float:
    bounds = settings.pbt_perturb_min, settings.pbt_perturb_max
    factor = rng.uniform(*(_HORIZON_FACTORS if name == "gamma" else bounds)) ** rng.choice((-1, 1))
    if name == "gamma":
        return max(1 - (1 - value) * factor, 0.0)
    return value and min(max(value * factor, _SMALLEST), OPTIONS[name].high or _LARGEST)


def scaled(name: str, value: float, settings: PopulationSettings, rng: random.Random) -> float:
    """Mutate an env's parameter, which keeps its sign."""
    factor = rng.uniform(settings.pbt_perturb_min, settings.pbt_perturb_max)
    return min(max(value * factor ** rng.choice((-1, 1)), -_LARGEST_WEIGHT), _LARGEST_WEIGHT)


def mutated(
    genes: Genes,
    initial: Mapping[str, float],
    settings: PopulationSettings,
    rng: random.Random,
    mutation: Callable[[str, float, PopulationSettings, random.Random], float] = _mutation,
) -> Genes:
    """A setting that is 0 is off, and stays off."""
    result = dict(genes)
    for name, value in genes.items():
        if rng.random() < settings.pbt_mutation_rate:
            reset = value != initial[name] and rng.random() < _RESET_CHANCE
            result[name] = initial[name] if reset else mutation(name, value, settings, rng)
    return result


def parent_of(
    policy: int, scores: Sequence[float], settings: PopulationSettings, rng: random.Random
) -> int | None:
    """Return the policy to go on from, which may be the same one. `None` leaves it alone."""
    ranking = sorted(range(len(scores)), key=lambda k: (scores[k], k), reverse=True)
    count = math.ceil(settings.pbt_replace_fraction * len(scores))
    if policy in ranking[:count]:
        return None
    if policy not in ranking[-count:]:
        return policy
    donor = rng.choice(ranking[:count])
    least = settings.pbt_replace_reward_gap * abs(scores[donor])
    gap = scores[donor] - scores[policy]
    return donor if gap > max(least, settings.pbt_replace_reward_gap_absolute) else policy
