"""Reviews each policy of a population once a period, and passes the verdict to its learner."""

import logging
import random
from collections.abc import Sequence
from pathlib import Path

from sf_brax.config.settings import Config
from sf_brax.runs import policy_files
from sf_brax.runs.policy_files import Genes
from sf_brax.supervisor.evolution import genes_of, mutated, parent_of
from sf_brax.supervisor.trainee import Trainee

log = logging.getLogger(__name__)


class Population:
    """Reviews follow the frames and the seed alone, so there is no state to save but the genes."""

    def __init__(self, config: Config, trainees: Sequence[Trainee]) -> None:
        self._config, self._settings = config, config.population
        self._trainees = trainees if config.population.with_pbt else ()
        self._reviewed = [self._period(trainee) for trainee in self._trainees]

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
            policy_files.write(Path(trainee.record.folder), trainee.policy, genes)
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
        if policy:  # policy 0 is the unmutated reference
            genes = mutated(genes, genes_of(self._config), self._settings, luck)
        donor = None if parent is trainee else parent.start.checkpoint
        if donor:
            log.info(
                "PBT: policy %d (%.3f) goes on from the weights of policy %d (%.3f)",
                *(policy, scores[policy], number, scores[number]),
            )
        if genes != before:
            log.info("PBT: policy %d has new settings: %s", policy, _changes(before, genes))
        if donor or genes != before:
            trainee.retune(trainee.config.with_values(genes), donor)


def _changes(before: Genes, after: Genes) -> str:
    return ", ".join(f"{k} {before[k]:.3g} -> {x:.3g}" for k, x in after.items() if x != before[k])
