"""What the live view says of an episode's end, and of a task's measures."""

import numpy as np
import pytest

from sf_brax.envs.shape import EnvShape, Figure, Outcome
from sf_brax.tools.viewing.live.readings import Readings


def play(readings, metrics, ending=None):
    for step, values in enumerate(metrics, 1):
        outcome = np.r_[np.zeros(len(Outcome)), values]
        if ending and step == len(metrics):
            outcome[ending] = 1
        readings.add(outcome, np.zeros(0))


@pytest.mark.parametrize(
    ("terminations", "ending", "said"),
    [
        (["fell"], Outcome.TERMINATED, "The robot fell"),
        (["lost"], Outcome.TERMINATED, 'The termination "lost" fired'),
        (None, Outcome.TERMINATED, "The robot fell or failed"),
        ([], Outcome.DIVERGED, "The physics blew up"),
    ],
)
def test_an_early_end_is_named_and_a_time_limit_is_not(terminations, ending, said):
    readings = Readings(EnvShape(1, 1, ()), 0.1, terminations)
    play(readings, [[]] * 9, Outcome.TRUNCATED)
    assert not readings.fall
    for steps in (5, 3):
        play(readings, [[]] * steps, ending)
    assert readings.fall == f"{said} 0.3 s into an episode. Failures so far: 2."


def test_measures_are_taken_over_this_episode_and_the_last():
    kinds = ("mean", "last", "max")
    figures = tuple(Figure(kind, kind, "m") for kind in kinds)
    readings = Readings(EnvShape(1, 1, (), kinds, figures=figures), 0.1, [])
    play(readings, [[x] * 3 for x in (1, 9, 2)], Outcome.TRUNCATED)
    play(readings, [[x] * 3 for x in (-1, -3)])
    assert readings.tables()[0].rows == [("mean, m", -2, 4), ("last, m", -3, 2), ("max, m", -1, 9)]
