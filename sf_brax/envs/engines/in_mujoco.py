"""A kernel calls C MuJoCo through this routine, agent by agent and without the GIL."""

import ctypes
import functools
from typing import Any

import mujoco
import numpy as np
import torch

from sf_brax.kernel.callees import HEADER
from sf_brax.kernel.native import load_code
from sf_brax.physics.c_stage import SIGNATURE, CStage
from sf_brax.physics.variants import Variants

_RENEW = ctypes.CFUNCTYPE(None, ctypes.c_int64)
_SIZES = ("state_size", "drawn_size", "result_size", "span_count")
_POINTERS = ["set_state", "get_state", "stage", "renew", "model", "data"]
_POINTERS += ["state", "quanta", "known", "variants", "spans", "places"]
_CONTEXT = "\n".join(
    f"  %{name}.at = getelementptr i64, ptr %context, i64 {k}\n"
    f"  %{name} = load {'i64' if name in _SIZES else 'ptr'}, ptr %{name}.at"
    for k, name in enumerate([*_SIZES, *_POINTERS])
)
_TIME = int(mujoco.mjtState.mjSTATE_TIME)


def _loop(name: str, before: str, count: str, body: str) -> str:
    """Write a loop over `count` rows from `%NAME.first`, with `%NAME` at the lane's word.

    After it, `%NAME.so.far` says whether the body's `%NAME.holds` was always true.
    """
    return f"""  br label %{name}.test
{name}.test:
  %{name}.k = phi i64 [0, %{before}], [%{name}.next, %{name}.body]
  %{name}.so.far = phi i1 [true, %{before}], [%{name}.all, %{name}.body]
  %{name}.more = icmp slt i64 %{name}.k, {count}
  br i1 %{name}.more, label %{name}.body, label %{name}.end
{name}.body:
  %{name}.row = add i64 %{name}.first, %{name}.k
  %{name}.offset = mul i64 %{name}.row, %width
  %{name} = getelementptr float, ptr %column, i64 %{name}.offset
{body}
  %{name}.all = and i1 %{name}.so.far, %{name}.holds
  %{name}.next = add i64 %{name}.k, 1
  br label %{name}.test
{name}.end:"""


_IS_FINITE = """  %number = load float, ptr %finite
  %size = call float @llvm.fabs.f32(float %number)
  %finite.holds = fcmp olt float %size, 0x7FF0000000000000"""
_IS_KNOWN = """  %word = load i32, ptr %same
  %old.at = getelementptr i32, ptr %own, i64 %same.k
  %old = load i32, ptr %old.at
  store i32 %word, ptr %old.at
  %same.holds = icmp eq i32 %word, %old"""
_LOAD = """  %span.at = getelementptr [3 x i64], ptr %spans, i64 %load.k
  %span = load [3 x i64], ptr %span.at
  %address = extractvalue [3 x i64] %span, 0
  %bytes = extractvalue [3 x i64] %span, 1
  %skipped = extractvalue [3 x i64] %span, 2
  %to = inttoptr i64 %address to ptr
  %from = getelementptr i8, ptr %variant, i64 %skipped
  call ptr @memcpy(ptr %to, ptr %from, i64 %bytes)
  %load.holds = and i1 true, true"""
_READ = """  %single = load float, ptr %read
  %exact = fpext float %single to double
  %quantum.at = getelementptr double, ptr %quanta, i64 %read.k
  %quantum = load double, ptr %quantum.at
  %ratio = fdiv double %exact, %quantum
  %whole = call double @llvm.rint.f64(double %ratio)
  %rounded = fmul double %whole, %quantum
  %read.holds = fcmp oeq double %quantum, 0.0
  %value = select i1 %read.holds, double %exact, double %rounded
  %value.at = getelementptr double, ptr %state, i64 %read.k
  store double %value, ptr %value.at"""
_WRITE = """  %place.at = getelementptr ptr, ptr %places, i64 %write.k
  %place = load ptr, ptr %place.at
  %result = load double, ptr %place
  %short = fptrunc double %result to float
  %given = select i1 %stepped, float %short, float 0x7FF8000000000000
  store float %given, ptr %write
  %write.holds = and i1 true, true"""
_CODE = f"""
declare ptr @memcpy(ptr, ptr, i64)
declare float @llvm.fabs.f32(float)
declare double @llvm.rint.f64(double)

define internal void @one(ptr %context, ptr %column, i64 %width, i64 %agent) {{
entry:
{_CONTEXT}
  %inputs = add i64 %state_size, %drawn_size
  %finite.first = add i64 1, 0
  %load.first = add i64 0, 0
  %read.first = add i64 1, 0
  %same.first = add i64 1, %state_size
  %write.first = add i64 1, %inputs
  %own.offset = mul i64 %agent, %drawn_size
  %own = getelementptr i32, ptr %known, i64 %own.offset
  %variant.at = getelementptr ptr, ptr %variants, i64 %agent
{_loop("finite", "entry", "%inputs", _IS_FINITE)}
  br i1 %finite.so.far, label %compare, label %answer
compare:
{_loop("same", "compare", "%drawn_size", _IS_KNOWN)}
  %earlier = load ptr, ptr %variant.at
  %has.one = icmp ne ptr %earlier, null
  %is.current = and i1 %same.so.far, %has.one
  br i1 %is.current, label %choose, label %redraw
redraw:
  store ptr null, ptr %variant.at
  call void %renew(i64 %agent)
  br label %choose
choose:
  %variant = load ptr, ptr %variant.at
  %has.variant = icmp ne ptr %variant, null
  br i1 %has.variant, label %step, label %answer
step:
{_loop("load", "step", "%span_count", _LOAD)}
{_loop("read", "load.end", "%state_size", _READ)}
  call void %set_state(ptr %model, ptr %data, ptr %state, i32 {SIGNATURE})
  call void %stage(ptr %model, ptr %data)
  call void %get_state(ptr %model, ptr %data, ptr %state, i32 {_TIME})
  br label %answer
answer:
  %stepped = phi i1 [false, %finite.end], [false, %choose], [true, %read.end]
{_loop("write", "answer", "%result_size", _WRITE)}
  ret void
}}

define void @run(ptr %context, ptr %rows, i64 %width, i64 %first) {{
entry:
  br label %look
look:
  %lane = phi i64 [0, %entry], [%next, %on]
  %column = getelementptr i32, ptr %rows, i64 %lane
  %flag = load i32, ptr %column
  %counts = icmp ne i32 %flag, 0
  br i1 %counts, label %take, label %on
take:
  %agent = add i64 %first, %lane
  call void @one(ptr %context, ptr %column, i64 %width, i64 %agent)
  br label %on
on:
  %next = add i64 %lane, 1
  %more = icmp slt i64 %next, %width
  br i1 %more, label %look, label %done
done:
  ret void
}}
"""


@functools.cache
def _routine() -> tuple[Any, int]:
    return load_code(assembly=_CODE)


def _address(held: Any) -> int:
    return ctypes.cast(held, ctypes.c_void_p).value or 0


class Caller:
    """A caller serves one place in a kernel, for agents that one thread steps at a time."""

    def __init__(self, stage: CStage, agents: int, width: int) -> None:
        self._variants, self._data = (
            Variants(stage.source, stage.drawn),
            mujoco.MjData(stage.source),
        )
        self._state, self._quanta = np.zeros((2, stage.state_size))
        self._quanta[stage.clock_rows] = stage.source.opt.timestep
        # For each agent: the numbers that it last drew, their variant, and that one's address.
        self._known = np.zeros((agents, stage.drawn_size), np.float32)
        self._kept, self._addresses = dict[int, bytes](), np.zeros(agents, np.int64)
        spans = np.array(self._variants.spans, np.int64).reshape(-1, 2)
        self._spans = np.column_stack([spans, spans[:, 1].cumsum() - spans[:, 1]])
        results = [self._state[:1], *stage.outputs_in(self._data)]
        self._places = np.concatenate([x.ctypes.data + 8 * np.arange(x.size) for x in results])
        self._renewing = _RENEW(self._renew)
        library = ctypes.CDLL(mujoco._functions.__file__)  # and through it, MuJoCo's own
        functions = library.mj_setState, library.mj_getState, library[stage.function]
        arrays = self._state, self._quanta, self._known, self._addresses, self._spans, self._places
        sizes = [stage.state_size, stage.drawn_size, stage.result_size]
        context = [*sizes, len(spans), *map(_address, (*functions, self._renewing))]
        context += [self._variants.model._address, self._data._address]
        self._context = np.array(context + [x.ctypes.data for x in arrays], np.int64)
        self.buffer = torch.zeros(HEADER + (1 + sum(sizes)) * width, dtype=torch.int32)
        self.buffer[:4].view(torch.int64).numpy()[:] = _routine()[1], self._context.ctypes.data

    def _renew(self, agent: int) -> None:
        """Make an agent's variant of the model, when an episode has drawn new numbers for it."""
        self._kept[agent] = self._variants.of(self._known[agent].tobytes())
        self._addresses[agent] = _address(self._kept[agent])
