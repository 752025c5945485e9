"""A sampler's recurrent state, against one agent that is played by hand."""

import torch

from sf_brax.envs.create import open_envs
from sf_brax.envs.shape import Outcome
from sf_brax.envs.specify import env_spec
from sf_brax.hardware.threads import Threads
from sf_brax.nn.actor import Actor
from sf_brax.nn.layout import Layout
from sf_brax.nn.model import Model
from sf_brax.settings.resolve import resolve
from sf_brax.trainer.sampler import Sampler
from sf_brax.trainer.slots import Slot
from tests.learning.batches import CPU, FLAGS, RNN


def test_state_crosses_rollouts_is_noted_for_sequences_and_time_outs_and_ends_with_the_episode():
    config = resolve(FLAGS | RNN | {"recurrence": 2, "episode_length": 4, "rnn_type": "lstm"})
    envs = open_envs(env_spec(config.env), "auto", 12, 4, CPU, Threads())
    model = Model(Layout.of(config.model, envs.shape), CPU)
    slot, sampler = Slot.zeros(config, envs.shape, CPU), Sampler(config, envs, 0, 0)
    actor, data, by_hand = Actor(model.layout, 12, CPU, Threads()), slot.trajectories, envs.rows(14)
    actor.load(model.params, model.input_transform())
    timeouts = 0
    for _ in range(2):
        sampler.draw(slot)
        sampler.begin(slot)
        for t in range(6):
            if t % 2 == 0:
                torch.testing.assert_close(data.states[t // 2], by_hand)
            actor.act(
                data.obs[t], data.actions[t], data.log_probs[t], data.heads[t], data.states[-1]
            )
            sampler.step(slot, t)
            actor.likeliest(data.obs[t], by_hand)
            assert by_hand.all()
            if data.outcomes[t, Outcome.TRUNCATED].all():
                torch.testing.assert_close(data.timeout_states[t // 4], by_hand)
                by_hand, timeouts = envs.rows(14), timeouts + 1
        sampler.end(slot)
    assert timeouts == 3
