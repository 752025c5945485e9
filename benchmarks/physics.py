"""Env steps per second, fused beside the stock `jit(vmap(step))`, with 2048 agents on all cores.

Actions are random. The fused step also resets the episodes that end; the stock step does not.
"""

import argparse
import itertools
import time
from collections.abc import Callable

import jax
import numpy as np
import torch

from benchmarks.harness import hardware, table
from sf_brax.envs import kernel_cache
from sf_brax.envs.agent import Agent
from sf_brax.envs.engines.fuse import Step, build_entries
from sf_brax.envs.engines.fused import FusedEnvs, step_errors
from sf_brax.envs.engines.xla_options import QUICK_TO_COMPILE
from sf_brax.envs.libraries import quiet
from sf_brax.envs.prepare import prepare
from sf_brax.envs.registry import source_of
from sf_brax.envs.sources.brax.source import ENV_NAMES
from sf_brax.envs.sources.playground.source import Playground
from sf_brax.envs.spec import EnvSpec
from sf_brax.hardware.limits import usable_cores
from sf_brax.hardware.threads import Threads
from sf_brax.kernel.target import host_cpu

AGENTS, STARTS = 2048, 64
HEADER = [
    "Env",
    "Pipeline",
    "XLA",
    "Fused",
    "Ratio",
    "Median error",
    "99% error",
    "Compile, CPU s",
]


def steps_per_second(step: Callable[[], object], seconds: float) -> float:
    step()
    started, steps = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        step()
        steps += 1
    return steps * AGENTS / (time.perf_counter() - started)


def stock_rate(env, actions: np.ndarray, seconds: float) -> float:
    keys = jax.random.split(jax.random.PRNGKey(0), STARTS)
    reset = jax.jit(jax.vmap(env.reset)).lower(keys)
    state = reset.compile(dict(QUICK_TO_COMPILE))(keys)  # it is not timed
    state = jax.tree.map(lambda x: np.repeat(x, AGENTS // STARTS, 0), jax.device_get(state))
    state = jax.device_put(state)
    step, cycle = jax.jit(jax.vmap(env.step)), itertools.cycle(actions)
    return steps_per_second(lambda: jax.block_until_ready(step(state, next(cycle))), seconds)


def measure(spec: EnvSpec, seconds: float) -> list[str]:
    started, target = time.process_time(), host_cpu()
    agent = Agent(spec)
    (entry,) = build_entries(Step(agent), [target])
    compile_seconds = time.process_time() - started
    kernel_cache.keep(kernel_cache.kernel_key(spec, target), entry)
    shape, threads = prepare(spec, "fused", target).shape, Threads(usable_cores(), steady=False)
    envs = FusedEnvs(shape, entry, AGENTS, 1000, torch.device("cpu"), threads)
    actions = np.random.default_rng(0).uniform(-1, 1, (16, AGENTS, shape.action_size)).astype("f")
    outputs = envs.reset([0]), envs.rows(shape.obs_size), envs.rows(envs.shape.outcome_rows)
    cycle = itertools.cycle([envs.bind(torch.from_numpy(a.T.copy()), *outputs) for a in actions])
    fused = steps_per_second(lambda: next(cycle)(), seconds)
    with quiet():
        env = agent.env.unwrapped if spec.name in Playground.names else agent.env
        stock = stock_rate(env, actions, seconds)
    errors = step_errors(envs.kernel, entry).quantile(torch.tensor([0.5, 0.99]))
    rates = [f"{stock:,.0f}", f"{fused:,.0f}", f"{fused / stock:.0f}"]
    return [
        spec.name,
        spec.pipeline,
        *rates,
        *(f"{e:.0e}" for e in errors),
        f"{compile_seconds:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--envs", nargs="+", default=ENV_NAMES, choices=[*ENV_NAMES, *Playground.names]
    )
    parser.add_argument("--pipelines", nargs="+", default=["spring", "positional", "generalized"])
    parser.add_argument("--seconds", type=float, default=1.5)
    args = parser.parse_args()
    torch.set_num_threads(1)
    print(hardware(), table(HEADER, []), sep="\n")
    for name in args.envs:
        wanted = ["mjx"] if name in Playground.names else args.pipelines
        for pipeline in [kind for kind in wanted if kind in source_of(name).pipelines(name)]:
            row = measure(EnvSpec(name, pipeline), args.seconds)
            print(table(HEADER, [row]).splitlines()[-1], flush=True)
            jax.clear_caches()


if __name__ == "__main__":
    main()
