"""The compiler makes a kernel of an agent's step, and records Brax steps to check it against."""

import dataclasses
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import numpy.typing as npt

from sf_brax.envs.agent import Agent
from sf_brax.envs.engines import jax_device
from sf_brax.envs.engines.xla_options import QUICK_TO_COMPILE, lower
from sf_brax.envs.libraries import quiet
from sf_brax.envs.shape import KEY_FIELDS, Restart
from sf_brax.hardware.garbage import rare_collections
from sf_brax.kernel import callees
from sf_brax.kernel.binary import Binary, compile_program
from sf_brax.kernel.cache import Entry
from sf_brax.kernel.flatten import flatten, live_jaxpr
from sf_brax.kernel.graph import MAX_OPERATIONS, Graph
from sf_brax.kernel.optimise import shrink_state, simplify
from sf_brax.kernel.outline import outline
from sf_brax.kernel.preflight import preflight
from sf_brax.kernel.program import Buffer, Program, Row
from sf_brax.kernel.tables import Tables
from sf_brax.kernel.target import Target

Record = dict[str, npt.NDArray[Any]]
_CONTROLS, _STATE, _CALLS = 0, 1, 6  # their positions among the kernel's buffers
_RECORDED_STEPS, _RECORDED_EPISODE = 128, 40


def _inputs(agent: Agent) -> list[Buffer]:
    shape = agent.shape
    controls = Buffer("controls", len(shape.controls(1)), "int32", True)
    state = Buffer("state", len(shape.state_fields), "int32")
    return [controls, state, Buffer("action", shape.action_size)]


def _examples(agent: Agent) -> list[npt.NDArray[Any]]:
    return [np.zeros(buffer.rows, buffer.dtype) for buffer in _inputs(agent)]


def traced(function: Any, agent: Agent) -> Any:
    with quiet():
        return live_jaxpr(function, *_examples(agent))


class Step:
    """An agent's traced step. In the kernel's controls, its tables follow the parameters."""

    def __init__(self, agent: Agent) -> None:
        self.agent, self.jaxpr = agent, traced(agent.step, agent)
        self.elements = preflight(self.jaxpr)
        found = outline(self.jaxpr)
        self.tables = Tables(found.tables, _CONTROLS, _inputs(agent)[_CONTROLS].rows)
        self.digest = f"{found.digest}{agent.shape.rows_of_lasting()}"

    def _flattened(self, jaxpr: Any) -> tuple[Program, list[Any]]:
        program, inputs = Program(Graph(self.tables, _CALLS)), _inputs(self.agent)
        args = [np.array(program.read(buffer), object) for buffer in inputs]
        rows = inputs[_CONTROLS].rows + self.tables.index_size
        program.buffers[_CONTROLS] = dataclasses.replace(inputs[_CONTROLS], rows=rows)
        return program, flatten(program.graph, jaxpr, args)

    def flattened(self) -> Program:
        shape, (program, results) = self.agent.shape, self._flattened(self.jaxpr)
        outputs = [program.buffers[_STATE], Buffer("obs", shape.obs_size)]
        outputs += [Buffer("final_obs", shape.obs_size), Buffer("outcome", shape.outcome_rows)]
        for buffer, values in zip(outputs, results, strict=True):
            program.write(buffer, list(values))
        program.buffers += callees.buffers(len(program.graph.callees))
        return program

    def _constant_at_start(self) -> dict[Row, float]:
        """Return the words of state that are the same at the start of every episode."""
        agent = self.agent
        jaxpr = traced(lambda controls, words, _: agent.restart(controls, words), agent)
        _, (words,) = self._flattened(jaxpr)
        return {(_STATE, row): word.attr for row, word in enumerate(words) if word.op == "const"}

    def program(self, flat: Program | None = None) -> tuple[Program, list[int]]:
        """Return the program, and which of the agent's words of state it needs to carry."""
        program = simplify(flat or self.flattened(), self._constant_at_start())
        return shrink_state(program, _STATE, self.agent.shape.rows_of_lasting())

    def entry(self, binary: Binary, kept: list[int], record: Record) -> Entry:
        """Make the cache's entry. The kernel may come from another step with the same digest."""
        agent, shape = self.agent, self.agent.shape
        notes = dataclasses.asdict(shape) | {
            "state_fields": [shape.state_fields[row] for row in kept],
            "float_fields": [agent.is_float[row] for row in kept],
            "kept": kept,
            "arguments": dataclasses.asdict(agent.compiled),
            "program": self.digest,
        }
        return Entry(binary, notes, record | {"tables": self.tables.words})


def _record(lowered: Any, agent: Agent) -> Record:
    """Record XLA's steps under random actions: falls, contacts, joint limits and resets.

    They are of one agent, since XLA takes far longer to compile a batch.
    """
    step = lowered.compile(dict(QUICK_TO_COMPILE))
    random, fields = np.random.default_rng(0), agent.shape.state_fields
    words = np.zeros(len(fields), np.int32)
    words[[fields.index(name) for name in KEY_FIELDS]] = random.integers(-(2**31), 2**31, 2)
    taken: list[Record] = []
    for t in range(_RECORDED_STEPS + 1):
        controls = agent.shape.controls(_RECORDED_EPISODE)
        controls[1] = Restart.NO if t else Restart.AFRESH
        action = random.uniform(-1.2, 1.2, agent.shape.action_size).astype(np.float32)
        transition = jax.device_get(step(controls, words, action))
        taken.append({"state": words, "action": action, **transition._asdict()})
        words = transition.words
    record = {name: np.stack([part[name] for part in taken[1:]], 1) for name in taken[0]}
    return record | {"controls": controls}


@rare_collections()
def build_entries(
    step: Step, targets: Sequence[Target], meanwhile: Callable[[], None] = lambda: None
) -> list[Entry]:
    """Compile a kernel for each target, while a second thread records the reference on the CPU."""
    # XLA cannot be interrupted, so it waits for a step that may yet prove too large.
    flat = step.flattened() if step.elements > MAX_OPERATIONS else None
    with quiet(), ThreadPoolExecutor(1) as pool:
        lowered = lower(step.agent.step, *jax.device_put(_examples(step.agent), jax_device.cpu()))
        recording = pool.submit(_record, lowered, step.agent)
        flat = flat or step.flattened()
        called = [np.frombuffer(x.for_kernel(), np.uint8) for x in flat.graph.callees]
        (program, kept), flat = step.program(flat), None
        binaries = [compile_program(program, target) for target in targets]
        meanwhile()
        record = recording.result()
    record["state"], record["words"] = record["state"][kept], record["words"][kept]
    record["controls"] = np.append(record["controls"], step.tables.words)
    record |= {buffer.name: x for buffer, x in zip(program.buffers[_CALLS:], called, strict=True)}
    return [step.entry(binary, kept, record) for binary in binaries]
