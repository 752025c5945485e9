"""Chains of native calls, and the two kinds of thread that make them."""

import gc
import threading
import time

import pytest
import torch

from sf_brax.hardware.threads import Threads
from sf_brax.kernel.native import Turns, chain
from sf_brax.kernel.target import host_cpu
from sf_brax.nn.native.crew import Crew
from sf_brax.nn.native.products import Products


def multiply(*arguments):
    return Products(torch.float32, host_cpu()).multiply(*arguments)


def test_a_chain_keeps_its_order_and_its_buffers():
    x, y = torch.ones(1, 300), torch.zeros(1, 300)
    both = chain(multiply(x, 2 * torch.eye(300), y) + multiply(y, 3 * torch.eye(300), x, "add"))
    gc.collect()
    litter = [torch.full((300, 300), torch.nan) for _ in range(8)]
    both()
    chain([both, lambda: x.add_(1)])()
    assert x.unique().tolist() == [50]
    del litter


def test_a_series_refuses_turns_that_are_not_alike():
    x = torch.ones(1, 1)
    with pytest.raises(ValueError, match="different functions"):
        Turns(multiply(x, x, x), multiply(x, x, x, "add"))


@pytest.mark.parametrize("steady", [True, False])
@pytest.mark.parametrize("tasks", [0, 1, 2, 50])
def test_threads_run_each_task_once(steady, tasks):
    done = []
    Threads(3, steady).run(lambda thread, task: done.append((task, thread)), tasks)
    assert sorted(task for task, _ in done) == list(range(tasks))
    assert all(thread == task % 3 if steady else thread < tasks for task, thread in done)


@pytest.mark.parametrize("steady", [True, False])
@pytest.mark.parametrize("count", [1, 3, 20])
@pytest.mark.parametrize("items", [range(3), range(7), range(5, 19), range(2, 400)])
def test_a_crew_covers_each_item_once_in_every_job(steady, count, items):
    ones, visits = torch.ones(400, 1), torch.zeros(400, count)

    def note(hand, span):
        return multiply(ones[span], ones[:1], visits[span, hand : hand + 1], "add")

    job = Crew(count, steady).share(items, 7, note)
    for _ in range(200):
        job()
    assert visits.sum(1).tolist() == [200 * (k in items) for k in range(400)]
    if steady:
        assert set(visits.unique().tolist()) == {0, 200}


def test_a_crews_threads_end_with_it():
    before = set(threading.enumerate())
    crew = Crew(4, steady=False)
    members = set(threading.enumerate()) - before
    time.sleep(0.05)  # some are asleep by now
    del crew
    for member in members:
        member.join(60)
    assert [member.is_alive() for member in members] == [False] * 3
