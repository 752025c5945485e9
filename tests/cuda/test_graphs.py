"""A failed capture, against a stand-in that behaves as torch's CUDA graphs do.

tests/device has the same on a GPU.
"""

import contextlib
from types import SimpleNamespace

import pytest
import torch

from sf_brax.errors import UsageError
from sf_brax.trainer.graphs import Graphed


class Graphs:
    """Work is only noted during a capture. An illegal call breaks it, and so its end fails."""

    def __init__(self):
        self.capturing, self.broken, self.tidy = None, False, False
        self.pools, self.random_state = set(), "free"

    def launch(self, work):
        self.capturing.append(work) if self.capturing is not None else work()

    def read_back(self):
        if self.capturing is not None:
            self.broken = True
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing\nMore")

    @contextlib.contextmanager
    def graph(self, graph, pool, stream, capture_error_mode):
        self.capturing = recorded = []
        self.pools.add(pool)
        self.random_state = "capturing"
        try:
            yield
        finally:
            self.capturing = None
            if self.tidy or not self.broken:
                self.end_pool(0, pool)
            if self.broken:
                raise RuntimeError("CUDA error: operation failed due to a previous error")
            self.random_state, graph.replay = "free", lambda: [work() for work in recorded]

    def end_pool(self, device, pool):
        if pool not in self.pools:
            raise RuntimeError("endAllocatePool: not currently recording to mempool_id")
        self.pools.remove(pool)


@pytest.fixture
def graphs(monkeypatch):
    state = Graphs()
    generator = SimpleNamespace(
        clone_state=lambda: state.random_state,
        graphsafe_set_state=lambda saved: setattr(state, "random_state", saved),
    )
    parts = {"graph": state.graph, "CUDAGraph": SimpleNamespace, "graph_pool_handle": object}
    parts |= {"stream": contextlib.nullcontext, "Stream": object, "current_stream": object}
    parts |= {"current_device": lambda: 0, "default_generators": [generator]}
    for name, part in parts.items():
        monkeypatch.setattr(torch.cuda, name, part)
    monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", state.end_pool, raising=False)
    return state


def count_to_three(graphs, meanwhile):
    total = torch.zeros(4)

    def add_one():
        graphs.launch(lambda: total.add_(1))
        meanwhile(total)

    graphed = Graphed("sum", add_one, [total], capture=True)
    for _ in range(3):
        graphed()
    assert total.tolist() == [3] * 4
    assert (graphs.pools, graphs.random_state) == (set(), "free")


def test_a_graph_replaces_the_function(graphs):
    calls = []
    count_to_three(graphs, calls.append)
    assert len(calls) == 2


@pytest.mark.parametrize("tidy", [False, True], ids=["torch 2.11", "newer"])
def test_a_failed_capture_names_its_first_error_and_is_cleaned_up(graphs, tidy, caplog):
    graphs.tidy = tidy
    count_to_three(graphs, lambda total: graphs.read_back())
    (message,) = caplog.messages
    assert message.endswith("slowly: CUDA error: operation not permitted when stream is capturing")


def test_a_graph_with_other_results_is_not_used(graphs, caplog):
    def add_more(total):
        if graphs.capturing is not None:
            graphs.launch(lambda: total.add_(4))

    count_to_three(graphs, add_more)
    assert "its results differ" in caplog.text


@pytest.mark.parametrize("damage", ["illegal memory access", "results differ"])
def test_a_fallback_that_the_capture_has_damaged_ends_the_run(graphs, damage):
    def meanwhile(total):
        graphs.read_back()
        if graphs.broken and damage == "illegal memory access":
            raise RuntimeError(damage)
        total.add_(graphs.broken)

    with pytest.raises(UsageError, match=f"not permitted.*without one too.*{damage}"):
        count_to_three(graphs, meanwhile)
