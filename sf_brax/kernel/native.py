"""Calls into machine code with fixed arguments, and chains of them that never return to Python.

Threads that take the GIL between short calls mostly wait for each other. A chain gives it up once.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, overload

Step = Callable[[], object]
_ARGUMENTS = 13  # a matrix product has the most; a function ignores those past its own
_WORDS = range(1 + _ARGUMENTS)
# A call is its words in turn 0, then what each gains per turn.
_LOADS = "\n".join(
    f"""  %at{k} = getelementptr i64, ptr %call, i64 {k}
  %gain.at{k} = getelementptr i64, ptr %call, i64 {len(_WORDS) + k}
  %base{k} = load i64, ptr %at{k}
  %gain{k} = load i64, ptr %gain.at{k}
  %gained{k} = mul i64 %gain{k}, %turn
  %w{k} = add i64 %base{k}, %gained{k}"""
    for k in _WORDS
)
_RUNNER = f"""
define void @run(ptr %first, i64 %count, i64 %start, i64 %stop, ptr %shared) {{
entry:
  br label %again
again:
  %turn = phi i64 [%start, %entry], [%next.turn, %chosen]
  br label %next
next:
  %call = phi ptr [%first, %again], [%following, %next]
  %left = phi i64 [%count, %again], [%rest, %next]
{_LOADS}
  %function = inttoptr i64 %w0 to ptr
  call void %function({", ".join(f"i64 %w{k}" for k in _WORDS[1:])})
  %following = getelementptr i64, ptr %call, i64 {2 * len(_WORDS)}
  %rest = sub i64 %left, 1
  %more = icmp sgt i64 %rest, 0
  br i1 %more, label %next, label %turned
turned:
  %own.turn = add i64 %turn, 1
  %alone = icmp eq ptr %shared, null
  br i1 %alone, label %chosen, label %claim
claim:
  %claimed = atomicrmw add ptr %shared, i64 1 monotonic
  br label %chosen
chosen:
  %next.turn = phi i64 [%own.turn, %turned], [%claimed, %claim]
  %more.turns = icmp slt i64 %next.turn, %stop
  br i1 %more.turns, label %again, label %done
done:
  ret void
}}
"""


def load_code(object_code: bytes = b"", assembly: str = "") -> tuple[Any, int]:
    """Return what owns the loaded code, and the address of its function `run`."""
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
    """A native call runs in the calling thread, without the GIL, on addresses and integers."""

    address: int
    arguments: tuple[int, ...]
    owners: tuple[object, ...]  # of the code and the memory that the numbers stand for

    def __call__(self) -> None:
        _prototype(len(self.arguments))(self.address)(*self.arguments)


@functools.cache
def _runner() -> tuple[Any, int]:
    return load_code(assembly=_RUNNER)


def _words(call: NativeCall) -> list[int]:
    return [call.address, *call.arguments, *[0] * (_ARGUMENTS - len(call.arguments))]


class Turns:
    """The same calls, turn after turn, with arguments that move on by a fixed amount.

    So a long pass is bound as cheaply as a short one, given its first two turns.
    """

    def __init__(self, first: Sequence[NativeCall], second: Sequence[NativeCall]) -> None:
        numbers = []
        for call, following in zip(first, second, strict=True):
            if call.address != following.address:
                raise ValueError("the turns of a series call different functions")
            pairs = zip(_words(call), _words(following), strict=True)
            numbers += [*_words(call), *(later - earlier for earlier, later in pairs)]
        self._table, self._count = (ctypes.c_int64 * len(numbers))(*numbers), len(first)
        self._owners = {id(owner): owner for call in first for owner in call.owners}

    def turns(self, start: int, stop: int, shared: ctypes.c_int64 | None = None) -> NativeCall:
        """Return one call that makes turn `start`, and then the others before `stop`.

        With `shared`, the others are those that it draws from that counter.
        """
        counter = 0 if shared is None else ctypes.addressof(shared)
        arguments = ctypes.addressof(self._table), self._count, start, stop, counter
        owner, address = _runner()
        return NativeCall(address, arguments, (self, owner, shared))


@overload
def chain(steps: Sequence[NativeCall]) -> NativeCall: ...
@overload
def chain(steps: Sequence[Step]) -> Step: ...
def chain(steps: Sequence[Step]) -> Step:
    """Return one call that makes these in order. It is native if they all are."""
    calls = [step for step in steps if isinstance(step, NativeCall)]
    if calls and len(calls) == len(steps):
        return Turns(calls, calls).turns(0, 1)

    def run() -> None:
        for step in steps:
            step()

    return run
