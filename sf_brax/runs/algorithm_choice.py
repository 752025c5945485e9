"""Which algorithm a run has, and which presets and flags go with it."""

from collections.abc import Mapping
from typing import Any

from sf_brax.config.registry import APPO, BEST_ALGORITHM, SAC
from sf_brax.config.settings import OPTIONS
from sf_brax.envs import sac_presets
from sf_brax.envs.registry import source_of
from sf_brax.errors import UsageError

Settings = Mapping[str, Any]


def algorithm(explicit: Settings, own: Settings, env: str) -> str:
    """`own` is the saved run's settings, or the preset that a user's env brings."""
    algo = explicit.get("algo", own.get("algo", APPO))
    if algo == BEST_ALGORITHM:
        algo = own.get("algo", algo)
    return str(source_of(env).best_algorithm(env) if algo == BEST_ALGORITHM else algo)


def preset_of(algo: str, built_in: Settings, brought: Settings, preset: str, env: str) -> Settings:
    """A source's presets are APPO's. What a user's env brings may be either algorithm's."""
    if (brought.get("algo") == SAC) != (algo == SAC):
        brought = sac_presets.task_of(brought)
    if algo == SAC:
        built_in = sac_presets.task_of(built_in) | sac_presets.for_env(preset, env)
    return {**built_in, **brought}


def changes_policy(earlier: Settings, typed: Settings) -> bool:
    """SAC's actions go through a tanh and the others' do not, so no weights pass between them."""
    algo = typed.get("algo", BEST_ALGORITHM)
    return bool(algo != BEST_ALGORITHM and (earlier.get("algo") == SAC) != (algo == SAC))


def refuse_ppos_flags(typed: Settings) -> None:
    if names := [f"--{k}" for k in typed if k in OPTIONS and OPTIONS[k].only_for == APPO]:
        is_auto = typed.get("algo") == BEST_ALGORITHM
        whose = f"{SAC}, which --algo={BEST_ALGORITHM} takes here," if is_auto else SAC
        raise UsageError(
            f"Only {APPO} has {' and '.join(names)}, and {whose} does not. Leave "
            f"{'them' if names[1:] else 'it'} out, or start a run with --algo={APPO}."
        )
