"""The tally of episodes, against a literal walk through each agent's steps."""

import numpy as np
import pytest
import torch

from sf_brax.envs.shape import CUT_SHORT, EnvShape, Figure, Outcome
from sf_brax.settings.resolve import resolve
from sf_brax.trainer.tally import Tally

FIGURES = Figure("error", "mean", "m"), Figure("peak", "max", ""), Figure("gap", "last", "")
AGENTS, WORKERS, STEPS = 5, 2, 6
OVER = {"mean": np.mean, "max": np.max, "last": lambda values: values[-1]}


class Agent:
    """It plays made-up episodes, and remembers the last one that ended."""

    def __init__(self, rng, figures):
        self.rng, self.figures, self.steps, self.latest = rng, figures, [], None

    def step(self):
        row = np.zeros(len(Outcome) + 5, np.float32)
        row[len(Outcome) :] = *self.rng.normal(-2, 1, 4), self.rng.random() < 0.2
        self.steps.append(row[len(Outcome) :])
        row[Outcome.EPISODE_LENGTH] = len(self.steps)
        ending = self.rng.choice(5, p=[0.84, 0.07, 0.04, 0.02, 0.03])  # the last is a cut
        if ending:
            columns = dict(zip(self.metrics(), np.transpose(self.steps), strict=True))
            values = {x.name: OVER[x.over](columns[x.name]) for x in self.figures}
            fell = ending == Outcome.DIVERGED or (ending == 1 and not values.get("success"))
            self.latest = {"episodes/falls": fell, "episodes/length": len(self.steps)}
            self.latest |= {f"measures/{name}": value for name, value in values.items()}
            row[ending if ending < 4 else Outcome.TRUNCATED], self.steps = 1, []
        if ending == 4:
            row[Outcome.EPISODE_LENGTH], self.latest = CUT_SHORT, None
        return row

    def metrics(self):
        has_success = any(x.name == "success" for x in self.figures)
        return "other", "error", "peak", "gap", "success" if has_success else "another"


@pytest.mark.parametrize("columns", [3, AGENTS, 23])
@pytest.mark.parametrize("success", [None, "last", "max", "no measures"])
def test_it_has_each_agents_latest_episode(columns, success):
    """Batches split rollouts or hold several, samplers deliver in any order, and it is resumed."""
    rng = np.random.default_rng(columns)
    figures = () if success == "no measures" else FIGURES
    figures += (Figure("success", success, ""),) if success in OVER else ()
    agents = [Agent(rng, figures) for _ in range(WORKERS * AGENTS)]
    shape = EnvShape(1, 1, (), agents[0].metrics(), figures=figures)
    config = resolve({"env": "ant", "env_agents": AGENTS, "num_workers": WORKERS})
    outcomes = torch.zeros(STEPS, shape.outcome_rows, columns)
    tally = Tally(config, shape, outcomes)
    assert tally.scalars() == {}
    order = (w * AGENTS + k for w in rng.integers(WORKERS, size=1000) for k in range(AGENTS))
    for _ in range(30):
        saved, tally = tally.state(), Tally(config, shape, outcomes)
        tally.restore(saved)
        for column, agent in zip(range(columns), order, strict=False):
            outcomes[..., column] = torch.tensor(np.array([agents[agent].step() for _ in outcomes]))
            tally.assign(column, int(agent), 1)
        tally.record()
        known = [agent.latest for agent in agents if agent.latest]
        expected = {tag: np.mean([x[tag] for x in known]) for tag in known[0]} if known else {}
        assert tally.scalars() == pytest.approx(expected, rel=1e-5)
    assert expected


def test_a_measure_that_is_nan_does_not_spoil_a_checkpoint():
    shape = EnvShape(1, 1, (), ("error", "peak", "gap"), figures=FIGURES)
    outcomes = torch.zeros(STEPS, shape.outcome_rows, AGENTS)
    outcomes[:, len(Outcome) :], outcomes[2, Outcome.TERMINATED] = torch.nan, 1
    tally = Tally(resolve({"env": "ant", "env_agents": AGENTS}), shape, outcomes)
    tally.record()
    assert all(x.isfinite().all() for x in tally.state_tensors())
