"""The sampling half of a trainer: an actor and a sampler take turns until a slot is full."""

from collections.abc import Callable, Sequence
from typing import Protocol

from torch import Tensor

from sf_brax.config.settings import Config
from sf_brax.nn.actor import Actor
from sf_brax.nn.layout import Layout
from sf_brax.runs.profile import Profile
from sf_brax.trainer.context import Context
from sf_brax.trainer.graphs import Graphed
from sf_brax.trainer.sampler import Sampler
from sf_brax.trainer.slots import Slot, on_device, synchronize


class Acting(Protocol):
    """An `Actor` has these calls, and so has whatever wraps one."""

    def load(self, params: Tensor, transform: Tensor) -> None: ...

    def act(
        self, obs: Tensor, actions: Tensor, log_probs: Tensor, head: Tensor, state: Tensor
    ) -> None: ...


def make_actor(context: Context, workers: Sequence[int]) -> Actor:
    """Make an actor that can serve all of these samplers in one pass."""
    config = context.config
    layout, agents = Layout.of(config.model, context.env.shape), config.env.env_agents
    # Under lag the learner evaluates the values afresh, but it cannot do so for a state.
    critic = not config.placement.async_rl or config.model.use_rnn
    return Actor(layout, len(workers) * agents, context.device(workers[0]), context.threads, critic)


class Collector:
    """A collector asks `go_on` before each step, and abandons the rollout if it says no."""

    def __init__(
        self,
        config: Config,
        sampler: Sampler,
        actor: Acting,
        profile: Profile | None = None,
        go_on: Callable[[], bool] = lambda: True,
    ) -> None:
        self.sampler, self._actor, self._steps = sampler, actor, config.batch.rollout
        self._profile, self._go_on = profile or Profile(), go_on
        # A graph needs fixed addresses on its own GPU, so there the rollout goes to a private slot.
        self._private: Slot | None = None
        if (envs := sampler.envs).device.type == "cuda":
            slot = self._private = Slot.zeros(config, envs.shape, envs.device)
            data = slot.trajectories
            state = [envs.state, sampler.obs, sampler.memory]
            state += [data.actions, data.log_probs, data.outcomes]
            # A graph would not replay the Python in the user's encoder.
            capture = envs.capturable and not config.model.custom_encoder
            self._graph = Graphed("rollout", lambda: self.roll(slot), state, capture)

    @property
    def will_capture(self) -> bool:
        return self._private is not None and self._graph.will_capture

    def fill(self, slot: Slot) -> None:
        """Play one rollout with the weights and the env's parameters that the slot brings."""
        with on_device(self.sampler.envs.device):
            self.sampler.envs.parameters.copy_(slot.parameters)
            if self._private:
                self._fill_on_gpu(slot, self._private)
            else:
                self.sampler.draw(slot)
                self.roll(slot)

    def roll(self, slot: Slot) -> None:
        self._actor.load(slot.params, slot.transform)
        self.sampler.begin(slot)
        for t in range(self._steps):
            if not self._go_on():
                return
            with self._profile.time("wait_for_actions"):
                self._actor.act(*slot.actor_views(t))
            with self._profile.time("env_step"):
                self.sampler.step(slot, t)
        self.sampler.end(slot)

    def _fill_on_gpu(self, shared: Slot, private: Slot) -> None:
        private.params.copy_(shared.params)
        private.transform.copy_(shared.transform)
        private.trajectories.versions.copy_(shared.trajectories.versions)
        self.sampler.draw(private)
        self._graph()
        shared.memory.copy_(private.memory)
        synchronize(self.sampler.envs.device)
