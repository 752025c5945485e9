"""The learning half of a trainer: an algorithm, and all that a checkpoint keeps beside it."""

import logging
from collections.abc import Mapping

from torch import Tensor

from sf_brax.algorithms.checkpoint import capture
from sf_brax.algorithms.episodes import Episodes
from sf_brax.algorithms.protocol import Algorithm, Setup
from sf_brax.algorithms.summaries import as_floats
from sf_brax.config.settings import Config
from sf_brax.nn.ranks import Ranks
from sf_brax.nn.widening import Widening
from sf_brax.runs.checkpoint_bytes import Checkpoint
from sf_brax.runs.formats import OWN_KEY
from sf_brax.settings.algorithm import algorithm_spec, learner_class
from sf_brax.trainer.context import Context
from sf_brax.trainer.curriculum import Curriculum
from sf_brax.trainer.following import following
from sf_brax.trainer.graphs import Graphed
from sf_brax.trainer.lag import LaggedWeights
from sf_brax.trainer.slots import synchronize
from sf_brax.trainer.tally import Tally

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
        self.tally = Tally(config, shape, batch.outcomes)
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
        self.lagged: LaggedWeights | None = None
        if config.lags_one_update:
            self.lagged = LaggedWeights(self.algorithm, context.saved.get("lagged", {}))
        self.graph = self._graphed_update()

    def _restore(self, saved: Checkpoint) -> None:
        self.algorithm.restore(saved, self._context.rate_was_typed)
        self.episodes.restore(saved)
        self.tally.restore(self._context.saved.get("tally", {}))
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

    @property
    def obstacle(self) -> str | None:
        """Why no CUDA graph may hold an update."""
        if self.ranks.count > 1:
            return "a capture that failed on one rank would leave the others waiting"
        if own_code := self._context.config.own_code:
            return f"a graph would not replay the Python in {' or '.join(own_code)}"
        return None

    @property
    def will_capture(self) -> bool:
        return self.graph.will_capture

    def _graphed_update(self) -> Graphed:
        may_capture = self._context.on_gpu and not self.obstacle
        return Graphed("update", self.learn, self.state_tensors(), may_capture)

    def state_tensors(self) -> list[Tensor]:
        parts = self.algorithm, self.episodes, self.tally
        return [tensor for part in parts for tensor in part.state_tensors()]

    def _has_fair_sample(self) -> bool:
        """The first episodes to end are the failures, until the others have had time to end."""
        config = self._context.config
        env, agents = config.env, config.placement.num_workers * config.env.env_agents
        steps = -(-env.episode_length // env.action_repeat) * (1 + env.stagger_episodes)
        has_had_time = self.env_steps >= steps * agents * self.ranks.count
        return has_had_time or int(self.episodes.window.count) >= agents

    def latest_episodes(self) -> Tensor:
        """Return `[2, episode]` on the host. A trained policy's first failures are held back."""
        latest = self.episodes.window.latest()
        is_early = self._context.config.run.init_from and not self._has_fair_sample()
        return latest[:, :0] if is_early else latest

    def scalars(self) -> dict[str, float]:
        """Read all the summaries, by their tags. The host waits for the device here."""
        shape = self._context.env.shape
        means = self.episodes.means(shape.metrics)
        learnt = {f"train/{name}": value for name, value in self.algorithm.scalars().items()}
        return {
            **as_floats(learnt | self.episodes.scalars(means, self.latest_episodes())),
            **(self.tally.scalars() if self._has_fair_sample() else {}),
            **following(shape, means, self._samplers),
            **self.curriculum.scalars(self.env_steps),
        }

    def prepare(self) -> None:
        """Do the part of an update that no graph holds, and count its frames."""
        batch = self.algorithm.batch
        if self.lagged:
            self.lagged.keep()
        if self._widening:
            self._widening.measure(self.algorithm.model, batch.obs, self.ranks)
            self._widening = None
        self._samplers = list(batch.intake.samplers)
        self.curriculum.gather(self._samplers)
        self.algorithm.prepare(self.env_steps)
        self.env_steps += self._context.config.batch.samples * self.ranks.count

    def learn(self) -> None:
        self.episodes.record()
        self.tally.record()
        self.algorithm.update()

    def update(self) -> None:
        """Learn from the algorithm's batch, which must be full."""
        self.prepare()
        self.graph()
        synchronize(self._context.device())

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
        env["tally"] = self.tally.state()
        if self.lagged:
            env["lagged"] = self.lagged.state()
        return capture(config, self.algorithm, self.episodes, env_steps, best, env)
