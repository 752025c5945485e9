"""oneDNN's micro-kernel and the copies around it, against NumPy."""

import numpy as np
import pytest
import torch

from sf_brax.algo import brgemm
from sf_brax.kernel.native import NativeCall


def window(random, rows, columns, dtype):
    """A view in any layout, and the larger matrix around it, which is NaN."""
    flipped, step = random.random() < 0.4, 2 if random.random() < 0.05 else 1
    height, width = (columns, rows) if flipped else (rows, columns)
    margin = int(random.choice([0, 1, 2, 16]))
    around = torch.full((height + 2, step * width + 2 * margin), torch.nan, dtype=dtype)
    view = around[1:-1, margin : margin + step * width : step]
    view.copy_(torch.from_numpy(random.normal(size=(height, width))))
    return (view.T if flipped else view), around


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("seed", range(2))
def test_any_layout_gives_numpys_product_and_touches_nothing_else(dtype, seed):
    if not brgemm.is_available(dtype):
        pytest.skip("this CPU or this torch has no such micro-kernel")
    random, multiply, native = np.random.default_rng(seed), brgemm.Brgemm(dtype), 0
    for _ in range(300):
        m, k, n = random.choice([1, 2, 7, 16, 33, 70], 3)
        (a, _), (b, _), (out, around) = (
            window(random, *size, dtype if random.random() < 0.6 else torch.float32)
            for size in ((m, k), (k, n), (m, n))
        )
        accumulate, before, kept = random.random() < 0.3, around.clone(), out.clone()
        wanted = a.to(dtype).double().numpy() @ b.to(dtype).double().numpy()
        wanted += accumulate * out.double().numpy()
        step = multiply(a, b, out, accumulate)
        step()
        native += (is_native := isinstance(step, NativeCall))
        exact = dtype == torch.float32 or (is_native and out.dtype == torch.float32)
        tolerance = 1e-4 if exact else 2e-2
        np.testing.assert_allclose(out.double(), wanted, atol=tolerance, rtol=tolerance)
        out.copy_(kept)
        torch.testing.assert_close(around, before, rtol=0, atol=0, equal_nan=True)
    assert native > 120


def test_shapes_that_do_not_fit_never_reach_the_kernel():
    with pytest.raises(ValueError, match="cannot be"):
        brgemm.Brgemm(torch.float32)(torch.ones(2, 3), torch.ones(4, 5), torch.ones(2, 5))
