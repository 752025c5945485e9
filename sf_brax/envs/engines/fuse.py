"""Compiles an agent's step to a kernel, and records real Brax steps to check it against."""

import contextlib
import dataclasses
import gc
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import numpy.typing as npt

from sf_brax.envs.agent import Agent
from sf_brax.envs.engines import jax_device
from sf_brax.envs.engines.xla_options import QUICK_TO_COMPILE, lower
from sf_brax.envs.libraries import quiet
from sf_brax.envs.shape import KEY_FIELDS
from sf_brax.kernel.binary import compile_program
from sf_brax.kernel.cache import Entry
from sf_brax.kernel.flatten import flatten, live_jaxpr
from sf_brax.kernel.graph import MAX_OPERATIONS, Graph
from sf_brax.kernel.optimise import shrink_state, simplify
from sf_brax.kernel.preflight import preflight
from sf_brax.kernel.program import Buffer, Program
from sf_brax.kernel.target import Target

Record = dict[str, npt.NDArray[Any]]
_STATE = 1  # its position among the kernel's buffers
_RECORDED_STEPS, _RECORDED_EPISODE = 128, 40


def _constant_at_start(agent: Agent) -> dict[int, float]:
    """The words of state that are the same at the start of every episode."""
    graph = Graph()
    key = np.array([graph.load(0, row, "i") for row in range(2)], object)
    words, _ = flatten(graph, live_jaxpr(agent.begin, np.zeros(2, np.uint32)), [key])
    return {row: word.attr for row, word in enumerate(words) if word.op == "const"}


def _inputs(agent: Agent) -> list[Buffer]:
    state = Buffer("state", len(agent.shape.state_fields), "int32")
    return [Buffer("controls", 2, "int32", True), state, Buffer("action", agent.shape.action_size)]


def traced(function: Any, agent: Agent) -> Any:
    with quiet():
        return live_jaxpr(function, *[np.zeros(b.rows, b.dtype) for b in _inputs(agent)])


def trace_step(agent: Agent) -> Any:
    return traced(agent.step, agent)


def flatten_step(agent: Agent, jaxpr: Any) -> Program:
    shape, program, inputs = agent.shape, Program(), _inputs(agent)
    outputs = [inputs[_STATE], Buffer("obs", shape.obs_size), Buffer("final_obs", shape.obs_size)]
    outputs.append(Buffer("outcome", shape.outcome_rows))
    results = flatten(program.graph, jaxpr, [np.array(program.read(b), object) for b in inputs])
    for buffer, values in zip(outputs, results, strict=True):
        program.write(buffer, list(values))
    return program


def step_program(agent: Agent, flat: Program | None = None) -> tuple[Program, list[int]]:
    """The step as a program, and which of the agent's words of state it needs to carry."""
    program = flat or flatten_step(agent, trace_step(agent))
    steady = {(_STATE, row): value for row, value in _constant_at_start(agent).items()}
    program = simplify(program, steady)
    return shrink_state(program, _STATE)


def _record(lowered: Any, agent: Agent) -> Record:
    """XLA's steps under random actions: falls, contacts, joint limits and resets.

    They are of one agent, since XLA takes far longer to compile a batch.
    """
    step = lowered.compile(dict(QUICK_TO_COMPILE))
    random, fields = np.random.default_rng(0), agent.shape.state_fields
    words = np.zeros(len(fields), np.int32)
    words[[fields.index(name) for name in KEY_FIELDS]] = random.integers(-(2**31), 2**31, 2)
    taken: list[Record] = []
    for t in range(_RECORDED_STEPS + 1):
        controls = np.array([_RECORDED_EPISODE, t == 0], np.int32)
        action = random.uniform(-1.2, 1.2, agent.shape.action_size).astype(np.float32)
        transition = jax.device_get(step(controls, words, action))
        taken.append({"state": words, "action": action, **transition._asdict()})
        words = transition.words
    record = {name: np.stack([part[name] for part in taken[1:]], 1) for name in taken[0]}
    return record | {"controls": controls}


@contextlib.contextmanager
def rare_collections() -> Iterator[None]:
    """At its usual pace, Python's collector takes half the time of building millions of nodes."""
    usual = gc.get_threshold()
    gc.set_threshold(20_000, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@rare_collections()
def build_entries(agent: Agent, targets: Sequence[Target]) -> list[Entry]:
    """A kernel for each target. Meanwhile a second thread records the reference, on the CPU."""
    shape, jaxpr = agent.shape, trace_step(agent)
    # XLA cannot be interrupted, so it waits for a step that may yet prove too large.
    flat = flatten_step(agent, jaxpr) if preflight(jaxpr) > MAX_OPERATIONS else None
    examples = [np.zeros(b.rows, b.dtype) for b in _inputs(agent)]
    with quiet(), ThreadPoolExecutor(1) as pool:
        lowered = lower(agent.step, *jax.device_put(examples, jax_device.cpu()))
        recording = pool.submit(_record, lowered, agent)
        program, kept = step_program(agent, flat or flatten_step(agent, jaxpr))
        binaries = [compile_program(program, target) for target in targets]
        record = recording.result()
    record["state"], record["words"] = record["state"][kept], record["words"][kept]
    fields = [shape.state_fields[row] for row in kept]
    notes = dataclasses.asdict(shape) | {"state_fields": fields}
    notes["float_fields"] = [agent.is_float[row] for row in kept]
    return [Entry(binary, notes, record) for binary in binaries]
