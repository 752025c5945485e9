"""Copies a matrix into the layout that `brgemm` reads, in AVX-512 code that a chain can call.

The result is rows of 32-bit words. A word is a float32, or a pair of bfloat16 that were neighbours
in the source. A tile of 16 x 16 words is gathered in registers, transposed if need be, and stored.
"""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from sf_brax.kernel.native import NativeCall, load_code

Pairs = Literal["none", "down", "across"]
_TILE = 16
_WORDS = f"<{_TILE} x i32>"


def _vector(numbers: Iterable[int]) -> str:
    items = [f"i32 {number}" for number in numbers]
    return f"<{len(items)} x i32> <{', '.join(items)}>"


def _mask(name: str, first: str, limit: str, lanes: int) -> Iterator[str]:
    """Which of `lanes` places from `first` are before `limit`."""
    kind = f"<{lanes} x i32>"
    yield f"{name}.left = sub i64 {limit}, {first}"
    yield f"{name}.short = trunc i64 {name}.left to i32"
    yield f"{name}.one = insertelement {kind} poison, i32 {name}.short, i32 0"
    yield f"{name}.all = shufflevector {kind} {name}.one, {kind} poison, {_vector([0] * lanes)}"
    yield f"{name} = icmp slt {_vector(range(lanes))}, {name}.all"


def _place(name: str, side: str, offset: int, lanes: int) -> Iterator[str]:
    """A row of the tile in the source or the target: its address, and the mask of what exists."""
    flags = f"<{lanes} x i1>"
    yield f"{name}.row = add i64 %{side}.row, {offset}"
    yield f"{name}.exists = icmp slt i64 {name}.row, %{side}.rows"
    # Even with every lane masked, an address in an unmapped page costs hundreds of cycles.
    yield f"{name}.near = select i1 {name}.exists, i64 {name}.row, i64 %{side}.row"
    yield f"{name}.bytes = mul i64 {name}.near, %{side}.stride"
    yield f"{name}.at = getelementptr i8, ptr %{side}.column.at, i64 {name}.bytes"
    yield f"{name}.mask = select i1 {name}.exists, {flags} %{side}.mask, {flags} zeroinitializer"


@dataclass(frozen=True)
class _Routine:
    element: Literal["float", "i16"]
    pairs: Pairs
    transposed: bool

    @property
    def height(self) -> int:
        return _TILE * (1 + (self.pairs == "down"))

    @property
    def width(self) -> int:
        return _TILE * (1 + (self.pairs == "across"))

    @property
    def _loader(self) -> str:
        suffix = "f32" if self.element == "float" else "i16"
        return f"<{self.width} x {self.element}> @llvm.masked.load.v{self.width}{suffix}.p0"

    def _gather(self) -> Iterator[str]:
        """Defines `%t0.0` to `%t0.15`."""
        n = self.width
        kind = f"<{n} x {self.element}>"
        for k in range(self.height):
            yield from _place(f"%s{k}", "source", k, n)
            where = f"ptr %s{k}.at, i32 1, <{n} x i1> %s{k}.mask"
            yield f"%s{k} = call {self._loader}({where}, {kind} zeroinitializer)"
            if self.pairs != "none" and self.element == "float":
                yield f"%r{k} = fptrunc {kind} %s{k} to <{n} x bfloat>"
                yield f"%h{k} = bitcast <{n} x bfloat> %r{k} to <{n} x i16>"
            elif self.pairs != "none":
                yield f"%h{k} = bitcast {kind} %s{k} to <{n} x i16>"
        for k in range(_TILE):
            if self.pairs == "down":
                order = _vector(i + half for i in range(n) for half in (0, n))
                upper, lower = (f"<{n} x i16> %h{2 * k + i}" for i in (0, 1))
                yield f"%p{k} = shufflevector {upper}, {lower}, {order}"
            whole = {"none": f"{kind} %s", "down": "<32 x i16> %p", "across": "<32 x i16> %h"}
            yield f"%t0.{k} = bitcast {whole[self.pairs]}{k} to {_WORDS}"

    def _tile(self) -> Iterator[str]:
        yield from self._gather()
        rounds = 4 if self.transposed else 0  # four perfect shuffles of 16 rows transpose them
        for done in range(rounds):
            for k in range(_TILE):
                order = _vector(8 * (k % 2) + i + half for i in range(8) for half in (0, _TILE))
                a, b = (f"{_WORDS} %t{done}.{k // 2 + i}" for i in (0, 8))
                yield f"%t{done + 1}.{k} = shufflevector {a}, {b}, {order}"
        for k in range(_TILE):
            yield from _place(f"%d{k}", "target", k, _TILE)
            where = f"ptr %d{k}.at, i32 1, <16 x i1> %d{k}.mask"
            yield f"call void @llvm.masked.store.v16i32.p0({_WORDS} %t{rounds}.{k}, {where})"

    def assembly(self) -> str:
        starts = [
            f"udiv i64 %source.row, {self.height // _TILE}",
            f"udiv i64 %source.column, {self.width // _TILE}",
        ]
        row, column = starts[::-1] if self.transposed else starts
        body = "\n".join(
            [
                *_mask("%source.mask", "%source.column", "%source.columns", self.width),
                *_mask("%target.mask", "%target.column", "%target.columns", _TILE),
                *self._tile(),
            ]
        )
        matrices = ", ".join(
            f"ptr %{side}, i64 %{side}.rows, i64 %{side}.columns, i64 %{side}.stride"
            for side in ("source", "target")
        )
        features = "+avx512f,+avx512bw,+avx512vl" + (",+avx512bf16" * (self.pairs != "none"))
        return f"""
declare {self._loader}(ptr, i32, <{self.width} x i1>, <{self.width} x {self.element}>)
declare void @llvm.masked.store.v16i32.p0({_WORDS}, ptr, i32, <16 x i1>)
define void @run({matrices}) "target-features"="{features}" "min-legal-vector-width"="512" {{
entry:
  br label %band
band:
  %source.row = phi i64 [0, %entry], [%next.row, %band.end]
  br label %tile
tile:
  %source.column = phi i64 [0, %band], [%next.column, %tile]
  %target.row = {row}
  %target.column = {column}
  %source.column.at = getelementptr {self.element}, ptr %source, i64 %source.column
  %target.column.at = getelementptr i32, ptr %target, i64 %target.column
{body}
  %next.column = add i64 %source.column, {self.width}
  %more.columns = icmp slt i64 %next.column, %source.columns
  br i1 %more.columns, label %tile, label %band.end
band.end:
  %next.row = add i64 %source.row, {self.height}
  %more.rows = icmp slt i64 %next.row, %source.rows
  br i1 %more.rows, label %band, label %done
done:
  ret void
}}
"""


@functools.cache
def _code(routine: _Routine) -> tuple[Any, int]:
    return load_code(assembly=routine.assembly())


def word_shape(source: Tensor, pairs: Pairs) -> tuple[int, int]:
    rows, columns = source.shape
    return -(-rows // (1 + (pairs == "down"))), -(-columns // (1 + (pairs == "across")))


def has_dense_rows(x: Tensor) -> bool:
    return x.stride(1) == 1 or x.shape[1] == 1


def repack(source: Tensor, pairs: Pairs, target: Tensor) -> NativeCall:
    """`source` has dense rows or dense columns. `target` has dense rows, and its `word_shape`.

    With `pairs`, elements are rounded to bfloat16, and an odd one out is paired with zero.
    """
    if target.shape != word_shape(source, pairs) or not has_dense_rows(target):
        raise ValueError(f"{source.shape} in pairs {pairs} does not fill {target.shape}")
    if transposed := not has_dense_rows(source):
        flipped: dict[Pairs, Pairs] = {"none": "none", "down": "across", "across": "down"}
        source, pairs = source.T, flipped[pairs]
    element: Literal["float", "i16"] = "float" if source.dtype == torch.float32 else "i16"
    owner, address = _code(_Routine(element, pairs, transposed))
    matrices = [(x.data_ptr(), *x.shape, x.stride(0) * x.element_size()) for x in (source, target)]
    storages = source.untyped_storage(), target.untyped_storage()
    return NativeCall(address, (*matrices[0], *matrices[1]), (owner, *storages))
