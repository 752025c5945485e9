"""Chains of native calls, and the thread pool's jobs in Python and in native code."""

import gc
import threading
import time

import pytest
import torch

from sf_brax.hardware.threads import Threads
from sf_brax.kernel.native import Turns, chain
from sf_brax.kernel.target import host_cpu
from sf_brax.nn.native.dispatch import share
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
def test_a_native_job_covers_each_item_once_at_every_call(steady, count, items):
    ones, visits = torch.ones(400, 1), torch.zeros(400, count)

    def note(thread, span):
        return multiply(ones[span], ones[:1], visits[span, thread : thread + 1], "add")

    job = share(Threads(count, steady), items, 7, note)
    for _ in range(200):
        job()
    assert visits.sum(1).tolist() == [200 * (k in items) for k in range(400)]
    if steady:
        assert set(visits.unique().tolist()) == {0, 200}


def counting(threads, visits):
    ones = torch.ones_like(visits)
    return share(
        threads, range(len(ones)), 1, lambda _, k: multiply(ones[k], ones[:1], visits[k], "add")
    )


def test_the_same_threads_take_both_kinds_of_job_in_any_order():
    before, prepared, done = set(threading.enumerate()), set(), []
    threads = Threads(4, False, lambda: prepared.add(threading.current_thread()))
    visits = torch.zeros(9, 1)
    jobs = counting(threads, visits), counting(threads, visits)
    for k in range(300):
        jobs[k % 2]()
        threads.run(lambda thread, task: done.append(task), k % 5)
    assert visits.unique().tolist() == [300]
    assert sorted(done) == sorted(task for k in range(300) for task in range(k % 5))
    assert prepared == set(threading.enumerate()) - before | {threading.current_thread()}
    assert len(prepared) == 4


def test_a_tasks_error_reaches_the_caller_and_the_pool_goes_on():
    threads, visits = Threads(3), torch.zeros(9, 1)
    job = counting(threads, visits)
    with pytest.raises(ZeroDivisionError):
        threads.run(lambda thread, task: 1 / (thread - 2), 3)
    job()
    assert visits.unique().tolist() == [1]


@pytest.mark.parametrize("native", [False, True])
def test_a_pools_threads_end_with_it(native):
    before = set(threading.enumerate())
    threads = Threads(4, steady=False)
    members = set(threading.enumerate()) - before
    if native:
        counting(threads, torch.zeros(9, 1))()
    time.sleep(0.05)  # some are asleep by now
    del threads
    for member in members:
        member.join(60)
    assert [member.is_alive() for member in members] == [False] * 3
