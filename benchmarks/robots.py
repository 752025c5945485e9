"""A robot's whole fused env step beside the physics alone of `mujoco.batch`, in CPU time.

Actions are random, and C MuJoCo steps from the same states with the same controls. The fused step
has the task's randomisation, rewards, observations and resets. `--profile` also counts the
operations that it executes, by the code that they come from.

A case is one of Playground's robots, or a task such as `recover:go2.urdf`. C MuJoCo gets the model
on which the env trains, without its randomisation, and the controls of the last substep.
"""

import argparse
import collections
import resource
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import mujoco
import numpy as np
import torch

from benchmarks.harness import hardware, print_row, table
from benchmarks.survey import preset_spec
from sf_brax.config.env_settings import OWN_PIPELINE
from sf_brax.envs.agent import Agent
from sf_brax.envs.arguments import Constants
from sf_brax.envs.engines.fuse import Step
from sf_brax.envs.libraries import import_brax_envs
from sf_brax.envs.loading import MjxCaller, load_env
from sf_brax.envs.shape import KEY_FIELDS
from sf_brax.envs.sources.playground import loading
from sf_brax.envs.sources.thinned import ThinnedEnv
from sf_brax.envs.spec import EnvSpec
from sf_brax.hardware.garbage import rare_collections
from sf_brax.kernel.binary import compile_program
from sf_brax.kernel.interpret import Interpreter
from sf_brax.kernel.launch import load
from sf_brax.kernel.program import Buffer
from sf_brax.kernel.target import host_cpu
from sf_brax.physics.seam import Physics

AGENTS, WARM_UP, STEPS, PROFILED_STEPS = 256, 100, 40, 3
CASES = {
    "go1": "Go1JoystickFlatTerrain",
    "go1_rough": "Go1JoystickRoughTerrain",
    "g1": "G1JoystickFlatTerrain",
    "g1_rough": "G1JoystickRoughTerrain",
    "go1_full": "Go1Getup",  # in scene_mjx_fullcollisions_flat_terrain.xml, mostly lying down
    "go1_full_elliptic": "Go1Getup",
}
HEADER = ["Case", "C MuJoCo, µs", "Fused, µs", "Ratio", "Operations", "Compile, CPU s", "GB"]


def _elliptic(spec: EnvSpec, inputs: Constants) -> MjxCaller:
    import_brax_envs()
    with (physics := Physics()).standing_in():
        stock = loading.stock_env(spec, "jax", inputs)
        stock.mj_model.opt.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
        stock._mjx_model = physics.put_model(stock.mj_model, impl="jax")
        return MjxCaller(ThinnedEnv(stock, loading.randomiser_of(spec.name)), physics)


def agent_of(case: str, kwargs: str = "{}") -> Agent:
    def keeping_controls(spec: EnvSpec, inputs: Constants) -> Any:
        """A state drops its controls if no step reads them, but C MuJoCo needs them."""
        env = thinned = (_elliptic if case == "go1_full_elliptic" else load_env)(spec, inputs)
        while not isinstance(thinned, ThinnedEnv):
            thinned = thinned._env
        thinned.dropped = frozenset(x for x in thinned.dropped if not x.endswith(".ctrl"))
        return env

    if case in CASES:
        return Agent(preset_spec(CASES[case]), keeping_controls)
    return Agent(EnvSpec(case, OWN_PIPELINE, kwargs_json=kwargs), keeping_controls)


class Run:
    """The compiled step, some way into its episodes."""

    @rare_collections()
    def __init__(self, agent: Agent) -> None:
        step = Step(agent)
        flat, names = step.flattened(), agent.shape.state_fields
        ctrl = [flat.stores[1, k] for k, x in enumerate(names) if ".data.ctrl[" in x]
        flat.write(Buffer("ctrl", len(ctrl), "int32"), ctrl)  # for C MuJoCo. No step reads it
        self.program, kept = step.program(flat)
        self.binary = compile_program(self.program, host_cpu())
        self.fields = [names[row] for row in kept]
        self.buffers = [
            torch.zeros((x.rows,) if x.uniform else (x.rows, AGENTS), dtype=getattr(torch, x.dtype))
            for x in self.program.buffers
        ]
        self.buffers[0] = torch.tensor(np.append(agent.shape.controls(1000), step.tables.words))
        self.controls, self.state, self.action = self.buffers[:3]
        self.kernel = load(self.binary, torch.device("cpu"))
        self.step = self.kernel.bind(*self.buffers)
        torch.manual_seed(0)
        for name in KEY_FIELDS:
            self.state[self.fields.index(name)].random_()
        for t in range(WARM_UP):
            self.controls[1] = t == 0
            self.action.uniform_(-1, 1)
            self.step()

    def rows(self, name: str) -> np.ndarray:
        rows = [k for k, field in enumerate(self.fields) if f".data.{name}[" in field]
        return self.state[rows].view(torch.float32).numpy().T.copy()


def timed(work: Any) -> float:
    started = time.process_time()
    work()
    return (time.process_time() - started) / AGENTS * 1e6


def microseconds(run: Run, env: Any) -> tuple[float, float]:
    """Of an agent's step, in C MuJoCo and fused."""
    from mujoco.batch import Batch

    model = env.physics.stepped[0].source
    batch, times = Batch(model, AGENTS, 1), []
    substeps = round(float(env.dt) / model.opt.timestep)
    bound = {name: batch.bind(name) for name in ("qpos", "qvel", "qacc_warmstart", "ctrl")}
    for _ in range(STEPS):
        run.action.uniform_(-1, 1)
        for name in ("qpos", "qvel", "qacc_warmstart"):
            bound[name][:] = run.rows(name)
        ours = timed(run.step)
        bound["ctrl"][:] = run.buffers[-1].view(torch.float32).numpy().T
        times.append((timed(lambda: batch.step(nstep=substeps)), ours))
    return tuple(np.mean(times, 0))


def place_of(origin: Any, depth: int) -> str:
    """The outermost functions of a traceback that are neither JAX's nor mere callers."""
    if origin is None or isinstance(origin, str):
        return str(origin)
    names = []
    for frame in origin.frames:
        path = Path(frame.file_name)
        if path.name in ("step.py", "seam.py", "agent.py", "thinned.py", "symbols.py"):
            names = names or [f"{path.stem}.{frame.function_name}"]
            break
        if "jax" not in path.parts and "<" not in frame.function_name.rpartition(".")[2]:
            names.append(f"{path.stem}.{frame.function_name.rpartition('.')[2]}")
    return " ".join(names[::-1][:depth])


def profile(run: Run, depth: int) -> str:
    interpreter, width = Interpreter(run.program), run.binary.width
    for k in range(PROFILED_STEPS):
        lanes = [x[:, k * width : (k + 1) * width] for x in (run.state, run.action)]
        interpreter([x.numpy() for x in (run.controls, *lanes)])
    counts: collections.Counter[str] = collections.Counter()
    for origin, count in interpreter.executed.items():
        counts[place_of(origin, depth)] += count // PROFILED_STEPS
    rows = [("all", counts.total()), *counts.most_common(15 * depth)]
    return table(["Code", "Executed"], [[name, f"{count:,}"] for name, count in rows])


def main(cases: Iterable[str] = CASES, about: str = __doc__) -> None:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--cases", nargs="+", default=list(cases))
    parser.add_argument("--env_kwargs", default="{}", help="of the tasks, as JSON")
    parser.add_argument("--profile", type=int, default=0, metavar="DEPTH", help="of the callers")
    args = parser.parse_args()
    torch.set_num_threads(1)
    print(hardware(), f"MuJoCo {mujoco.__version__}", table(HEADER, []), sep="\n")
    for case in args.cases:
        started = time.process_time()
        run = Run(agent := agent_of(case, args.env_kwargs))
        compiling = time.process_time() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        theirs, ours = microseconds(run, agent.env)
        times = [f"{theirs:.0f}", f"{ours:.2f}", f"{theirs / ours:.1f}"]
        print_row([case, *times, f"{run.binary.operations:,}", f"{compiling:.0f}", f"{peak:.1f}"])
        if args.profile:
            print(profile(run, args.profile), flush=True)
        jax.clear_caches()


if __name__ == "__main__":
    main()
