"""What a jaxpr computes, as a digest, and which of its constants can be tables.

A table is a large constant that is only ever indexed. Its numbers and its length stay out of the
digest, and so do names, files and lines. Two jaxprs with one digest have the same kernel.
"""

import hashlib
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.extend.core import Literal

from sf_brax.kernel.arrays import kind_of
from sf_brax.kernel.flatten import CALLS, inner_jaxprs, scan_counts
from sf_brax.kernel.tables import Content, content_of, is_large, is_view, reshapes

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


@dataclass(frozen=True)
class Outline:
    digest: str
    tables: tuple[Any, ...]


@dataclass(frozen=True)
class _Body:
    digest: str
    computed_with: frozenset[int]  # its arguments that are more than indexed


def _text(param: Any) -> str:
    if isinstance(param, tuple | list):
        return f"({','.join(map(_text, param))})"
    if hasattr(getattr(param, "jaxpr", param), "eqns"):
        return "body"
    if isinstance(param, np.ndarray):  # whose `repr` rounds and abridges
        return repr(content_of(param))
    return _ADDRESS.sub("", repr(param))


def _passed_on(eqn: Any) -> dict[int, list[tuple[Any, int]]]:
    """Return the arguments that go unchanged to bodies, with their positions in those bodies."""
    name, params, count = eqn.primitive.name, eqn.params, len(eqn.invars)
    if name == "cond":
        return {k: [(body, k - 1) for body in params["branches"]] for k in range(1, count)}
    if name == "scan":
        return {k: [(params["jaxpr"], k)] for k in range(scan_counts(eqn)[0])}
    if name == "while":
        tested = params["cond_nconsts"]
        passed = {k: [(params["cond_jaxpr"], k)] for k in range(tested)}
        return passed | {
            tested + k: [(params["body_jaxpr"], k)] for k in range(params["body_nconsts"])
        }
    return {}


class _Digester:
    def __init__(self) -> None:
        self.large: dict[Content, Any] = {}
        self.computed_with: set[Content] = set()
        self._bodies: dict[int, tuple[Any, _Body]] = {}

    def body(self, closed: Any) -> _Body:
        if id(closed) not in self._bodies:
            self._bodies[id(closed)] = closed, self._read(closed)  # kept, so that its id is too
        return self._bodies[id(closed)][1]

    def _constant(self, value: Any) -> tuple[str, Content | None]:
        kind_of(getattr(value, "dtype", np.dtype(bool)))  # refuses what NumPy cannot hold
        if not is_large(value):
            return repr(content_of(value)), None
        self.large.setdefault(content := content_of(value), value)
        return repr((list(self.large).index(content), content[0], content[1][1:])), content

    def _only_indexed(self, eqn: Any, inner: list[Any]) -> set[int]:
        if eqn.primitive.name in ("gather", "dynamic_slice") or is_view(eqn):
            return {0}
        passed = _passed_on(eqn)
        if eqn.primitive.name in CALLS:
            passed = {k: [(inner[0], k)] for k in range(len(eqn.invars))}
        return {
            k
            for k, uses in passed.items()
            if not any(place in self.body(body).computed_with for body, place in uses)
        }

    def _read(self, closed: Any) -> _Body:
        jaxpr = getattr(closed, "jaxpr", closed)
        names: dict[Any, str] = {var: f"in{k}" for k, var in enumerate(jaxpr.invars)}
        origins: dict[Any, int | Content | None] = {var: k for k, var in enumerate(jaxpr.invars)}
        for var, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            names[var], origins[var] = self._constant(value)
        lines, used = [str(len(jaxpr.invars))], set()  # their types follow from the caller's

        def read(var: Any) -> tuple[str, int | Content | None]:
            aval = var.aval
            if isinstance(var, Literal):
                return self._constant(np.asarray(var.val, aval.dtype))
            return names[var], origins.get(var)

        for number, eqn in enumerate(jaxpr.eqns):
            inputs, inner = [read(var) for var in eqn.invars], inner_jaxprs(eqn)
            indexed = self._only_indexed(eqn, inner)
            used |= {origin for k, (_, origin) in enumerate(inputs) if k not in indexed}
            params = {} if eqn.primitive.name in CALLS else eqn.params
            lines += [eqn.primitive.name, *(name for name, _ in inputs)]
            lines += [f"{name}={_text(param)}" for name, param in sorted(params.items())]
            lines += [self.body(body).digest for body in inner]
            names |= {var: f"{number}.{k}" for k, var in enumerate(eqn.outvars)}
            if is_view(eqn):
                lines += [str(eqn.outvars[0].aval)] * reshapes(eqn)
                origins[eqn.outvars[0]] = inputs[0][1]
        for name, origin in map(read, jaxpr.outvars):
            lines.append(name)
            used.add(origin)
        self.computed_with |= {origin for origin in used if isinstance(origin, tuple)}
        digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()
        return _Body(digest, frozenset(origin for origin in used if isinstance(origin, int)))


def outline(closed: Any) -> Outline:
    reader = _Digester()
    inputs = [str(var.aval) for var in getattr(closed, "jaxpr", closed).invars]
    parts: list[object] = [inputs, reader.body(closed).digest]
    parts += [content if content in reader.computed_with else None for content in reader.large]
    tables = [x for content, x in reader.large.items() if content not in reader.computed_with]
    return Outline(hashlib.sha256(repr(parts).encode()).hexdigest(), tuple(tables))
