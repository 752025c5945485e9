"""Direct BLAS calls and chains of them, against NumPy."""

import gc

import numpy as np
import pytest
import torch

from sf_brax.algo.matmul import matmul
from sf_brax.hardware.threads import Threads
from sf_brax.kernel.native import NativeCall, chain


def window(random, rows, columns):
    """A view in any layout, and the larger matrix around it."""
    flipped, step = random.random() < 0.5, 2 if random.random() < 0.1 else 1
    height, width = (columns, rows) if flipped else (rows, columns)
    margin = int(random.integers(3))
    around = torch.from_numpy(random.normal(size=(height + 1, step * width + margin)).astype("f"))
    view = around[1:, margin::step]
    return (view.T if flipped else view), around


@pytest.mark.parametrize("seed", range(5))
def test_any_layout_gives_numpys_product_and_touches_nothing_else(seed):
    random, direct = np.random.default_rng(seed), 0
    for _ in range(100):
        m, k, n = random.choice([1, 2, 7, 33], 3)
        (a, _), (b, _), (out, around) = (window(random, *x) for x in ((m, k), (k, n), (m, n)))
        accumulate, before, kept = random.random() < 0.5, around.clone(), out.clone()
        wanted = a.double().numpy() @ b.double().numpy() + accumulate * out.numpy()
        step = matmul(a, b, out, accumulate)
        chain([step])()
        direct += isinstance(step, NativeCall)
        np.testing.assert_allclose(out, wanted, atol=1e-4)
        out.copy_(kept)
        assert torch.equal(around, before)
    assert direct > 50 or not torch.backends.mkl.is_available()


def test_a_chain_keeps_its_order_and_its_buffers():
    x, y = torch.ones(1, 300), torch.zeros(1, 300)
    both = chain([matmul(x, 2 * torch.eye(300), y), matmul(y, 3 * torch.eye(300), x, True)])
    gc.collect()
    litter = [torch.full((300, 300), torch.nan) for _ in range(8)]
    both()
    chain([both, lambda: x.add_(1)])()
    assert x.unique().tolist() == [50]
    del litter


def test_shapes_that_do_not_fit_never_reach_blas():
    with pytest.raises(ValueError, match="cannot be"):
        matmul(torch.ones(2, 3), torch.ones(4, 5), torch.ones(2, 5))


@pytest.mark.parametrize("steady", [True, False])
@pytest.mark.parametrize("tasks", [0, 1, 2, 50])
def test_threads_run_each_task_once(steady, tasks):
    done = []
    Threads(3, steady).run(lambda thread, task: done.append((task, thread)), tasks)
    assert sorted(task for task, _ in done) == list(range(tasks))
    assert all(thread == task % 3 if steady else thread < tasks for task, thread in done)
