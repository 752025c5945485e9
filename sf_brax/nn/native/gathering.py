"""These routines copy samples in an order that is given as 64-bit indices."""

from dataclasses import dataclass

from sf_brax.kernel.emit import Module
from sf_brax.kernel.target import Target
from sf_brax.nn.native.routine import Routine
from sf_brax.nn.normaliser import CLIP

_AHEAD = 6  # rows; memory delivers about that many at once
PIECE = 32  # bytes; every row of `input_rows` is a multiple


def _index(code: Routine, k: str) -> str:
    return code.get("i64", code.at("%order", code.times(k, 8)))


@dataclass(frozen=True)
class Gathering:
    """The routine is `run(table, order, out, transform, their row strides, numbers, samples)`."""

    transformed: bool
    clipped: bool

    def module(self, target: Target) -> Module:
        code = Routine(target, target.width)
        last_sample, last_number = code.minus("%samples", 1), code.minus("%numbers", 1)
        with (
            code.counting(0, "%samples", code.width) as sample,
            code.counting(0, "%numbers", code.width) as top,
        ):
            mask, offset = code.first_lanes(code.minus("%numbers", top)), code.times(top, 4)
            tile = []
            for k in range(code.width):
                index = _index(code, code.least(code.plus(sample, k), last_sample))
                row = code.times(index, "%table_row")
                x = code.read(code.at("%table", code.plus(row, offset)), mask=mask)
                tile.append(self._normalised(code, x, offset, mask) if self.transformed else x)
            out = code.at("%out", code.times(sample, 4))
            lanes = code.first_lanes(code.minus("%samples", sample))
            for number, values in code.turned(tile, top, last_number):
                code.write(code.at(out, code.times(number, "%out_row")), values, mask=lanes)
        sizes = ["table_row", "out_row", "transform_row", "numbers", "samples"]
        return code.module(["table", "order", "out", "transform"], sizes)

    def _normalised(self, code: Routine, x: str, offset: str, mask: str) -> str:
        place = code.at("%transform", offset)
        shift, gain = (code.read(at, mask=mask) for at in (place, code.at(place, "%transform_row")))
        x = code.compute(lambda x, shift, gain: (x - shift) * gain, x, shift, gain)
        return code.clipped(x, CLIP) if self.clipped else x


@dataclass(frozen=True)
class TakeRows:
    """The routine is `run(source, target, order, source_row, target_row, rows, bytes)`."""

    def module(self, target: Target) -> Module:
        code, pointers = Routine(target, PIECE // 4), ["source", "target", "order"]
        last = code.minus("%rows", 1)
        with code.counting(0, "%rows") as row:
            now, later = (
                code.at("%source", code.times(_index(code, k), "%source_row"))
                for k in (row, code.least(code.plus(row, _AHEAD), last))
            )
            copy = code.at("%target", code.times(row, "%target_row"))
            with code.counting(0, "%bytes", PIECE) as offset:
                code.prefetch(code.at(later, offset))
                code.write(code.at(copy, offset), code.read(code.at(now, offset)))
        return code.module(pointers, ["source_row", "target_row", "rows", "bytes"])


@dataclass(frozen=True)
class TakeColumns:
    """The routine is `run(source, target, order, columns)`, for one row of floats."""

    def module(self, target: Target) -> Module:
        code = Routine(target, 1)
        with code.counting(0, "%columns") as column:
            value = code.read(code.at("%source", code.times(_index(code, column), 4)))
            code.write(code.at("%target", code.times(column, 4)), value)
        return code.module(["source", "target", "order"], ["columns"])
