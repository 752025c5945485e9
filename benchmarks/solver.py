"""What a robot's lanes cost when they wait for each other in the solver's loops. It needs no GPU.

It interprets one step of the physics from states that C MuJoCo reaches under random targets. A
group of lanes pays for each turn of a loop that any of them needs.
"""

import argparse
import collections
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from benchmarks.contacts import visited
from benchmarks.harness import table
from benchmarks.robots import place_of
from sf_brax.envs.libraries import import_brax_envs
from sf_brax.envs.sources.playground.loading import stock_env
from sf_brax.envs.spec import EnvSpec
from sf_brax.hardware.garbage import rare_collections
from sf_brax.kernel.flatten import flatten, live_jaxpr
from sf_brax.kernel.interpret import Interpreter
from sf_brax.kernel.optimise import simplify
from sf_brax.kernel.program import Buffer, Program
from sf_brax.kernel.schedule import Loop, Step
from sf_brax.physics import audit
from sf_brax.physics.seam import Physics

WIDTHS = (1, 16, 32, 128)
LANES, EPISODES = 512, 24
LOOPS = {1: "Newton iterations", 2: "Line search evaluations"}  # by their depth


class Counting(Interpreter):
    """This interpreter counts turns and operations, as means over groups of each width."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.counts: dict[str, Any] = collections.defaultdict(float)
        self._shares = np.ones(len(WIDTHS))

    def _run(self, blocks: Sequence[list[Step] | Loop]) -> None:
        for block in blocks:
            if isinstance(block, Loop):
                self._loop(block)
            else:
                super()._run([block])
                self.counts["Operations"] += len(block) * self._shares

    def _loop(self, loop: Loop) -> None:
        outer, region = self._shares, loop.flag.region
        first, again = ([], loop.body) if loop.turn is None else (loop.body, loop.turn)
        is_solvers = not region.lazy and "solver" in place_of(region.results[0].origin, 9)
        self._run(first)
        while (flags := self._value(loop.flag)).any():
            if not region.certain:
                self._shares = np.array([flags.reshape(-1, n).any(1).mean() for n in WIDTHS])
            if is_solvers:
                self.counts[LOOPS[region.depth]] += self._shares
            self._run([*again, *first])
        self._shares = outer


@rare_collections()
def profile(name: str) -> str:
    model = stock_env(EnvSpec(name, "mjx"), "jax").mj_model
    states = [state for state, _ in visited(model, EPISODES)]
    example, unravel = ravel_pytree(states[0])
    rows = np.array([np.hstack(jax.tree.leaves(state)) for state in states])
    physics = Physics()
    step = functools.partial(physics.step, physics.put_model(model, impl="jax"))
    blank = physics.make_data(model)
    jaxpr = live_jaxpr(lambda x: audit.probe(step, blank, unravel(x))["qvel"], example)
    program = Program()
    inputs = np.array(program.read(Buffer("before", len(example))), object)
    (qvel,) = flatten(program.graph, jaxpr, [inputs])
    program.write(Buffer("qvel", len(qvel)), list(qvel))
    counting = Counting(simplify(program))
    counting([np.random.default_rng(0).choice(rows, LANES).T])
    lines = [[what, *(f"{x:,.1f}" for x in means)] for what, means in counting.counts.items()]
    return table([f"{name}, by lanes", *map(str, WIDTHS)], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=["G1JoystickRoughTerrain"])
    import_brax_envs()
    for name in parser.parse_args().envs:
        print(profile(name), flush=True)


if __name__ == "__main__":
    main()
