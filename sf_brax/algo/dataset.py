"""Turns a batch of trajectories into the table of samples that the loss reads."""

from collections.abc import Callable

import torch
from torch import Tensor

from sf_brax.algo import gaussian
from sf_brax.algo.actor import normalise_obs
from sf_brax.algo.advantages import gae, standardise
from sf_brax.algo.loss import MAX_RATIO, MIN_RATIO, split, table_rows
from sf_brax.algo.model import Model
from sf_brax.algo.network import Network, input_matrix, sample_rows
from sf_brax.algo.normaliser import masked_moments
from sf_brax.algo.ranks import Ranks
from sf_brax.algo.trajectories import Trajectories, timeout_window
from sf_brax.config.settings import Config
from sf_brax.envs.shape import Outcome


class Dataset:
    """Samples are ordered by agent, then by time, and a minibatch is a contiguous run of them.

    If `lagged`, the proximal policy is evaluated afresh, and so are the values. Otherwise the
    policy that acted is the proximal policy, and its recorded outputs serve.
    """

    def __init__(
        self,
        config: Config,
        model: Model,
        network: Network,
        batch: Trajectories,
        lagged: bool,
        ranks: Ranks,
    ) -> None:
        self._config, self._model, self._network = config, model, network
        self._batch, self._lagged, self._ranks = batch, lagged, ranks
        self.settings = config.returns
        # For reports: the critic's values and its targets, `[time, agent]`, not normalised.
        self.values, self.returns = (torch.zeros_like(batch.log_probs) for _ in range(2))
        layout, device, size = model.layout, network.device, config.batch.samples
        ends = (1 + len(batch.timeout_obs)) * config.batch.trajectories
        self._inputs = input_matrix(size + ends, layout.obs_size, network.dtype, device)
        self._heads = sample_rows(layout.action_size + 1, size + ends, device)
        first = 0 if lagged else size
        self._forward = network.bind_forward(self._inputs[first:], self._heads[:, first:])
        self._table = sample_rows(table_rows(layout.action_size), size, device)
        self.x, self.table = self._inputs[:size], self._table
        if config.batch.shuffle_minibatches:
            self.x, self.table = self.x.clone(), self.table.clone()

    def _by_time(self, rows: Tensor) -> Tensor:
        """A view of `[..., sample]` as `[time, ..., agent]`."""
        return rows.view(*rows.shape[:-1], -1, self._config.batch.rollout).movedim(-1, 0)

    def _evaluate(self, beat: Callable[[], None]) -> None:
        """Normalise the observations, and fill the heads of the samples and of the ends."""
        model, batch, size = self._model, self._batch, self._config.batch.samples
        model.observe(batch.obs, self._ranks)
        transform, columns = model.input_transform(), self._inputs[:, : model.layout.obs_size].T
        self._by_time(columns[:, :size]).copy_(
            normalise_obs(model.layout, transform, batch.obs[:-1])
        )
        ends = normalise_obs(
            model.layout, transform, torch.cat([batch.obs[-1:], batch.timeout_obs])
        )
        columns[:, size:].copy_(ends.transpose(0, 1).flatten(1))
        self._network.refresh()
        self._forward(beat)
        if not self._lagged:
            self._by_time(self._heads[:, :size]).copy_(batch.heads)

    def _returns(self, valid: Tensor) -> tuple[Tensor, Tensor]:
        """Advantages and the critic's targets, `[time, agent]`."""
        config, settings, size = self._config, self.settings, self._config.batch.samples
        statistics, outcomes = self._model.return_statistics, self._batch.outcomes
        values = self._heads[-1]
        if config.model.normalize_returns:
            values = statistics.denormalise(values)
        ends = values[size:].view(-1, config.batch.trajectories)
        values = torch.cat([self._by_time(values[:size]), ends[:1]])
        rewards = outcomes[:, Outcome.REWARD] * settings.reward_scale
        rewards.clamp_(-settings.reward_clip, settings.reward_clip)
        truncated = outcomes[:, Outcome.TRUNCATED]
        if settings.value_bootstrap:
            finals = ends[1:, None].expand(-1, timeout_window(config), -1).flatten(0, 1)
            rewards.addcmul_(truncated, finals[: len(rewards)], value=settings.gamma)
        dones = outcomes[:, Outcome.TERMINATED] + truncated
        advantages = gae(rewards, values, dones, valid, settings.gamma, settings.gae_lambda)
        returns = torch.add(advantages, self.values.copy_(values[:-1]), out=self.returns)
        if config.model.normalize_returns:
            statistics.merge(
                *self._ranks.pooled(*masked_moments(returns.flatten(), valid.flatten()))
            )
            returns = statistics.normalise(returns)
        return advantages, returns

    def prepare(self, valid: Tensor, beat: Callable[[], None]) -> None:
        """Update the normalisers and fill the table. `valid` is `[time, agent]`, 0 or 1."""
        model, batch, samples = self._model, self._batch, split(self._table)
        self._evaluate(beat)
        heads = self._heads[:, : self._config.batch.samples]
        advantages, returns = self._returns(valid)
        for rows, source in [
            (samples.actions, batch.actions),
            (samples.old_log_prob, batch.log_probs),
            (samples.advantage, advantages),
            (samples.returns, returns),
            (samples.weight, valid),
        ]:
            self._by_time(rows).copy_(source)
        samples.old_value.copy_(heads[-1])
        samples.old_means.copy_(
            gaussian.means(heads[:-1], model.layout.model.continuous_tanh_scale)
        )
        samples.importance.fill_(1)
        if self._lagged:
            log_std = gaussian.bounded(model.layout.log_std(model.params))
            proximal = gaussian.log_prob(samples.actions, samples.old_means, log_std)
            torch.exp(proximal - samples.old_log_prob, out=samples.importance)
            samples.importance.clamp_(MIN_RATIO, MAX_RATIO)
            samples.old_log_prob.copy_(proximal)
        if self.table is self._table:
            self._standardise()

    def shuffle(self, order: Tensor) -> None:
        torch.index_select(self._inputs, 0, order, out=self.x)
        torch.index_select(self._table, 1, order, out=self.table)
        self._standardise()

    def _standardise(self) -> None:
        samples, count = split(self.table), self._config.batch.num_batches_per_epoch
        views = samples.advantage.view(count, -1), samples.weight.view(count, -1)
        moments = self._ranks.pooled(*masked_moments(*views))
        for view, result in zip(views, standardise(*views, moments), strict=True):
            view.copy_(result)
