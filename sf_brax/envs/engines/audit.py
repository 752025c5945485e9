"""The audit finds where the physics of an env's models is not C MuJoCo's."""

import contextlib
import functools
from typing import Any

from sf_brax.envs.agent import Agent
from sf_brax.envs.libraries import quiet, quiet_mujoco
from sf_brax.kernel.graph import Unsupported
from sf_brax.kernel.interpret import interpreted
from sf_brax.physics import audit
from sf_brax.physics.seam import Physics


def differences(physics: Physics, source: Any, model: Any) -> list[str]:
    """Compare MJX's `model` with its `source`. Interpreting costs far less than compiling."""
    with quiet(), quiet_mujoco():
        trial, blank = audit.trial_of(source), physics.make_data(source)
        if not len(trial.tolerance):
            return []
        probe = functools.partial(audit.probe, functools.partial(physics.step, model), blank)
        return audit.differences(source, trial, interpreted(probe, trial.before))


def audit_models(agent: Agent) -> tuple[str, ...]:
    """Say what differs in the models that the env steps, in words.

    Delays are known without a trial, which is all that a model gets that cannot be compiled.
    """
    found: list[str] = []
    for stepper in list(agent.env.physics.stepped):
        found += audit.delays(stepper.source)
        with contextlib.suppress(Unsupported):
            found += differences(agent.env.physics, stepper.source, stepper.model)
    return tuple(dict.fromkeys(found))
