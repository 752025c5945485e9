"""Calls into machine code with fixed arguments, and chains of them that never return to Python.

Threads that take the GIL between short calls mostly wait for each other. A chain gives it up once.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

Step = Callable[[], object]
_ARGUMENTS = 13  # BLAS's gemm has the most; a function ignores those past its own
_WORDS = range(1 + _ARGUMENTS)
_LOADS = "\n".join(
    f"  %p{k} = getelementptr i64, ptr %call, i64 {k}\n  %w{k} = load i64, ptr %p{k}"
    for k in _WORDS
)
_RUNNER = f"""
define void @run(ptr %first, i64 %count) {{
entry:
  br label %next
next:
  %call = phi ptr [%first, %entry], [%following, %next]
  %left = phi i64 [%count, %entry], [%rest, %next]
{_LOADS}
  %function = inttoptr i64 %w0 to ptr
  call void %function({", ".join(f"i64 %w{k}" for k in _WORDS[1:])})
  %following = getelementptr i64, ptr %call, i64 {len(_WORDS)}
  %rest = sub i64 %left, 1
  %more = icmp sgt i64 %rest, 0
  br i1 %more, label %next, label %done
done:
  ret void
}}
"""


def load_code(object_code: bytes = b"", assembly: str = "") -> tuple[Any, int]:
    """What owns the loaded code, and the address of its function `run`."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine()
    # llvmlite's own memory manager keeps code and constants within a 32-bit offset.
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(assembly), machine, use_lmm=True)
    if object_code:
        engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
    engine.finalize_object()
    return engine, engine.get_function_address("run")


@functools.cache
def _prototype(arguments: int) -> Any:
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * arguments)


@dataclass(frozen=True, slots=True)
class NativeCall:
    """Runs in the calling thread, without the GIL. Every argument is an address or an integer."""

    address: int
    arguments: tuple[int, ...]
    owners: tuple[object, ...]  # of the code and the memory that the numbers stand for

    def __call__(self) -> None:
        _prototype(len(self.arguments))(self.address)(*self.arguments)


@functools.cache
def _runner() -> tuple[Any, int] | None:
    try:
        return load_code(assembly=_RUNNER)
    except ImportError:  # a bundle, which has no LLVM
        return None


def chain(steps: Sequence[Step]) -> Step:
    """One call that makes these in order. It is native if they all are."""
    calls = [step for step in steps if isinstance(step, NativeCall)]
    if calls and len(calls) == len(steps) and (runner := _runner()):
        rows = [(c.address, *c.arguments, *[0] * (_ARGUMENTS - len(c.arguments))) for c in calls]
        table = (ctypes.c_int64 * (len(rows) * len(_WORDS)))(*(x for row in rows for x in row))
        owners = {id(owner): owner for call in calls for owner in call.owners}
        return NativeCall(
            runner[1], (ctypes.addressof(table), len(rows)), (runner, table, *owners.values())
        )

    def run() -> None:
        for step in steps:
            step()

    return run
