"""The generated routines against NumPy and torch, in the shapes of every kind of vector unit."""

import dataclasses
import re

import llvmlite.binding as llvm
import numpy as np
import pytest
import torch
from torch.nn import functional

from sf_brax.config.learning import ModelSettings
from sf_brax.config.registry import ACTIVATIONS, chosen
from sf_brax.hardware.threads import Threads
from sf_brax.kernel.native import chain
from sf_brax.kernel.target import Target, host_cpu
from sf_brax.nn.layers.elu import Elu
from sf_brax.nn.layers.tanh import Tanh
from sf_brax.nn.layout import Layout
from sf_brax.nn.native import amx, blas
from sf_brax.nn.native.backend import NativeBackend
from sf_brax.nn.native.feeding import Feeding
from sf_brax.nn.native.packing import Packing, TurnedPacking
from sf_brax.nn.native.product import Product, band_vectors
from sf_brax.nn.native.products import Products
from sf_brax.nn.normaliser import normalise_obs
from sf_brax.nn.passes import input_rows
from tests.learning.batches import CPU

FUNCTIONS = {"elu": functional.elu, "relu": torch.relu, "tanh": torch.tanh}
SLOPES = {
    "elu": lambda y: (y + 1).clamp(max=1),
    "relu": lambda y: y > 0,
    "tanh": lambda y: 1 - y**2,
}
AVX2 = Target("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma", 8)
AVX512 = Target("x86_64-unknown-linux-gnu", "znver4", "+avx512f,+avx512bf16", 16)
NEON = Target("aarch64-unknown-linux-gnu", "generic", "+neon", 4)


def native(width):
    return NativeBackend(Threads(2, steady=False), with_lanes(width))


def with_lanes(width):
    """LLVM splits or narrows the vectors to suit this CPU, so each unit's layout can be run."""
    return dataclasses.replace(host_cpu(), width=width)


def assembly(routine, target):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    kind = llvm.Target.from_triple(target.triple)
    machine = kind.create_target_machine(target.cpu, target.features)
    module = llvm.parse_assembly(routine.module(target).text)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions(1)))
    return machine.emit_assembly(module)


def window(random, rows, columns, dtype, flipped=None):
    """A view with dense rows or columns, and the larger matrix around it, which is NaN."""
    flipped = random.random() < 0.4 if flipped is None else flipped
    height, width = (columns, rows) if flipped else (rows, columns)
    margin = int(random.choice([0, 1, 16]))
    around = torch.full((height + 2, width + 2 * margin), torch.nan, dtype=dtype)
    view = around[1:-1, margin : margin + width]
    view.copy_(torch.from_numpy(random.normal(size=(height, width))))
    return (view.T if flipped else view), around


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("width", "nonlinearity"), [(4, "tanh"), (8, "relu"), (16, "elu")])
def test_any_layout_gives_numpys_product_and_touches_nothing_else(dtype, width, nonlinearity):
    check_products(
        Products(dtype, with_lanes(width), chosen(ACTIVATIONS, nonlinearity)()),
        dtype,
        nonlinearity,
        width,
    )


@pytest.mark.skipif(not amx.usable(host_cpu()), reason="this CPU has no AMX")
def test_so_does_amx():
    check_products(amx.AmxProducts(host_cpu(), Elu()), torch.bfloat16, "elu", seed=0)


@pytest.mark.parametrize("nonlinearity", ["elu", "tanh"])
def test_so_does_blas(nonlinearity):
    activation = chosen(ACTIVATIONS, nonlinearity)()
    products = blas.BlasProducts(blas.checked_sgemm(), host_cpu(), activation)
    check_products(products, torch.float32, nonlinearity, seed=1)


def test_a_blas_that_is_missing_or_wrong_is_not_used(monkeypatch, caplog):
    sgemm = blas._sgemm
    monkeypatch.setattr(blas, "_sgemm", lambda *operands, adds: sgemm(*operands, False))
    assert blas.checked_sgemm.__wrapped__() is None and "gives wrong results" in caplog.text
    monkeypatch.setattr(blas, "_library", lambda: "no_such_library")
    assert blas.checked_sgemm.__wrapped__() is None and "Cannot bind sgemm" in caplog.text


def check_products(products, dtype, nonlinearity, seed):
    random = np.random.default_rng(seed)
    for _ in range(300):
        m, k = random.choice([1, 2, 6, 7, 16, 20, 32, 33, 50, 70], 2)
        n = random.choice([1, 7, 19, 64, 135])
        finish = str(random.choice(["store", "add", "activate", "slope"]))
        activated = finish in ("activate", "slope")
        (a, _), (b, _) = (
            window(random, *size, dtype if random.random() < 0.6 else torch.float32)
            for size in ((m, k), (k, n))
        )
        out, around = window(random, m, n, *((dtype, False) if activated else (torch.float32,)))
        before, kept = around.clone(), out.clone()
        sums = torch.from_numpy(a.to(dtype).double().numpy() @ b.to(dtype).double().numpy())
        wanted = {
            "store": sums,
            "add": sums + kept,
            "activate": FUNCTIONS[nonlinearity](sums),
            "slope": sums * SLOPES[nonlinearity](kept.double()),
        }[finish]
        if finish != "add" and random.random() < 0.5:
            b, packs = products.packed(b)
            chain(packs)()
        chain(products.multiply(a, b, out, finish))()
        relative = 1e-5 if out.dtype == torch.float32 else 2**-8
        np.testing.assert_allclose(out.double(), wanted, atol=1e-4, rtol=relative)
        out.copy_(kept)
        torch.testing.assert_close(around, before, rtol=0, atol=0, equal_nan=True)


def test_elu_is_accurate_everywhere_and_passes_nans():
    extremes = torch.tensor([-torch.inf, -1e30, -1e-20, 0, 1e30, torch.inf, torch.nan])
    x = torch.cat([torch.linspace(-100, 5, 100_000), -torch.logspace(-9, 0, 1000), extremes])[
        :, None
    ]
    out, products = torch.zeros_like(x), Products(torch.float32, host_cpu(), Elu())
    chain(products.multiply(x, torch.ones(1, 1), out, "activate"))()
    wanted = functional.elu(x.double())
    torch.testing.assert_close(out.double(), wanted, rtol=0, atol=4e-7, equal_nan=True)
    torch.testing.assert_close(out.double(), wanted, rtol=2e-6, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("out", "finish", "message"),
    [
        (torch.ones(2, 6), "store", "cannot be"),
        (torch.ones(2, 5, dtype=torch.bfloat16), "store", "into torch.bfloat16"),
        (torch.ones(5, 2).T, "activate", "into strides"),
        (torch.ones(2, 10)[:, ::2], "add", "into strides"),
    ],
)
def test_results_that_do_not_fit_never_reach_the_code(out, finish, message):
    products = Products(torch.float32, host_cpu(), Elu())
    with pytest.raises(ValueError, match=message):
        products.multiply(torch.ones(2, 3), torch.ones(3, 5), out, finish)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("width", [4, 8, 16])
def test_feeding_gives_torchs_inputs(dtype, width):
    random, generator = np.random.default_rng(width), torch.Generator().manual_seed(0)
    for _ in range(15):
        seen, privileged = random.choice([1, 15, 16, 17]), random.choice([0, 8, 31])
        settings = ModelSettings(normalize_input=width != 4)
        layout = Layout(settings, int(seen + privileged), 1, int(privileged))
        steps, agents = random.choice([1, 3]), random.choice([1, 5, 16, 300])
        obs = 4 * torch.randn(steps, layout.obs_size, agents, generator=generator)
        obs[0, 0, 0] = torch.nan
        transform = torch.randn(2, layout.obs_size, generator=generator)
        got, wanted = (input_rows(layout, (agents + 1) * steps, dtype, CPU) for _ in range(2))
        views = [x.view(-1, steps, x.shape[1])[:agents].permute(1, 2, 0) for x in (got, wanted)]
        native(width).feed(layout, transform, obs, views[0])()
        for rows, columns in layout.feeds:
            views[1][:, columns] = normalise_obs(layout, transform, obs)[:, rows]
        torch.testing.assert_close(got, wanted, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("width", [4, 8, 16])
@pytest.mark.parametrize("shape", [(2, 1, 1), (3, 5, 17), (25, 4, 3000)])
def test_moments_are_numpys_even_far_from_zero(width, shape):
    obs = 1000 + torch.randn(shape, generator=torch.Generator().manual_seed(width))
    mean, var = torch.zeros(2, shape[1])
    native(width).moments(obs, mean, var)()
    exact = obs.double().numpy()
    np.testing.assert_allclose(mean, exact.mean((0, 2)), rtol=1e-7)
    np.testing.assert_allclose(var, exact.var((0, 2), ddof=1), rtol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("count", [1, 5, 200])
def test_shuffled_copies_are_torchs(dtype, count):
    generator = torch.Generator().manual_seed(count)
    x, table = torch.randn(200, 48, generator=generator).to(dtype), torch.rand(7, 200)
    order = torch.randperm(200, generator=generator)[:count]
    rows, columns = torch.zeros(count + 1, 48, dtype=dtype), torch.zeros(7, count + 1)
    backend = native(host_cpu().width)
    backend.take_rows(x, order, rows[:-1])()
    backend.take_columns(table, order, columns[:, :-1])()
    assert torch.equal(rows, functional.pad(x[order], (0, 0, 0, 1)))
    assert torch.equal(columns, functional.pad(table[:, order], (0, 1)))


@pytest.mark.parametrize(
    ("target", "element", "instruction"),
    [
        (AVX2, "float32", "vfmadd"),
        (AVX512, "float32", "vfmadd"),
        (AVX512, "bfloat16", "vdpbf16ps"),
        (NEON, "float32", "fmla"),
    ],
)
@pytest.mark.parametrize(("finish", "along"), [("activate", True), ("slope", True), ("add", False)])
def test_each_units_inner_loop_keeps_its_tile_in_registers(
    target, element, instruction, finish, along
):
    vectors = band_vectors(target)
    product = Product(element, finish, None if finish == "add" else Elu(), vectors, False, along)
    loops = re.finditer(r"^(\.LBB\w+):[^:]*?\s\1$", assembly(product, target), re.M)
    products = 6 * vectors * (4 if along and target != NEON else 1)
    inner = next(loop[0] for loop in loops if loop[0].count(instruction) == products)
    assert not re.search(r"%rsp|\bsp\b", inner), inner


@pytest.mark.parametrize(
    "routine",
    [
        Product("bfloat16", "activate", Tanh(), 2, masked=True, along=False),
        Product("bfloat16", "slope", Elu(), 1, masked=True, along=True),
        Packing("float32", paired=True, dense=True),
        TurnedPacking("float32", paired=True),
        Feeding("bfloat16", clipped=True),
    ],
)
def test_avx512_rounds_to_bf16_by_its_own_instruction_and_calls_no_library(routine):
    text = assembly(routine, AVX512)
    assert "vcvtneps2bf16" in text
    assert "call" not in text
