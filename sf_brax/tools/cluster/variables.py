"""An experiment's `env_vars`. They may be secrets, so they travel only in the environment."""

import json
from collections.abc import Iterable, Mapping

from sf_brax.errors import UsageError
from sf_brax.tools.cluster.sweep import SweepRun

_CARRIER = "SF_BRAX_SWEEP_VARIABLES"


def carrying(
    environment: Mapping[str, str],
    by_group: Mapping[str, Mapping[str, str]],
    runs: Iterable[SweepRun],
) -> dict[str, str]:
    """Return the environment from which `for_run` gives each of these runs its own."""
    for run in runs:
        if missing := set(run.variables) - {*by_group.get(run.group, ()), *environment}:
            raise UsageError(
                f"{run.name!r} needs the variable {min(missing)}, whose value is not stored. Set "
                "it, or give the sweep's module as --run."
            )
    return {**environment, _CARRIER: json.dumps(by_group)}


def for_run(environment: Mapping[str, str], run: SweepRun) -> dict[str, str]:
    result = dict(environment)
    result.update(json.loads(result.pop(_CARRIER, "{}")).get(run.group, {}))
    return result
