"""Copies samples in a shuffled order, which is given as 64-bit indices."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from sf_brax.kernel.emit import Module
from sf_brax.kernel.native import NativeCall
from sf_brax.kernel.target import Target, host_cpu
from sf_brax.nn.native.calls import call, strides
from sf_brax.nn.native.crew import Crew
from sf_brax.nn.native.routine import Routine

_AHEAD = 6  # rows; memory delivers about that many at once
_PIECE = 32  # bytes; every row of `input_rows` is a multiple


def _index(code: Routine, k: str) -> str:
    return code.get("i64", code.at("%order", code.times(k, 8)))


@dataclass(frozen=True)
class TakeRows:
    """`run(source, target, order, source_row, target_row, rows, bytes)`."""

    def module(self, target: Target) -> Module:
        code, pointers = Routine(target, _PIECE // 4), ["source", "target", "order"]
        last = code.minus("%rows", 1)
        with code.counting(0, "%rows") as row:
            now, later = (
                code.at("%source", code.times(_index(code, k), "%source_row"))
                for k in (row, code.least(code.plus(row, _AHEAD), last))
            )
            copy = code.at("%target", code.times(row, "%target_row"))
            with code.counting(0, "%bytes", _PIECE) as offset:
                code.prefetch(code.at(later, offset))
                code.write(code.at(copy, offset), code.read(code.at(now, offset)))
        return code.module(pointers, ["source_row", "target_row", "rows", "bytes"])


@dataclass(frozen=True)
class TakeColumns:
    """`run(source, target, order, columns)`, for one row of floats."""

    def module(self, target: Target) -> Module:
        code = Routine(target, 1)
        with code.counting(0, "%columns") as column:
            value = code.read(code.at("%source", code.times(_index(code, column), 4)))
            code.write(code.at("%target", code.times(column, 4)), value)
        return code.module(["source", "target", "order"], ["columns"])


def take_rows(source: Tensor, order: Tensor, out: Tensor, target: Target) -> NativeCall:
    sizes = strides(source)[0], strides(out)[0], len(order), source.shape[1] * source.element_size()
    if sizes[-1] % _PIECE or out.shape != (len(order), source.shape[1]):
        raise ValueError(f"rows of {source.shape} cannot be copied to {out.shape}")
    return call(TakeRows(), target, source, out, order, *sizes)


def bind_take_columns(source: Tensor, order: Tensor, out: Tensor, crew: Crew) -> Callable[[], None]:
    target = host_cpu()

    def calls(hand: int, row: slice) -> list[NativeCall]:
        return [call(TakeColumns(), target, source[row], out[row], order, len(order))]

    return crew.share(range(len(source)), 1, calls)
