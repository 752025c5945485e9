"""The fused learner's recurrent cells against torch's, through autograd."""

import pytest
import torch

from sf_brax.algorithms.checking import tolerance, worst_error
from sf_brax.algorithms.ppo.trial import against_autograd
from sf_brax.nn.layers.recurrent import Lstm
from tests.learning.batches import PRIVILEGED, make_learner, use_a_gpus_backend

# Widths that fill no whole vectors, and sequences that fill several chunks and part of one.
WIDE = {"use_rnn": True, "rnn_size": 37, "env_agents": 46, "rollout": 11, "shape": PRIVILEGED}
WIDE |= {"num_batches_per_epoch": 1, "threads": 2}


@pytest.mark.parametrize(
    ("products", "dtype"),
    [("own", torch.float32), ("own", torch.bfloat16), ("blas", torch.float32)],
)
@pytest.mark.parametrize(
    "flags",
    [
        {"rnn_type": "gru", "rnn_num_layers": 2, "encoder_mlp_layers": ()},
        {"rnn_type": "gru", "recurrence": 1, "nonlinearity": "swish"},
        {"rnn_type": "lstm", "norm_layer": "layer_norm", "decoder_mlp_layers": (6,)},
    ],
)
def test_each_parts_gradient_is_autograds(flags, products, dtype, monkeypatch):
    monkeypatch.setenv("SF_BRAX_PRODUCTS", products)
    learner = make_learner(dtype=dtype, **WIDE | flags)
    assert (learner.gradients_by, learner.dtype) == ("fused", dtype)
    assert worst_error(against_autograd(learner.gradients)) < tolerance(learner.backend, dtype)


class Forgetful(Lstm):
    """Its gradient does not pass through the memory cell."""

    @staticmethod
    def retreat(kept, state, d_next):
        d_sums, (d_h, d_c) = Lstm.retreat(kept, state, d_next)
        return d_sums, [d_h, d_c * 0]


def test_a_wrong_gradient_through_time_is_caught_at_the_start(monkeypatch, caplog):
    monkeypatch.setattr("sf_brax.nn.tower.CORES", {"lstm": f"{__name__}:Forgetful"})
    assert make_learner(rnn_type="lstm", **WIDE).gradients_by == "autograd"
    assert "The fused gradient is off" in caplog.text


def test_a_gpu_takes_autograd(monkeypatch):
    use_a_gpus_backend(monkeypatch)
    assert make_learner(**WIDE).gradients_by == "autograd"
