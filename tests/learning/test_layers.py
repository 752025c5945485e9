"""The layers' steps against torch's own modules."""

import dataclasses
import itertools

import pytest
import torch
from torch import nn

from sf_brax.config.learning import ModelSettings
from sf_brax.hardware.threads import Threads
from sf_brax.kernel.native import chain
from sf_brax.kernel.target import host_cpu
from sf_brax.nn.backend.torch_backend import TorchBackend
from sf_brax.nn.layers.layer_norm import LayerNorm
from sf_brax.nn.layers.tanh import Tanh
from sf_brax.nn.layout import Layout
from sf_brax.nn.model import initial_params
from sf_brax.nn.native.backend import NativeBackend, fastest_products
from sf_brax.nn.native.products import Products
from sf_brax.nn.native.workspace import NativeWorkspace
from sf_brax.nn.passes import input_rows
from sf_brax.nn.workspace import Values, WeightCopies
from tests.learning.batches import CPU, make_learner

MODULES = {"elu": nn.ELU, "tanh": nn.Tanh, "swish": nn.SiLU}
WIDTHS, OBS, ROWS = (37, 16, 5), 11, 23


def torchs(layout, params, nonlinearity, normed):
    modules = []
    for inputs, outputs in zip((OBS, *WIDTHS), WIDTHS, strict=False):
        modules += [nn.Linear(inputs, outputs), *[nn.LayerNorm(outputs)] * normed]
        modules.append(MODULES[nonlinearity]())
    model = nn.Sequential(*modules, nn.Linear(WIDTHS[-1], 4))
    for theirs, ours in zip(model.parameters(), list(layout.pieces(params).values()), strict=False):
        theirs.data.copy_(ours)
    return model


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("lanes", "nonlinearity", "norm_layer"),
    [
        (16, "swish", "none"),
        (16, "swish", "layer_norm"),
        (8, "elu", "layer_norm"),
        (4, "tanh", "layer_norm"),
        (None, "swish", "layer_norm"),
    ],
)
def test_a_network_has_torchs_outputs_and_gradients(lanes, nonlinearity, norm_layer, dtype):
    settings = ModelSettings(
        encoder_mlp_layers=WIDTHS, nonlinearity=nonlinearity, norm_layer=norm_layer
    )
    layout, generator = Layout(settings, OBS, 3), torch.Generator().manual_seed(0)
    params, (tower,) = initial_params(layout, 0), layout.towers
    for view in layout.pieces(params).values():
        view += 0.2 * torch.randn(view.shape, generator=generator)
    backend = TorchBackend(CPU, Threads())
    if lanes:
        backend = NativeBackend(Threads(), dataclasses.replace(host_cpu(), width=lanes))
    network = backend.network(tower, params, dtype, ROWS)
    x = input_rows(layout, ROWS, dtype, CPU)
    x[:, :OBS] = torch.randn(ROWS, OBS, generator=generator)
    head, d_head = torch.zeros(4, ROWS), torch.randn(4, ROWS, generator=generator)
    sums = torch.zeros_like(network.workspaces[0].weights)
    chain(network.forward_steps(0, x, head) + network.backward_steps(0, x, d_head, sums))()

    model = torchs(layout, params, nonlinearity, norm_layer != "none")
    wanted = model(x[:, :OBS].float()).T
    wanted.backward(d_head)
    pairs = zip(layout.pieces(sums.float()).values(), model.parameters(), strict=False)
    for got, truth in [(head, wanted), *((ours, theirs.grad) for ours, theirs in pairs)]:
        assert (got - truth).norm() < (1e-4 if dtype == torch.float32 else 0.05) * truth.norm()


@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_layer_norm_is_exact_far_from_zero_and_keeps_a_nan_in_its_row(lanes):
    target, rng = dataclasses.replace(host_cpu(), width=lanes), torch.Generator().manual_seed(0)
    for rows, width in itertools.product([2, 16, 35], [1, 5, 16, 257]):
        layer = LayerNorm("norm", width, width, 0)
        layer.activation, params = Tanh(), torch.zeros(layer.end)
        layer.initialise(params, rng)
        products = Products(torch.float32, target)
        workspace = NativeWorkspace(params, WeightCopies(), products, rows)
        x = 1000 + torch.randn(rows, width, generator=rng)
        x[0, 0], x[1, -1] = 1e5, torch.nan
        wanted = nn.functional.layer_norm(x.double(), [width]).tanh().float()
        out = workspace.output_of(layer, rows, width)
        chain(layer.forward_steps(workspace, Values(x, x), out))()
        torch.testing.assert_close(out.values, wanted, rtol=0, atol=2e-4, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("nonlinearity", ["relu", "swish"])
def test_a_normalised_network_learns_on_the_fused_path(dtype, nonlinearity):
    flags = {"nonlinearity": nonlinearity, "norm_layer": "layer_norm", "env_agents": 256}
    learner = make_learner(dtype=dtype, encoder_mlp_layers=(128, 128), **flags)
    assert (learner.gradients_by, learner.dtype) == ("fused", dtype)
    assert learner.model.named()["encoder.encoders.obs.mlp_head.3.weight"].eq(1).all()


@pytest.mark.parametrize(("products", "norm_layer"), [("blas", "layer_norm"), ("own", "none")])
def test_either_kind_of_products_can_be_chosen(monkeypatch, products, norm_layer):
    monkeypatch.setenv("SF_BRAX_PRODUCTS", products)
    assert (fastest_products(torch.float32, host_cpu()).name == "BLAS") == (products == "blas")
    test_a_network_has_torchs_outputs_and_gradients(4, "swish", norm_layer, torch.float32)
