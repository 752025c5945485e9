"""The policy in C, compiled without any library, against the ONNX file."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest
import torch

from sf_brax.config.env_settings import EnvSettings
from sf_brax.config.learning import ModelSettings
from sf_brax.nn.layout import Layout
from sf_brax.nn.model import Model
from sf_brax.policy.deployed import Deployed
from sf_brax.tools.bundle.c_policy import as_c

onnxruntime = pytest.importorskip("onnxruntime")
STRICT = "-std=c99 -pedantic -Wall -Wextra -Wdouble-promotion -Werror -O2 -ffreestanding -nostdinc"


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
@pytest.mark.parametrize(
    "settings",
    [
        {"continuous_tanh_scale": 1.0},
        {"nonlinearity": "swish", "norm_layer": "layer_norm", "adaptive_stddev": True},
        {"adaptive_stddev": True, "tanh_actions": True},
        {"nonlinearity": "relu", "use_rnn": True, "decoder_mlp_layers": (9,)},
        {"nonlinearity": "tanh", "use_rnn": True, "rnn_type": "lstm", "normalize_input": False},
    ],
)
def test_its_actions_are_the_onnx_files(settings, tmp_path):
    from sf_brax.policy.export import _oldest

    sizes = {"encoder_mlp_layers": (20, 12), "rnn_size": 7, "rnn_num_layers": 2}
    model = Model(Layout(ModelSettings(**sizes, **settings), 16, 4, 5), torch.device("cpu"))
    model.params.normal_(0, 0.4, generator=torch.Generator().manual_seed(0))
    model.obs_statistics.merge(torch.linspace(-1, 1, 16), torch.linspace(0.1, 9, 16), 100)
    gains = (2.0, 1.0, 0.5, 1.5) if "nonlinearity" not in settings else ()
    env = EnvSettings(clamp_actions="continuous_tanh_scale" not in settings, action_gain=gains)
    (tmp_path / "policy.c").write_text(as_c(model, env))
    build = f"cc {STRICT} -fno-stack-protector -shared -fPIC -nostdlib -o policy.so policy.c"
    subprocess.run(build.split(), cwd=tmp_path, check=True)
    needs = subprocess.run(["nm", "-u", tmp_path / "policy.so"], capture_output=True, check=True)
    assert not needs.stdout

    def in_c(obs, state):
        arrays = obs, state, np.zeros(4, np.float32)
        ctypes.CDLL(tmp_path / "policy.so").policy_act(
            *(ctypes.c_void_p(x.ctypes.data) for x in arrays)
        )
        return arrays[2]

    session = onnxruntime.InferenceSession(
        _oldest(Deployed(model, env, None), model).SerializeToString()
    )
    state = np.zeros(model.layout.towers[0].state_size, np.float32)
    theirs = {"state": state[None].copy()} if len(state) else {}
    for obs in np.random.default_rng(0).normal(0, [[0.1], [1], [30]] * 10, (30, 11)).astype("f4"):
        actions, *later = session.run(None, {"obs": obs[None], **theirs})
        theirs = dict(zip(theirs, later, strict=True))
        np.testing.assert_allclose(in_c(obs, state), actions[0], atol=5e-5)
    assert np.isnan(in_c(np.full(11, np.nan, np.float32), state)).all()
