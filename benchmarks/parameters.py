"""What a changed weight costs: the seconds to the first update, and the time of a step.

python -m benchmarks.parameters [CASE ...]
"""

import argparse
import json
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.harness import Command, hardware, print_row, table
from sf_brax.envs.agent import Agent
from sf_brax.envs.engines.fuse import Step, build_entries
from sf_brax.envs.engines.fused import FusedEnvs
from sf_brax.envs.loading import load_env
from sf_brax.envs.prepare import prepare
from sf_brax.envs.shape import EnvShape
from sf_brax.envs.spec import EnvSpec
from sf_brax.envs.specify import env_spec
from sf_brax.hardware.threads import Threads
from sf_brax.kernel.cache import Entry
from sf_brax.kernel.target import host_cpu
from sf_brax.settings.resolve import resolve

CASES = {
    "walker2d": "ctrl_cost_weight",
    "inchworm.py:Inchworm": "effort_cost",
    "Go1JoystickFlatTerrain": "reward_config.scales.torques",
    "G1JoystickRoughTerrain": "reward_config.scales.torques",
}
HEADER = [
    "Env",
    "Cold, s",
    "Cached, s",
    "New weight, s",
    "New comment, s",
    "Step against constants",
]
AGENTS, STARTS, SECONDS = 512, 3, 6


def seconds_to_start(env: str, folder: str, kwargs: dict[str, float]) -> float:
    flags = {"env": env, "train_dir": folder, "restart_behavior": "overwrite", "device": "cpu"}
    run = Command("sf_brax.train", flags | {"env_kwargs": json.dumps(kwargs)})
    try:
        run.wait_for("Heartbeat connected", 4, timeout=1200)
        return max(seconds for seconds, line in run.lines if "Heartbeat connected" in line)
    finally:
        run.kill()


def stepper(shape: EnvShape, entry: Entry):
    envs = FusedEnvs(shape, entry, AGENTS, 1000, torch.device("cpu"), Threads())
    action, obs = envs.rows(shape.action_size), envs.reset([0])
    step = envs.bind(action, obs, obs.clone(), envs.rows(shape.outcome_rows))

    def timed(seed: int) -> float:
        action.uniform_(-1, 1, generator=torch.Generator().manual_seed(seed))
        started = time.process_time()
        step()
        return time.process_time() - started

    return timed


def slowdown(spec: EnvSpec) -> float:
    """The median over pairs of steps, taken in turn."""
    ready = prepare(spec, "fused", host_cpu())
    agent = Agent(spec, lambda spec, _: load_env(spec))
    (constant,) = build_entries(Step(agent), [host_cpu()])
    ours = stepper(ready.shape, ready.kernel)
    theirs = stepper(EnvShape.from_notes(constant.notes), constant)
    ratios, deadline = [], time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        ratios.append(ours(len(ratios)) / theirs(len(ratios)))
    return statistics.median(ratios) - 1


def measure(case: str, folder: str) -> list[str]:
    env, code = case, Path(folder, case.partition(":")[0])
    if ":" in case:
        shutil.copytree(Path(__file__).parents[1] / "examples", folder, dirs_exist_ok=True)
        env = f"{folder}/{case}"
    cold = seconds_to_start(env, folder, {})
    cached, changed = [], []
    for k in range(STARTS):
        cached.append(seconds_to_start(env, folder, {}))
        changed.append(seconds_to_start(env, folder, {CASES[case]: 1e-4 * (k + 1)}))
    cells = [f"{x:.1f}" for x in (cold, statistics.median(cached), statistics.median(changed))]
    cells.append("")
    if code.is_file():
        code.write_text(f"{code.read_text()}# A comment\n")
        cells[-1] = f"{seconds_to_start(env, folder, {}):.1f}"
    return [case, *cells, f"{slowdown(env_spec(resolve({'env': env}).env)):+.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    cases = parser.parse_args().cases
    print(f"{hardware()}\n\n{table(HEADER, [])}")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SF_BRAX_CACHE"] = f"{folder}/cache"
        for case in cases:
            print_row(measure(case, folder))


if __name__ == "__main__":
    main()
