"""One step of ours, or of stock MJX, from the states of C MuJoCo's."""

import functools

from sf_brax.kernel.interpret import interpreted
from sf_brax.physics import audit
from sf_brax.physics.seam import Physics


def stepped(model, trial, stock=False, change=lambda m: m):
    physics = Physics(stock)
    step = functools.partial(physics.step, change(physics.put_model(model)))
    return interpreted(functools.partial(audit.probe, step, physics.make_data(model)), trial.before)
