"""Algorithm 1 of Haarnoja et al. (arXiv 1812.05905), with torch's own modules and Adam."""

import copy

import torch
from torch import nn
from torch.distributions import Normal


def network(weights):
    """From a weight and a bias for each layer in turn."""
    layers = []
    for weight, bias in zip(weights[::2], weights[1::2], strict=True):
        layers += [nn.Linear(*weight.shape[::-1]), nn.ReLU()]
        layers[-2].load_state_dict({"weight": weight, "bias": bias})
    return nn.Sequential(*layers[:-1]).double()


class Paper:
    gamma, tau, rate = 0.99, 0.005, 3e-4

    def __init__(self, policy, critics):
        self.policy, self.q = network(policy), nn.ModuleList(map(network, critics))
        self.q_bar = copy.deepcopy(self.q)
        self.log_alpha = torch.zeros((), dtype=torch.float64, requires_grad=True)
        groups = self.q.parameters(), self.policy.parameters(), [self.log_alpha]
        self.optimisers = [torch.optim.Adam(group, self.rate) for group in groups]

    def f(self, epsilon, s):
        """Equation 8, with the bounds of equation 21."""
        mu, log_sigma = self.policy(s).chunk(2, 1)
        u = mu + log_sigma.exp() * epsilon
        log_mu = Normal(mu, log_sigma.exp()).log_prob(u).sum(1)
        return u.tanh(), log_mu - (1 - u.tanh() ** 2).log().sum(1)

    @staticmethod
    def values(critics, s, a):
        return [q(torch.cat([a, s], 1))[:, 0] for q in critics]

    def step(self, s, a, r, s_next, done, epsilon):
        alpha = self.log_alpha.exp().detach()
        with torch.no_grad():
            a_next, log_pi = self.f(epsilon, s_next)
            v = torch.min(*self.values(self.q_bar, s_next, a_next)) - alpha * log_pi  # 3
        y = r + self.gamma * (1 - done) * v
        j_q = sum((0.5 * (q - y) ** 2).mean() for q in self.values(self.q, s, a))  # 5
        self.descend(0, j_q)
        a_new, log_pi = self.f(epsilon, s)
        self.descend(1, (alpha * log_pi - torch.min(*self.values(self.q, s, a_new))).mean())  # 9
        h_bar = -a.shape[1]
        self.descend(2, (-self.log_alpha * (log_pi.detach() + h_bar)).mean())  # 18, in log alpha
        with torch.no_grad():
            for theta_bar, theta in zip(self.q_bar.parameters(), self.q.parameters(), strict=True):
                theta_bar.copy_(self.tau * theta + (1 - self.tau) * theta_bar)

    def descend(self, index, loss):
        self.optimisers[index].zero_grad()
        loss.backward()
        self.optimisers[index].step()
