"""Autograd gives any model's gradient for a minibatch."""

from collections.abc import Callable

import torch
from torch import Tensor

from sf_brax.algorithms.ppo.extra_loss import ExtraLoss
from sf_brax.algorithms.ppo.loss import Terms, coefficients, loss_terms
from sf_brax.config.learning import LossSettings
from sf_brax.nn.backend.interface import Backend
from sf_brax.nn.forward import Forward
from sf_brax.nn.model import Model
from sf_brax.nn.network import sample_rows
from sf_brax.nn.recurrence import Memory

Compute = Callable[[], Tensor]  # fills `gradient` and `head`, and returns the four `Terms`


class Gradients:
    """Each thread sums the gradients of its chunks, and the threads' sums are added at the end."""

    name = "autograd"

    def __init__(
        self, model: Model, settings: LossSettings, batch_size: int, backend: Backend
    ) -> None:
        self.model, self.settings, self.backend = model, settings, backend
        self._threads, layout = backend.threads, model.layout
        self._sums = model.params.new_zeros(self._threads.count, layout.size)
        self.gradient = self._sums[0]
        self.old_log_std = layout.log_std(model.params).clone()
        self.head = sample_rows(layout.policy_size + 1, batch_size, model.params.device)
        self.extra = model.params.new_zeros(())  # the user's term, on this rank's samples
        self.annealing = model.params.new_ones(())  # a tensor, so that a CUDA graph follows it
        self._extra_loss = ExtraLoss(settings.extra_loss, layout) if settings.extra_loss else None
        self._per_thread: list[tuple[Forward, dict[str, Tensor]]] = []

    def retune(self, settings: LossSettings) -> None:
        self.settings = settings

    def anneal(self, factor: float) -> None:
        self.annealing.fill_(factor)

    def annealed(self, terms: Terms) -> Terms:
        return terms._replace(entropy=terms.entropy * self.annealing)

    def _add_chunk(
        self, thread: int, x: Tensor, table: Tensor, memory: Memory | None, head: Tensor
    ) -> Tensor:
        forward, totals = self._per_thread[thread]
        with torch.enable_grad():
            output = forward(x, memory)
            terms = loss_terms(
                self.model.layout,
                output.head,
                forward.log_std,
                self.old_log_std,
                table,
                self.settings,
            )
            pairs = zip(coefficients(self.settings), self.annealed(terms), strict=True)
            parts = [weight * term for weight, term in pairs if weight]
            if self._extra_loss:
                parts.append(self._extra_loss(forward, x, memory, output, table))
                self.extra.copy_(parts[-1].detach())
            loss = torch.stack(parts).sum()
        forward.add_gradient(loss, totals)
        head.copy_(output.head.detach())
        return torch.stack(terms).detach()

    def bind(
        self, x: Tensor, table: Tensor, memory: Memory | None = None, order: Tensor | None = None
    ) -> Compute:
        """Binds a minibatch that will be in `x`, from `input_rows`, and in `table` and `memory`.

        With `order`, it has only those rows of `x`.
        """
        layout, params = self.model.layout, self.model.params
        chunks = self.backend.eager_spans(table.shape[1], memory.steps if memory else 1)
        if self._extra_loss:  # it may compare samples, so it sees them all at once
            chunks = [slice(0, table.shape[1])]
        sums_in_use = self._sums[: len(chunks)]
        terms = params.new_zeros(len(chunks), len(Terms._fields))
        for total in sums_in_use[len(self._per_thread) :]:
            self._per_thread.append((Forward(layout, params, True), layout.pieces(total)))

        def job(thread: int, task: int) -> None:
            span = chunks[task]
            part, head = memory.part(span) if memory else None, self.head[:, span]
            rows = x[span] if order is None else x.index_select(0, order[span])
            terms[task].copy_(self._add_chunk(thread, rows, table[:, span], part, head))

        def compute() -> Tensor:
            for total in sums_in_use:
                total.zero_()
            self._threads.run(job, len(chunks))
            for total in sums_in_use[1:]:
                self.gradient += total
            return terms.sum(0)

        return compute
