"""Reviews each policy of a population once a period, and passes the verdict to its learner."""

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
from sf_brax.supervisor.trainee import Trainee

log = logging.getLogger(__name__)


class Population:
    """Reviews follow the frames and the seed alone, so there is no state to save but the genes."""

    def __init__(self, config: Config, trainees: Sequence[Trainee]) -> None:
        self._config, self._settings = config, config.population
        self._trainees = trainees if config.population.with_pbt else ()
        self._reviewed = [self._period(trainee) for trainee in self._trainees]
        self._initial: Genes = {}  # the env's parameters that mutate, as the run has them
        self._objective: str | None = None

    def meet(self, shape: EnvShape) -> None:
        """Gives each policy its values of the env's parameters, unless it has them."""
        self._initial = initial = shaping.initial_shaping(self._config, shape)
        self._objective = shaping.objective_tag(self._config, shape)
        shaping.warn_of_mutated_rewards(self._config, shape)
        for trainee in self._trainees:
            luck = random.Random(f"{self._config.run.seed} {trainee.policy} shaping")
            first = mutated(initial, initial, self._settings, luck, scaled)
            fresh = first if trainee.policy else initial
            trainee.shaping = {k: trainee.shaping.get(k, x) for k, x in fresh.items()}

    def _period(self, trainee: Trainee) -> int:
        return trainee.env_steps // self._settings.pbt_period_env_steps

    def begin(self) -> None:
        """The run's folder is ready."""
        for trainee in self._trainees:
            self._save(trainee)

    def _save(self, trainee: Trainee) -> None:
        genes = genes_of(trainee.config)
        trainee.record.constants = {f"zz_pbt/cfg_{name}": value for name, value in genes.items()}
        try:
            policy_files.write(Path(trainee.record.folder), trainee.policy, genes, trainee.shaping)
        except OSError as error:
            log.warning(
                "Cannot save the settings of policy %d: %s. Trying again at its next review.",
                *(trainee.policy, error.strerror),
            )

    def _scores(self) -> list[float]:
        """Empty until every policy has one."""
        by_length = self._settings.pbt_target_objective == "len"
        latest = [trainee.record.progress.last for trainee in self._trainees]
        scores = [progress.length if by_length else progress.reward for progress in latest]
        if self._objective:
            scores = [trainee.summaries.get(self._objective) for trainee in self._trainees]
        return [] if None in scores else [score or 0.0 for score in scores]

    def review(self) -> None:
        for trainee in self._trainees:
            period = self._period(trainee)
            is_due = period > self._reviewed[trainee.policy] and trainee.is_ready
            old_enough = trainee.env_steps >= self._settings.pbt_start_mutation
            if is_due and old_enough and not trainee.finished and (scores := self._scores()):
                self._reviewed[trainee.policy] = period
                luck = random.Random(f"{self._config.run.seed} {trainee.policy} {period}")
                self._review(trainee, scores, luck)
                self._save(trainee)

    def _review(self, trainee: Trainee, scores: list[float], luck: random.Random) -> None:
        policy, number = trainee.policy, parent_of(trainee.policy, scores, self._settings, luck)
        if number is None:
            return
        parent = self._trainees[number]
        if parent.start.checkpoint is None or parent.start.weights_only:  # it has no snapshot yet
            parent = trainee
        before, genes = genes_of(trainee.config), genes_of(parent.config)
        weights = parent.shaping
        if policy:  # policy 0 is the unmutated reference
            genes = mutated(genes, genes_of(self._config), self._settings, luck)
            weights = mutated(weights, self._initial, self._settings, luck, scaled)
        donor = None if parent is trainee else parent.start.checkpoint
        if donor:
            log.info(
                "PBT: policy %d (%.3f) goes on from the weights of policy %d (%.3f)",
                *(policy, scores[policy], number, scores[number]),
            )
        changes = [*_changes(before, genes), *_changes(trainee.shaping, weights)]
        if changes:
            log.info("PBT: policy %d has new settings: %s", policy, ", ".join(changes))
        if donor or changes:
            trainee.shaping = weights
            trainee.retune(trainee.config.with_values(genes), donor)


def _changes(before: Genes, after: Genes) -> list[str]:
    return [f"{k} {before[k]:.3g} -> {x:.3g}" for k, x in after.items() if x != before[k]]
