"""The learning half of a trainer: an algorithm, and all that a checkpoint keeps beside it."""

import logging
from collections.abc import Mapping

from sf_brax.algorithms.checkpoint import capture
from sf_brax.algorithms.episodes import Episodes
from sf_brax.algorithms.protocol import Algorithm, Setup
from sf_brax.config.settings import Config
from sf_brax.nn.ranks import Ranks
from sf_brax.nn.widening import Widening
from sf_brax.runs.checkpoint_bytes import Checkpoint
from sf_brax.runs.formats import OWN_KEY
from sf_brax.settings.algorithm import algorithm_spec, learner_class
from sf_brax.trainer.context import Context
from sf_brax.trainer.curriculum import Curriculum
from sf_brax.trainer.graphs import Graphed
from sf_brax.trainer.slots import synchronize

log = logging.getLogger(__name__)


class Learner:
    def __init__(self, context: Context, ranks: Ranks | None = None) -> None:
        config, shape = context.config, context.env.shape
        self._context, self.ranks = context, ranks or Ranks()
        key = algorithm_spec(config.loss.algo).checkpoint_key
        stored = context.source_model or context.saved.get(key)
        setup = Setup(
            config, shape, context.device(), context.threads, self.ranks, stored, context.replay
        )
        self.algorithm: Algorithm = learner_class(config)(setup)
        batch = self.algorithm.batch
        self.episodes = Episodes(batch.outcomes, config.report.stats_avg, self.ranks)
        self.curriculum = Curriculum(context, self.ranks)
        self.env_steps = batch.intake.frames = context.first_frame  # the frames trained on
        # The agents as of the last update. Those in the intake move on with the next batch.
        self._samplers = [context.saved_sampler(k) for k in range(config.placement.num_workers)]
        batch.intake.samplers = list(self._samplers)
        self._widening: Widening | None = None
        if context.resumed:
            self._restore(context.resumed)
        elif context.pretrained:
            self._load_weights(context.pretrained)
        self.graph = self._graphed_update()

    def _restore(self, saved: Checkpoint) -> None:
        self.algorithm.restore(saved, self._context.rate_was_typed)
        self.episodes.restore(saved)
        log.info(
            "Loaded experiment state at self.train_step=%d, self.env_steps=%d",
            *(saved["train_step"], saved["env_steps"]),
        )

    def _load_weights(self, saved: Checkpoint) -> None:
        own, weights = saved.get(OWN_KEY, {}), saved["model"]
        self._widening = Widening.of(self._context.config.model, own, self._context.env.shape)
        if self._widening:
            weights = self._widening.widened(weights)
            log.info("%d new observations start at weight 0", len(self._widening.new_rows))
        self.algorithm.model.load(weights)

    def _may_capture(self) -> bool:
        # A capture that failed on one rank would leave the others waiting for its collectives.
        # Nor would a graph replay the Python in the user's code.
        return self._context.on_gpu and self.ranks.count == 1 and not self._context.config.own_code

    def _graphed_update(self) -> Graphed:
        def update() -> None:
            self.episodes.record()
            self.algorithm.update()

        state = [*self.algorithm.state_tensors(), *self.episodes.state_tensors()]
        return Graphed("update", update, state, self._may_capture())

    def update(self) -> None:
        """Learn from the algorithm's batch, which must be full."""
        batch = self.algorithm.batch
        if self._widening:
            self._widening.measure(self.algorithm.model, batch.obs, self.ranks)
            self._widening = None
        self._samplers = list(batch.intake.samplers)
        self.curriculum.gather(self._samplers)
        self.algorithm.prepare(self.env_steps)
        self.graph()
        synchronize(self._context.device())
        self.env_steps += self._context.config.batch.samples * self.ranks.count

    def retune(
        self, config: Config, shaping: Mapping[str, float], donor: Checkpoint | None
    ) -> None:
        """Go on with a population's other settings, and from another policy's state if given."""
        self.algorithm.retune(config)
        self.curriculum.reshape(shaping)
        if donor:
            self.algorithm.adopt(donor)
            self.episodes.adopt(donor)
        self.graph = self._graphed_update()

    def checkpoint(self, best: float = -1e9) -> Checkpoint:
        """Copy the state to the host. `best` is the run's best metric so far."""
        config, env_steps = self._context.config, self.env_steps
        observed = [list(entry) for entry in self._context.env.shape.observed]
        env = {"samplers": self._samplers, "observed": observed} | self.curriculum.state(env_steps)
        return capture(config, self.algorithm, self.episodes, env_steps, best, env)
