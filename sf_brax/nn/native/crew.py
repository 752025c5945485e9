"""Threads that make native calls side by side, and never take the GIL to do so.

A pass of a small network lasts a few milliseconds, and waking a Python thread can take a tenth of
that. So the crew waits in native code. An idle member keeps looking for work for about a
millisecond, giving way to any other thread that wants its core, and then sleeps.
"""

import ctypes
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

from sf_brax.hardware.system import Semaphore
from sf_brax.kernel.native import NativeCall, Turns, chain, load_code
from sf_brax.nn.native.memory import setting

_LOOKS = 1500
_CALL_WORDS = 6  # a chain's address and arguments


class _Desk(ctypes.Structure):
    """The addresses of two semaphores and of the calls, and the number of the next call."""

    _fields_ = (
        ("waiting.at", ctypes.c_int64),
        ("finished.at", ctypes.c_int64),
        ("calls", ctypes.c_int64),
        ("next", ctypes.c_int64),
    )


_FIELDS = "\n".join(
    f"  %{name} = getelementptr i8, ptr %desk, i64 {getattr(_Desk, name).offset}"
    for name, *_ in _Desk._fields_
) + "".join(f"\n  %{name} = load ptr, ptr %{name}.at" for name in ("waiting", "finished"))
_LOADS = "\n".join(
    f"  %at{k} = getelementptr i64, ptr %call, i64 {k}\n  %w{k} = load i64, ptr %at{k}"
    for k in range(_CALL_WORDS)
)
# `run(desk, calls, count)` leads one job. Without calls, it serves jobs until it finds none.
_CODE = f"""
declare i32 @sem_post(ptr)
declare i32 @sem_trywait(ptr)
declare i32 @sem_wait(ptr)
declare i32 @sched_yield()

define internal void @take(ptr %semaphore) {{
entry:
  br label %look
look:
  %looks = phi i64 [{_LOOKS}, %entry], [%fewer, %missed]
  %tried = call i32 @sem_trywait(ptr %semaphore)
  %found = icmp eq i32 %tried, 0
  br i1 %found, label %done, label %missed
missed:
  call i32 @sched_yield()
  %fewer = sub i64 %looks, 1
  %patient = icmp sgt i64 %fewer, 0
  br i1 %patient, label %look, label %sleep
sleep:
  %waited = call i32 @sem_wait(ptr %semaphore)
  %woken = icmp eq i32 %waited, 0
  br i1 %woken, label %done, label %sleep
done:
  ret void
}}

define internal void @work(ptr %desk, i64 %number) {{
{_FIELDS}
  %first = load ptr, ptr %calls
  %call = getelementptr [{_CALL_WORDS} x i64], ptr %first, i64 %number
{_LOADS}
  %function = inttoptr i64 %w0 to ptr
  call void %function({", ".join(f"i64 %w{k}" for k in range(1, _CALL_WORDS))})
  call i32 @sem_post(ptr %finished)
  ret void
}}

define void @run(ptr %desk, ptr %job, i64 %count) {{
entry:
{_FIELDS}
  %serving = icmp eq ptr %job, null
  br i1 %serving, label %serve, label %lead
serve:
  call void @take(ptr %waiting)
  %given = load ptr, ptr %calls
  %dismissed = icmp eq ptr %given, null
  br i1 %dismissed, label %done, label %served
served:
  %theirs = atomicrmw add ptr %next, i64 1 monotonic
  call void @work(ptr %desk, i64 %theirs)
  br label %serve
lead:
  store ptr %job, ptr %calls
  store i64 1, ptr %next
  br label %post
post:
  %posted = phi i64 [1, %lead], [%posted.next, %post]
  call i32 @sem_post(ptr %waiting)
  %posted.next = add i64 %posted, 1
  %unposted = icmp slt i64 %posted.next, %count
  br i1 %unposted, label %post, label %own
own:
  %mine = phi i64 [0, %post], [%another, %spare]
  call void @work(ptr %desk, i64 %mine)
  %tried = call i32 @sem_trywait(ptr %waiting)
  %found = icmp eq i32 %tried, 0
  br i1 %found, label %spare, label %collect
spare:
  %another = atomicrmw add ptr %next, i64 1 monotonic
  br label %own
collect:
  %left = phi i64 [%count, %own], [%rest, %collect]
  call void @take(ptr %finished)
  %rest = sub i64 %left, 1
  %unfinished = icmp sgt i64 %rest, 0
  br i1 %unfinished, label %collect, label %done
done:
  ret void
}}
"""


@functools.cache
def _code() -> tuple[Any, int]:
    return load_code(assembly=_CODE)


class Crew:
    """The calling thread is one of `count`, and takes any call that no other has begun.

    If `steady`, work is to be divided so that its result does not depend on timing.
    """

    def __init__(self, count: int, steady: bool) -> None:
        self.count, self.steady = count, steady
        self._waiting, self._finished = Semaphore(), Semaphore()
        self._desk = _Desk(self._waiting.address, self._finished.address)
        shared = self._desk, self._waiting, self._finished
        for _ in range(1, count):  # each inherits this thread's treatment of denormals
            threading.Thread(target=self._call(0, 0, shared), daemon=True).start()

    def _call(self, calls: int, count: int, *owners: object) -> NativeCall:
        owner, address = _code()
        return NativeCall(address, (ctypes.addressof(self._desk), calls, count), (owner, *owners))

    def together(self, calls: Sequence[NativeCall]) -> NativeCall:
        """One call that makes these in any order, and returns when all have."""
        if len(calls) == 1:
            return calls[0]
        chains = [chain([call]) for call in calls]
        numbers = [x for call in chains for x in (call.address, *call.arguments)]
        table = (ctypes.c_int64 * len(numbers))(*numbers)
        return self._call(ctypes.addressof(table), len(calls), self, table, *chains)

    def share(
        self, items: range, size: int, calls: Callable[[int, slice], Sequence[NativeCall]]
    ) -> NativeCall:
        """A job that covers `items` in spans of `size`, on as many hands as it has spans for.

        `calls` gives a hand's calls for a span, and their arguments must be linear in its start.
        One hand's calls never run at the same time, so they may share memory.
        """
        whole, rest = divmod(len(items), size)
        hands, drawn = max(min(self.count, whole), 1), ctypes.c_int64()

        def turn(hand: int, number: int) -> Sequence[NativeCall]:
            start = items.start + number * size
            return calls(hand, slice(start, min(start + size, items.stop)))

        work: list[list[NativeCall]] = [[] for _ in range(hands)]
        if rest:
            work[0] += turn(0, whole)
        for hand in range(hands if whole else 0):
            series = Turns(turn(hand, 0), turn(hand, min(1, whole - 1)))
            if self.steady:
                work[hand].append(series.turns(hand * whole // hands, (hand + 1) * whole // hands))
            else:
                work[hand].append(series.turns(hand, whole, drawn))
        return chain([setting(drawn, hands), self.together([chain(each) for each in work])])

    def __del__(self) -> None:
        self._desk.calls = 0
        for _ in range(1, self.count):
            self._waiting.post()
