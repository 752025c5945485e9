"""Every kind of model against torch's own modules and distributions."""

import numpy as np
import pytest
import torch
from torch import distributions, nn

from sf_brax.algorithms.ppo.advantages import vtrace
from sf_brax.algorithms.ppo.loss import Terms, split
from sf_brax.config.learning import ModelSettings
from sf_brax.config.registry import CORES, chosen
from sf_brax.envs.shape import Outcome
from sf_brax.hardware.threads import Threads
from sf_brax.nn.actor import Actor
from sf_brax.nn.distributions import distribution_of
from sf_brax.nn.forward import Forward
from sf_brax.nn.layout import POLICY, Layout
from sf_brax.nn.model import Model
from sf_brax.nn.randomness import draw_noise
from sf_brax.nn.recurrence import Memory
from tests.learning.batches import CPU, KINDS, PRIVILEGED, RNN, collect, make_learner


def learner_of(kind, **flags):
    shape, own = KINDS[kind]
    return make_learner(shape=shape, **own | flags)


@pytest.mark.parametrize("kind", KINDS)
def test_the_learner_reproduces_the_policy_that_acted(kind):
    """The actor goes step by step, and the learner through whole sequences with their resets."""
    learner = learner_of(kind, async_rl=True, normalize_input=False)
    collect(learner, 0, timeouts=True)
    learner.samples.prepare(torch.ones(6, 12))
    samples = split(learner.samples.table, 3)
    torch.testing.assert_close(samples.importance, torch.ones(72))
    torch.testing.assert_close(samples.old_value, learner.batch.heads[:, -1].T.flatten())
    data, half = learner.samples, slice(36, 72)
    memory = data.memory and data.memory.part(half)
    terms = Terms(*learner.gradients.bind(data.x[half], data.table[:, half], memory)())
    assert abs(terms.kl) < 1e-6
    torch.testing.assert_close(learner.gradients.head[-1], samples.old_value[half])


@pytest.mark.parametrize("kind", KINDS)
def test_engines_threads_and_shuffling_give_one_update(kind):
    common = {"num_batches_per_epoch": 1, "num_epochs": 2, "env_agents": 400, "kl_loss_coeff": 0.2}
    common |= {"exploration_loss_coeff": 0.1}
    learners = [
        learner_of(kind, learner_engine="autograd", **common),
        learner_of(kind, threads=2, shuffle_minibatches=True, **common),
    ]
    before = learners[0].model.params.clone()
    for learner in learners:
        collect(learner, 0, timeouts=True)
        learner.prepare(0)
        learner.update()
    layout, (plain, other) = learners[0].model.layout, (x.model.params for x in learners)
    assert learners[1].gradients.name == "fused"
    torch.testing.assert_close(other, plain, rtol=0, atol=1e-5)
    moved = layout.named(plain - before)
    assert all(change.abs().max() > 1e-4 for change in moved.values())


def test_a_bound_holds_the_deviations_against_an_entropy_bonus():
    deviations = []
    for bound in (0.0, 1.05):
        learner = make_learner(
            max_stddev=bound, exploration_loss_coeff=9.0, learning_rate=0.02, lr_schedule="constant"
        )
        collect(learner, 0)
        learner.update()
        deviations.append(learner.model.layout.log_std(learner.model.params).exp())
    assert (deviations[0] > 1.1).all()
    torch.testing.assert_close(deviations[1], torch.full((3,), 1.05))


def test_the_actor_and_the_critic_each_see_only_their_own_rows():
    model = Model(Layout.of(ModelSettings(), PRIVILEGED), CPU)
    actor, heads = Actor(model.layout, 4, CPU, Threads()), torch.zeros(3, 4, 4)
    actor.load(model.params, model.input_transform())
    obs = torch.randn(25, 4, generator=torch.Generator().manual_seed(0)).repeat(3, 1, 1)
    obs[1, :16] += 1
    obs[2, 16:] += 1
    for seen, head in zip(obs, heads, strict=True):
        actor.act(seen, torch.zeros(3, 4), torch.zeros(4), head)
    same = (heads[1:] == heads[0]).all(2)
    assert same.tolist() == [[False, False, False, True], [True, True, True, False]]


@pytest.mark.parametrize("kind", ["discrete", "adaptive"])
def test_distributions_equal_torchs(kind):
    layout, generator = learner_of(kind).model.layout, torch.Generator().manual_seed(0)
    rows = torch.randn(2, layout.policy_size, 50, generator=generator)

    def theirs(x):
        if layout.choices:
            return [distributions.Categorical(logits=part.T) for part in x.split([2, 5, 1])]
        return [distributions.Normal(x[k], x[3 + k].exp()) for k in range(3)]

    ours, old = (distribution_of(layout, x, torch.zeros(0)) for x in rows)
    actions, wanted = ours.sample(torch.randn(3, 50, generator=generator)), theirs(rows[0])
    log_probs = [x.log_prob(row) for x, row in zip(wanted, actions, strict=True)]
    torch.testing.assert_close(ours.log_prob(actions), sum(log_probs))
    torch.testing.assert_close(ours.entropy(), sum(x.entropy() for x in wanted))
    divergences = map(distributions.kl_divergence, wanted, theirs(rows[1]))
    torch.testing.assert_close(ours.kl(old), sum(divergences), rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(ours.mode(), torch.stack([x.mode for x in wanted]).float())


def test_choices_are_drawn_independently_and_as_often_as_their_probability():
    model, agents = Model(Layout(ModelSettings(encoder_mlp_layers=()), 1, 2, 0, (2, 3)), CPU), 40000
    chances = torch.tensor([0.2, 0.8, 0.6, 0.1, 0.3])
    model.named()[f"{POLICY}.bias"].copy_(chances.log())
    actor, (actions, log_probs) = (
        Actor(model.layout, agents, CPU, Threads()),
        torch.zeros(3, agents).split(2),
    )
    actor.load(model.params, model.input_transform())
    draw_noise(actions, log_probs[0], torch.Generator().manual_seed(0))
    actor.act(torch.zeros(1, agents), actions, log_probs[0], torch.zeros(6, agents))
    pairs, joint = (3 * actions[0] + actions[1]).long(), chances[:2].outer(chances[2:]).flatten()
    torch.testing.assert_close(pairs.bincount() / agents, joint, rtol=0, atol=0.01)
    torch.testing.assert_close(log_probs[0].exp(), joint[pairs])


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_a_core_equals_torchs_on_each_episode(kind):
    torch.manual_seed(0)
    module, parts = getattr(nn, kind.upper())(3, 4, num_layers=2), 1 + (kind == "lstm")
    x, ended, starts = torch.randn(5, 9, 3), torch.rand(5, 9) < 0.3, torch.randn(8 * parts, 5)
    memory = Memory(starts, ended.flatten().float())
    core = chosen(CORES, kind)("core", 3, 4, offset=0, depth=2)
    weights = {f"core.{name}": weight for name, weight in module.named_parameters()}
    outputs, _ = core.form(weights)(x.flatten(0, 1), memory)
    wanted = []
    for k in range(5):
        state = starts[:, k].view(2, parts, 4).transpose(0, 1).contiguous()
        for episode in x[k].tensor_split((ended[k, :-1].nonzero()[:, 0] + 1).tolist()):
            wanted.append(module(episode, state[0] if kind == "gru" else tuple(state))[0])
            state = torch.zeros_like(state)
    torch.testing.assert_close(outputs, torch.cat(wanted))
    gradients = [
        torch.autograd.grad(y.sum(), module.parameters()) for y in (outputs, torch.cat(wanted))
    ]
    torch.testing.assert_close(*gradients)


def test_a_recurrent_time_out_bootstraps_from_the_state_before_the_reset():
    plain = {"normalize_input": False, "normalize_returns": False, "gae_lambda": 0.0}
    learner = make_learner(episode_length=2, **RNN, **plain)
    collect(learner, 0, timeouts=True)
    batch, forward = learner.batch, Forward(learner.model.layout, learner.model.params)
    batch.timeout_states.normal_(generator=torch.Generator().manual_seed(0))
    learner.samples.prepare(torch.ones(6, 12))
    timeouts = batch.outcomes[:, Outcome.TRUNCATED].nonzero().tolist()
    assert timeouts
    for t, agent in timeouts:
        memory = Memory(batch.timeout_states[t // 2, :, agent, None])
        value = forward(batch.timeout_obs[t // 2, None, :, agent], memory).head[-1, 0]
        wanted = 0.01 * batch.outcomes[t, Outcome.REWARD, agent] + 0.99 * value
        torch.testing.assert_close(learner.samples.returns[t, agent], wanted)


def papers_vtrace(rewards, values, dones, valid, gamma, ratios, rho_bar, c_bar):
    """Equation 1 of arXiv 1802.01561, and the q of its section 4.2, for one agent."""
    n, v = len(rewards), values.copy()
    for s in range(n):
        for t in range(s, n):
            if not valid[t]:
                break
            following = 0 if dones[t] else values[t + 1]
            delta = min(rho_bar, ratios[t]) * (rewards[t] + gamma * following - values[t])
            v[s] += gamma ** (t - s) * np.prod([min(c_bar, ratios[i]) for i in range(s, t)]) * delta
            if dones[t]:
                break
    q = rewards + gamma * np.where(dones, 0, v[1:])
    return np.where(valid, q - values[:-1], 0), v[:-1]


@pytest.mark.parametrize("seed", range(5))
def test_vtrace_is_the_papers(seed):
    random = np.random.default_rng(seed)
    rewards, values = random.normal(size=(9, 4)), random.normal(size=(10, 4))
    dones, valid = random.random((9, 4)) < 0.2, random.random((9, 4)) < 0.9
    ratios, bounds = random.lognormal(size=(9, 4)), random.uniform(0.5, 2, 2)
    tensors = (torch.tensor(x, dtype=torch.float64) for x in (rewards, values, dones, valid))
    got = vtrace(*tensors, 0.9, *(torch.tensor(ratios).clamp(max=x) for x in bounds))
    for k in range(4):
        steps = (x[:, k] for x in (rewards, values, dones, valid))
        wanted = papers_vtrace(*steps, 0.9, ratios[:, k], *bounds)
        np.testing.assert_allclose([x[:, k].numpy() for x in got], wanted, atol=1e-12)


def test_under_lag_the_learner_trains_on_the_papers_vtrace():
    flags = {"normalize_input": False, "normalize_returns": False, "num_batches_per_epoch": 1}
    learner = make_learner(async_rl=True, with_vtrace=True, vtrace_rho=1.1, vtrace_c=0.9, **flags)
    batch, layout, params = learner.batch, learner.model.layout, learner.model.params
    collect(learner, 0)
    for view in layout.named(params).values():
        view += 0.05 * torch.randn(view.shape, generator=torch.Generator().manual_seed(1))
    learner.samples.prepare(torch.ones(6, 12))
    wanted = []
    for k in range(12):
        head = Forward(layout, params)(batch.obs[..., k]).head
        policy = distributions.Normal(head[:-1, :-1].T, layout.log_std(params).exp())
        ratios = (
            (policy.log_prob(batch.actions[..., k]).sum(1) - batch.log_probs[:, k]).exp().numpy()
        )
        rewards, dones = batch.outcomes[:, :2, k].T.numpy()
        steps = 0.01 * rewards, head[-1].numpy(), dones, np.ones(6)
        wanted.append([*papers_vtrace(*steps, 0.99, ratios, 1.1, 0.9), np.minimum(ratios, 1.1)])
    advantages, targets, rhos = np.concatenate(wanted, 1)
    samples = split(learner.samples.table, 3)
    assert rhos.min() < 0.9 and rhos.max() == pytest.approx(1.1)
    np.testing.assert_allclose(samples.returns, targets, atol=1e-5)
    np.testing.assert_allclose(samples.importance, rhos, atol=1e-5)
    standardised = (advantages - advantages.mean()) / advantages.std(ddof=1)
    np.testing.assert_allclose(samples.advantage, standardised, atol=1e-5)
