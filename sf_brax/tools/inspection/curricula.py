"""A run's reward without the effects of its own schedules."""

import numpy as np

from sf_brax.envs.shape import PROGRESS
from sf_brax.tools.inspection.events import Series
from sf_brax.tools.inspection.run import Run

_PREFIX = "env_parameters/"


def _parameters(run: Run) -> dict[str, Series]:
    tags = [tag for tag in run.events.series if tag.startswith(_PREFIX)]
    curves = {tag.removeprefix(_PREFIX): run.curve(tag) for tag in tags}
    return {name: curve for name, curve in curves.items() if curve and name not in PROGRESS}


def settled_reward(run: Run) -> Series | None:
    """Return the reward since the last change of a parameter, if that is most of the run.

    Earlier returns are of another task.
    """
    curve = run.curve(*run.trainer.reward)
    changes = [x.steps[1:][np.diff(x.values) != 0] for x in _parameters(run).values()]
    last = max((steps[-1] for steps in changes if len(steps)), default=-1)
    return curve.where(curve.steps > last) if curve and 2 * last < curve.steps[-1] else None
