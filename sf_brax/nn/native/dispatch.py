"""These jobs make native calls side by side on the thread pool, and never take the GIL.

A pass of a small network lasts a few milliseconds, and waking a Python thread can take a tenth of
that. So a pool that has such jobs waits in native code. An idle thread keeps looking for work for
about a millisecond, giving way to any other thread that wants its core, and then sleeps.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

from sf_brax.hardware.system import Semaphore
from sf_brax.hardware.threads import Threads
from sf_brax.kernel.native import NativeCall, Turns, chain, load_code
from sf_brax.nn.native.calls import library_call

_LOOKS = 1500
_CALL_WORDS = 6  # a chain's address and arguments


class _State(ctypes.Structure):
    """A pool's state is the addresses of two semaphores and of the calls, and the next's number."""

    _fields_ = (
        ("waiting.at", ctypes.c_int64),
        ("finished.at", ctypes.c_int64),
        ("calls", ctypes.c_int64),
        ("next", ctypes.c_int64),
    )


_FIELDS = "\n".join(
    f"  %{name} = getelementptr i8, ptr %state, i64 {getattr(_State, name).offset}"
    for name, *_ in _State._fields_
) + "".join(f"\n  %{name} = load ptr, ptr %{name}.at" for name in ("waiting", "finished"))
_LOADS = "\n".join(
    f"  %at{k} = getelementptr i64, ptr %call, i64 {k}\n  %w{k} = load i64, ptr %at{k}"
    for k in range(_CALL_WORDS)
)
# `run(state, calls, count)` leads one job. Without calls, it serves until a job is Python's.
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

define internal void @work(ptr %state, i64 %number) {{
{_FIELDS}
  %first = load ptr, ptr %calls
  %call = getelementptr [{_CALL_WORDS} x i64], ptr %first, i64 %number
{_LOADS}
  %function = inttoptr i64 %w0 to ptr
  call void %function({", ".join(f"i64 %w{k}" for k in range(1, _CALL_WORDS))})
  call i32 @sem_post(ptr %finished)
  ret void
}}

define void @run(ptr %state, ptr %job, i64 %count) {{
entry:
{_FIELDS}
  %serving = icmp eq ptr %job, null
  br i1 %serving, label %serve, label %lead
serve:
  call void @take(ptr %waiting)
  %given = load ptr, ptr %calls
  %for.python = icmp eq ptr %given, null
  br i1 %for.python, label %done, label %served
served:
  %theirs = atomicrmw add ptr %next, i64 1 monotonic
  call void @work(ptr %state, i64 %theirs)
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
  call void @work(ptr %state, i64 %mine)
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
  br i1 %unfinished, label %collect, label %clear
clear:
  store ptr null, ptr %calls
  br label %done
done:
  ret void
}}
"""


@functools.cache
def _code() -> tuple[Any, int]:
    return load_code(assembly=_CODE)


class _IdleLoop:
    """A pool's idle threads serve native jobs in this call."""

    def __init__(self, wake: Semaphore) -> None:
        self._semaphores = wake, Semaphore()
        self._state = _State(*(x.address for x in self._semaphores))

    def lead(self, calls: int, count: int, *owners: object) -> NativeCall:
        owner, address = _code()
        return NativeCall(address, (ctypes.addressof(self._state), calls, count), (owner, *owners))

    def __call__(self) -> None:
        self.lead(0, 0)()


def together(threads: Threads, calls: Sequence[NativeCall]) -> NativeCall:
    """Returns a job that makes the calls in any order. Its caller takes any that none has begun."""
    if len(calls) == 1:
        return calls[0]
    if not isinstance(loop := threads.idle_loop, _IdleLoop):
        threads.idle_loop = loop = _IdleLoop(threads.wake)
    chains = [chain([call]) for call in calls]
    numbers = [x for call in chains for x in (call.address, *call.arguments)]
    table = (ctypes.c_int64 * len(numbers))(*numbers)
    return loop.lead(ctypes.addressof(table), len(calls), threads, table, *chains)


def share(
    threads: Threads, items: range, size: int, calls: Callable[[int, slice], Sequence[NativeCall]]
) -> NativeCall:
    """Returns a job that covers `items` in spans of `size`, on as many threads as it has spans.

    `calls` gives a thread's calls for a span, and their arguments must be linear in its start.
    One thread's calls never run at the same time, so they may share memory.
    """
    whole, rest = divmod(len(items), size)
    used = max(min(threads.count, whole), 1)
    drawn, first = ctypes.c_int64(), ctypes.c_int64(used)

    def turn(thread: int, number: int) -> Sequence[NativeCall]:
        start = items.start + number * size
        return calls(thread, slice(start, min(start + size, items.stop)))

    work: list[list[NativeCall]] = [[] for _ in range(used)]
    if rest:
        work[0] += turn(0, whole)
    for k in range(used if whole else 0):
        series = Turns(turn(k, 0), turn(k, min(1, whole - 1)))
        if threads.steady:
            work[k].append(series.turns(k * whole // used, (k + 1) * whole // used))
        else:
            work[k].append(series.turns(k, whole, drawn))
    reset = library_call(ctypes.memmove, drawn, first, ctypes.sizeof(first))
    return chain([reset, together(threads, [chain(each) for each in work])])
