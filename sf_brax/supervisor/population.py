"""A population reviews each policy once a period, and passes the verdict to its learner."""

import logging
import random
from collections.abc import Sequence
from pathlib import Path

from sf_brax.config.settings import Config
from sf_brax.envs.shape import EnvShape
from sf_brax.runs import policy_files
from sf_brax.runs.policy_files import Genes
from sf_brax.supervisor import shaping
from sf_brax.supervisor.evolution import genes_of, mutated, parent_of, scaled
from sf_brax.supervisor.policy_run import PolicyRun

log = logging.getLogger(__name__)


class Population:
    """Reviews follow the frames and the seed alone, so there is no state to save but the genes."""

    def __init__(self, config: Config, runs: Sequence[PolicyRun]) -> None:
        self._config, self._settings = config, config.population
        self._runs = runs if config.population.with_pbt else ()
        self._reviewed = [self._period(run) for run in self._runs]
        self._initial: Genes = {}  # the env's parameters that mutate, as the run has them
        self._objective: str | None = None

    def meet(self, shape: EnvShape) -> None:
        """Give each policy its values of the env's parameters, unless it has them."""
        self._initial = initial = shaping.initial_shaping(self._config, shape)
        self._objective = shaping.objective_tag(self._config, shape)
        shaping.warn_of_mutated_rewards(self._config, shape)
        for run in self._runs:
            rng = random.Random(f"{self._config.run.seed} {run.policy} shaping")
            first = mutated(initial, initial, self._settings, rng, scaled)
            fresh = first if run.policy else initial
            run.shaping = {k: run.shaping.get(k, x) for k, x in fresh.items()}

    def _period(self, run: PolicyRun) -> int:
        return run.env_steps // self._settings.pbt_period_env_steps

    def begin(self) -> None:
        """Save each policy's genes, now that the run's folder is ready."""
        for run in self._runs:
            self._save(run)

    def _save(self, run: PolicyRun) -> None:
        genes = genes_of(run.config)
        run.record.constants = {f"zz_pbt/cfg_{name}": value for name, value in genes.items()}
        try:
            policy_files.write(Path(run.record.folder), run.policy, genes, run.shaping)
        except OSError as error:
            log.warning(
                "Cannot save the settings of policy %d: %s. Trying again at its next review.",
                *(run.policy, error.strerror),
            )

    def _scores(self) -> list[float]:
        """Return the policies' scores, or none until every policy has one."""
        by_length = self._settings.pbt_target_objective == "len"
        latest = [run.record.progress.last for run in self._runs]
        scores = [progress.length if by_length else progress.reward for progress in latest]
        if self._objective:
            scores = [run.record.latest.get(self._objective) for run in self._runs]
        return [] if None in scores else [score or 0.0 for score in scores]

    def review(self) -> None:
        for run in self._runs:
            period = self._period(run)
            is_due = period > self._reviewed[run.policy] and run.is_ready
            old_enough = run.env_steps >= self._settings.pbt_start_mutation
            if is_due and old_enough and not run.finished and (scores := self._scores()):
                self._reviewed[run.policy] = period
                rng = random.Random(f"{self._config.run.seed} {run.policy} {period}")
                self._review(run, scores, rng)
                self._save(run)

    def _review(self, run: PolicyRun, scores: list[float], rng: random.Random) -> None:
        policy, number = run.policy, parent_of(run.policy, scores, self._settings, rng)
        if number is None:
            return
        parent = self._runs[number]
        if parent.start.checkpoint is None or parent.start.weights_only:  # it has no snapshot yet
            parent = run
        before, genes = genes_of(run.config), genes_of(parent.config)
        weights = parent.shaping
        if policy:  # policy 0 is the unmutated reference
            genes = mutated(genes, genes_of(self._config), self._settings, rng)
            weights = mutated(weights, self._initial, self._settings, rng, scaled)
        donor = None if parent is run else parent.start.checkpoint
        if donor:
            log.info(
                "PBT: policy %d (%.3f) goes on from the weights of policy %d (%.3f)",
                *(policy, scores[policy], number, scores[number]),
            )
        changes = [*_changes(before, genes), *_changes(run.shaping, weights)]
        if changes:
            log.info("PBT: policy %d has new settings: %s", policy, ", ".join(changes))
        if donor or changes:
            run.shaping = weights
            run.retune(run.config.with_values(genes), donor)


def _changes(before: Genes, after: Genes) -> list[str]:
    return [f"{k} {before[k]:.3g} -> {x:.3g}" for k, x in after.items() if x != before[k]]
