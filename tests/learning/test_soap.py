"""SOAP against its equations written out plainly, and its state across checkpoints."""

import numpy as np
import pytest
import torch

from sf_brax.config.learning import ModelSettings, OptimiserSettings
from sf_brax.nn import soap
from sf_brax.nn.layout import Layout
from sf_brax.runs.checkpoint_bytes import from_bytes, to_bytes
from tests.learning.batches import KINDS, backend, captured, collect, make_learner

RATE, BETAS, EPS = 0.01, (0.8, 0.95), 1e-6


class Plain:
    """For one matrix, in doubles. Its momentum stays in the original space."""

    def __init__(self, weights):
        self.w, self.m, self.v, self.t = weights.copy(), 0, 0, 0
        self.left, self.right = (np.zeros((n, n)) for n in weights.shape)
        self.ql, self.qr = (np.eye(n) for n in weights.shape)

    def step(self, g):
        (b1, b2), self.t = BETAS, self.t + 1
        self.m = b1 * self.m + (1 - b1) * g
        self.v = b2 * self.v + (1 - b2) * (self.ql.T @ g @ self.qr) ** 2
        n = self.ql.T @ self.m @ self.qr / (1 - b1**self.t)
        n /= np.sqrt(self.v / (1 - b2**self.t)) + EPS
        self.w -= RATE * self.ql @ n @ self.qr.T
        self.left = b2 * self.left + (1 - b2) * g @ g.T
        self.right = b2 * self.right + (1 - b2) * g.T @ g

    def renew(self):
        """Exact eigenvectors, to which each variance moves by its squared overlap."""
        ql, qr = np.linalg.eigh(self.left)[1], np.linalg.eigh(self.right)[1]
        self.v = np.einsum("ia,ij,jb->ab", (self.ql.T @ ql) ** 2, self.v, (self.qr.T @ qr) ** 2)
        self.ql, self.qr = ql, qr


@pytest.mark.parametrize("compiled", [True, False])
def test_its_steps_follow_the_equations_and_it_skips_what_it_must(compiled):
    layout = Layout(ModelSettings(encoder_mlp_layers=(5,)), 3, 2)
    rng, layers = torch.Generator().manual_seed(0), layout.towers[0].layers
    params, gradient = torch.randn(2, layout.size, generator=rng)
    settings = OptimiserSettings(max_grad_norm=0.0, adam_beta1=BETAS[0], adam_beta2=BETAS[1])
    ours = soap.Soap(layout, params, gradient, settings, backend(compiled))

    def matrices(flat):
        return [x.matrix(flat)[: x.inputs + 1].double().numpy() for x in layers]

    oracles, log_std = list(map(Plain, matrices(params))), layout.log_std(params).clone()
    plain = torch.optim.Adam([log_std], RATE, BETAS, EPS)
    for _ in range(3):
        for size, allowed in [(1, True), (torch.nan, True), (1, False), (torch.inf, True)] * 45:
            gradient.normal_(generator=rng).mul_(size * torch.linspace(0.1, 2, layout.size))
            _, taken = ours.step(torch.tensor(RATE), torch.tensor(allowed))
            assert taken == (allowed and size == 1)
            if taken:
                log_std.grad = layout.log_std(gradient)
                plain.step()
            for oracle, slope in zip(oracles, matrices(gradient), strict=True):
                if taken:
                    oracle.step(slope)
                else:  # time still passes
                    oracle.left, oracle.right = BETAS[1] * oracle.left, BETAS[1] * oracle.right
        ours.prepare()
        for oracle, got in zip(oracles, matrices(params), strict=True):
            oracle.renew()
            np.testing.assert_allclose(got, oracle.w, atol=1e-4)
    torch.testing.assert_close(layout.log_std(params), log_std)


def trained(learner, updates):
    for update in updates:
        collect(learner, update)
        learner.prepare(update)
        learner.update()
    return learner


@pytest.mark.parametrize("kind", ["privileged", "layer norm", "lstm"])
def test_a_resumed_learner_goes_on_bit_for_bit(kind):
    shape, flags = KINDS[kind]
    first, second = (make_learner(shape=shape, with_soap=True, **flags) for _ in range(2))
    second.restore(from_bytes(to_bytes(captured(trained(first, range(3))))), False)
    second.batch.states.copy_(first.batch.states)
    both = (trained(learner, range(3, 9)).state_tensors() for learner in (first, second))
    torch.testing.assert_close(*both, rtol=0, atol=0)


def test_adam_and_soap_go_on_from_each_other():
    with_soap, plain = trained(make_learner(with_soap=True), range(3)), make_learner()
    plain.restore(captured(with_soap), False)
    for name in ("first_moment", "second_moment"):
        theirs, ours = (getattr(x.optimiser, name) for x in (with_soap, plain))
        assert not torch.allclose(theirs, ours)
        total = torch.sum if name == "second_moment" else torch.norm  # what a rotation keeps
        torch.testing.assert_close(total(theirs), total(ours), rtol=1e-4, atol=0)
    with_soap.restore(captured(plain), False)
    torch.testing.assert_close(with_soap.state()["optimizer"], plain.state()["optimizer"])


def test_a_layer_that_is_too_wide_keeps_plain_adam(monkeypatch):
    monkeypatch.setattr(soap, "MAX_SIDE", 2)
    both = (trained(make_learner(with_soap=x), range(3)).model.params for x in (False, True))
    torch.testing.assert_close(*both)
