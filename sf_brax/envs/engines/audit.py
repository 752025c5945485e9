"""Warns where the physics of an env's models is not C MuJoCo's."""

import contextlib
import functools
import logging
from collections.abc import Iterator
from typing import Any

from sf_brax.envs.agent import Agent
from sf_brax.envs.libraries import quiet, quiet_mujoco
from sf_brax.kernel.graph import Unsupported
from sf_brax.kernel.interpret import interpreted
from sf_brax.physics import audit
from sf_brax.physics.seam import Seam

log = logging.getLogger(__name__)


def differences(seam: Seam, source: Any, model: Any) -> list[str]:
    """Of MJX's `model`, which was made of `source`. Interpreting costs far less than compiling."""
    with quiet(), quiet_mujoco():
        trial, blank = audit.trial_of(source), seam.make_data(source)
        if not len(trial.tolerance):
            return []
        probe = functools.partial(audit.probe, functools.partial(seam.step, model), blank)
        return audit.differences(source, trial, interpreted(probe, trial.before))


def all_differences(agent: Agent) -> Iterator[list[str]]:
    """Of each model that the env steps, if it has any. One that cannot be compiled is left out."""
    for stepper in list(agent.env.seam.stepped):
        with contextlib.suppress(Unsupported):
            if found := differences(agent.env.seam, stepper.source, stepper.model):
                yield found


def audit_models(agent: Agent) -> None:
    for found in all_differences(agent):
        log.warning(
            "%s %s. A policy may behave differently there, and on a robot.",
            *(agent.spec, audit.warning(found)),
        )
