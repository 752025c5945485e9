"""One step of ours, or of stock MJX, from the states of C MuJoCo's."""

import functools

from sf_brax.kernel.interpret import interpreted
from sf_brax.physics import audit
from sf_brax.physics.seam import Seam


def stepped(model, trial, stock=False, change=lambda m: m):
    seam = Seam(stock)
    step = functools.partial(seam.step, change(seam.put_model(model)))
    return interpreted(functools.partial(audit.probe, step, seam.make_data(model)), trial.before)
