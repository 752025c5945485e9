"""Envs against XLA: as vector code, as the one-agent-per-thread code of a GPU, and as PTX.

`benchmarks/sweeps` does the same for every env on every pipeline.
"""

import dataclasses

import pytest
import torch

from sf_brax.envs import kernel_cache
from sf_brax.envs.agent import Agent
from sf_brax.envs.engines import fuse
from sf_brax.envs.engines.fuse import Step, build_entries
from sf_brax.envs.engines.fused import checked_kernel, step_errors
from sf_brax.envs.registry import default_pipeline
from sf_brax.envs.shape import Outcome
from sf_brax.envs.sources.brax.source import ENV_NAMES
from sf_brax.envs.spec import EnvSpec
from sf_brax.kernel import graph, preflight
from sf_brax.kernel.target import CUDA, host_cpu
from tests.kernel.compare import assemble

LARGE = ("halfcheetah", "humanoid", "humanoidstandup", "pusher")
QUICK = [EnvSpec(name, default_pipeline(name)) for name in ENV_NAMES if name not in LARGE]


def checked_entry(spec, *others):
    """Builds afresh, and leaves this CPU's kernel in the cache for the other tests."""
    entries = build_entries(Step(Agent(spec)), [host_cpu(), *others])
    outcomes = entries[0].arrays["outcome"]
    assert outcomes[Outcome.TERMINATED : Outcome.DIVERGED].any(), "the record holds no reset"
    for entry in (entry for entry in entries if entry.binary.form != "ptx"):
        errors = step_errors(checked_kernel(entry, torch.device("cpu")), entry)
        assert errors.median() < 1e-3
        assert errors.quantile(0.9) < 2e-2
    kernel_cache.keep(kernel_cache.kernel_key(spec, host_cpu()), entries[0])
    return entries[-1]


def check_every_target(spec, folder):
    per_thread = dataclasses.replace(host_cpu(), width=1)
    assemble(checked_entry(spec, per_thread, CUDA).binary.code, folder)


@pytest.mark.parametrize("spec", [*QUICK, EnvSpec("CartpoleBalance", "mjx")], ids=str)
def test_kernels_match_brax_and_assemble(spec, tmp_path):
    check_every_target(spec, tmp_path)


@pytest.mark.parametrize(
    "limits", [[(preflight, "MAX_ELEMENTS")], [(fuse, "MAX_OPERATIONS"), (graph, "MAX_OPERATIONS")]]
)
def test_a_step_that_is_too_large_is_refused_before_xla_starts(limits, monkeypatch):
    agent = Agent(EnvSpec("inverted_pendulum", "spring"))
    for module, name in limits:
        monkeypatch.setattr(module, name, 1000)
    monkeypatch.setattr(fuse, "lower", lambda *_: pytest.fail("the reference was traced"))
    with pytest.raises(graph.Unsupported, match="1,000"):
        build_entries(Step(agent), [host_cpu()])
