"""Control by planning in the model: MPPI (Williams et al., arXiv 1509.01149)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from sf_brax.envs.shape import Outcome
from sf_brax.world_model.episodes import EpisodeBatch
from sf_brax.world_model.network import WorldModel
from sf_brax.world_model.settings import PlannerSettings

Controller = Callable[[Tensor], Tensor]  # from `[agent, history, obs]` to `[agent, action]`
_PERSISTENCE = 0.9  # of a plan's departure, from one step to the next


def departures(shape: tuple[int, int, int, int], generator: torch.Generator) -> Tensor:
    """Draw smooth standard noise `[step, agent, plan, action]`, in opposite pairs that cancel."""
    steps, agents, plans, actions = shape
    noise = torch.randn(
        steps, agents, -(-plans // 2), actions, generator=generator, device=generator.device
    )
    for t in range(1, steps):
        noise[t] = _PERSISTENCE * noise[t - 1] + math.sqrt(1 - _PERSISTENCE**2) * noise[t]
    return torch.cat([noise, -noise], 2)


def plan(
    model: WorldModel, z: Tensor, noise: Tensor, gamma: float, settings: PlannerSettings
) -> Tensor:
    """Return the first action of the plans' mean, each weighted by the exponential of its return.

    A plan departs from what the action head would do along the way, and ends in the value head.
    """
    noise, nominal = settings.plan_stddev * noise, model.action(z)
    z = z[:, None].expand(-1, noise.shape[2], -1)
    returns = z.new_zeros(z.shape[:2])
    for t, departure in enumerate(noise):
        action = (model.action(z) if t else nominal[:, None]) + departure
        returns += gamma**t * model.reward(z, action)
        z = model.advance(z, action)
    returns += gamma ** len(noise) * model.value(z)
    weights = (returns / (settings.plan_temperature * model.reward_scale.std)).softmax(1)
    return nominal + (weights[..., None] * noise[0]).sum(1)


@torch.no_grad()
def returns_of(batch: EpisodeBatch, controller: Controller, history: int, seed: int) -> Tensor:
    """Play one episode per agent in the real env. Only the agents still playing are steered."""
    batch.reset(seed)
    seen = batch.obs.T[:, None].repeat(1, history, 1)
    returns = seen.new_zeros(batch.agents)
    while (playing := batch.playing.clone()).any():
        chosen = controller(seen[playing])
        actions = chosen.new_zeros(batch.agents, chosen.shape[1])
        actions[playing] = chosen
        batch.step(actions.T)
        returns += batch.outcome[Outcome.REWARD] * playing
        seen = torch.cat([seen[:, 1:], batch.obs.T[:, None]], 1)
    return returns.cpu()
