"""Every env against XLA: as vector code, as the one-agent-per-thread code of a GPU, and as PTX."""

import dataclasses

import pytest
import torch

from sf_brax.envs.agent import Agent
from sf_brax.envs.engines import fuse
from sf_brax.envs.engines.fuse import build_entries
from sf_brax.envs.engines.fused import checked_kernel, step_errors
from sf_brax.envs.registry import default_pipeline, source_of
from sf_brax.envs.shape import Outcome
from sf_brax.envs.sources.brax.source import ENV_NAMES
from sf_brax.envs.spec import EnvSpec
from sf_brax.kernel import graph, preflight
from sf_brax.kernel.target import CUDA, host_cpu
from tests.kernel.compare import assemble

LARGE = ("halfcheetah", "humanoid", "humanoidstandup", "pusher")


def case(name, pipeline, quick):
    marks = [] if quick else pytest.mark.slow
    return pytest.param(EnvSpec(name, pipeline), id=f"{name}-{pipeline}", marks=marks)


def specs():
    for name in ENV_NAMES:
        for pipeline in set(source_of(name).pipelines(name)) - {"mjx"}:
            yield case(
                name, pipeline, quick=pipeline == default_pipeline(name) and name not in LARGE
            )
    for name in ("CartpoleBalance", "CheetahRun", "WalkerWalk", "hopper", "walker2d"):
        yield case(name, "mjx", quick=name == "CartpoleBalance")


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("spec", sorted(specs(), key=lambda param: param.id))
def test_kernels_match_brax_and_assemble(spec, tmp_path):
    per_thread = dataclasses.replace(host_cpu(), width=1)
    *on_cpu, on_gpu = build_entries(Agent(spec), [host_cpu(), per_thread, CUDA])
    outcomes = on_gpu.arrays["outcome"]
    assert outcomes[Outcome.TERMINATED : Outcome.DIVERGED].any(), "the record holds no reset"
    for entry in on_cpu:
        errors = step_errors(checked_kernel(entry, torch.device("cpu")), entry)
        assert errors.median() < 1e-3
        assert errors.quantile(0.9) < 2e-2
    assemble(on_gpu.binary.code, tmp_path)


@pytest.mark.parametrize(
    "limits", [[(preflight, "MAX_ELEMENTS")], [(fuse, "MAX_OPERATIONS"), (graph, "MAX_OPERATIONS")]]
)
def test_a_step_that_is_too_large_is_refused_before_xla_starts(limits, monkeypatch):
    agent = Agent(EnvSpec("inverted_pendulum", "spring"))
    for module, name in limits:
        monkeypatch.setattr(module, name, 1000)
    monkeypatch.setattr(agent, "step_batch", lambda *_: pytest.fail("the reference was traced"))
    with pytest.raises(graph.Unsupported, match="1,000"):
        build_entries(agent, [host_cpu()])
