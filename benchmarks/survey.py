"""Which of Playground's envs the kernel compiler takes, with their presets, and what stops others.

By default each step is only flattened, which takes seconds. `--check` also compiles it and replays
recorded steps, which takes up to minutes.
"""

import argparse
import gc
import time

import jax
import torch

from benchmarks.harness import hardware, print_row, table
from sf_brax.envs.agent import Agent
from sf_brax.envs.engines.audit import audit_models
from sf_brax.envs.engines.fuse import Step, build_entries
from sf_brax.envs.engines.fused import checked_kernel, step_errors
from sf_brax.envs.sources.playground.table import PUBLISHED
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import KernelMismatch
from sf_brax.hardware.garbage import rare_collections
from sf_brax.kernel.graph import Unsupported
from sf_brax.kernel.optimise import live_nodes
from sf_brax.kernel.target import host_cpu


def preset_spec(name: str) -> EnvSpec:
    published = PUBLISHED[name]
    switches = {"clamp_actions": True, "domain_randomization": published.randomised}
    return EnvSpec(name, "mjx", published.action_repeat, **switches)


@rare_collections()
def flattened(agent: Agent) -> str:
    return f"flattened, {len(live_nodes(Step(agent).flattened().stores.values())):,} operations"


@rare_collections()
def checked(agent: Agent) -> str:
    warned = "".join(f"; differs in {found}" for found in audit_models(agent))
    (entry,) = build_entries(Step(agent), [host_cpu()])
    errors = step_errors(checked_kernel(entry, torch.device("cpu")), entry)
    typical = f"median error {errors.median():.0e}, 90% error {errors.quantile(0.9):.0e}"
    return f"checked, {entry.binary.operations:,} operations, {typical}{warned}"


def verdict(name: str, check: bool) -> str:
    try:
        agent = Agent(preset_spec(name))
    except Exception as cause:  # missing assets, or a Playground that this MuJoCo has left behind
        return f"not loaded: {str(cause).partition('. ')[0]}"
    try:
        return (checked if check else flattened)(agent)
    except (Unsupported, KernelMismatch) as cause:
        return f"XLA: {cause}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=list(PUBLISHED), choices=list(PUBLISHED))
    parser.add_argument("--check", action="store_true")
    args = parser.parse_args()
    print(hardware(), table(["Env", "Result", "CPU s"], []), sep="\n")
    for name in args.envs:
        started = time.process_time()
        print_row([name, verdict(name, args.check), time.process_time() - started])
        jax.clear_caches()
        gc.collect()


if __name__ == "__main__":
    main()
