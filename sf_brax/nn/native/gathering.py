"""Copies chosen rows of a table into columns, and normalises them on the way."""

from dataclasses import dataclass

from torch import Tensor

from sf_brax.kernel.emit import Module
from sf_brax.kernel.native import NativeCall
from sf_brax.kernel.target import Target, host_cpu
from sf_brax.nn.native.calls import call, strides
from sf_brax.nn.native.routine import Routine
from sf_brax.nn.normaliser import CLIP


@dataclass(frozen=True)
class Gathering:
    """`run(table, order, out, transform, table_row, out_row, transform_row, numbers, samples)`."""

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
                place = code.times(code.least(code.plus(sample, k), last_sample), 8)
                row = code.times(code.get("i64", code.at("%order", place)), "%table_row")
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


def gather(
    table: Tensor,
    order: Tensor,
    out: Tensor,
    transform: Tensor | None = None,
    clipped: bool = False,
) -> NativeCall:
    """`out = table[:, order]`, through `Model.input_transform`. The table's columns are dense."""
    routine = Gathering(transform is not None, clipped)
    terms = out if transform is None else transform  # without one, it is not read
    steps = strides(table)[1], strides(out)[0], strides(terms)[0]
    return call(routine, host_cpu(), table, order, out, terms, *steps, *out.shape)
