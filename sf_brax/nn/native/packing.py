"""The code that copies a matrix into the bands of 32-bit words that a product reads."""

from dataclasses import dataclass

from sf_brax.kernel.emit import Module
from sf_brax.kernel.target import Target
from sf_brax.nn.native.routine import BYTES, Element, Routine


@dataclass(frozen=True)
class Packing:
    """`run(source, target, source_row, source_column, target_row, target_band, rows, columns,
    band)`, where `band` is a number of columns, and strides are in bytes.

    A `dense` source is read a vector at a time, and its target is written in whole vectors.
    """

    source: Element
    paired: bool  # a word holds the bfloat16 of two successive rows; an odd one out gets a zero
    dense: bool

    def module(self, target: Target) -> Module:
        code = Routine(target, target.width if self.dense else 1)
        column_bytes = BYTES[self.source] if self.dense else "%source_column"
        with code.counting(0, "%columns", "%band") as first:
            count = code.least("%band", code.minus("%columns", first))
            source = code.at("%source", code.times(first, column_bytes))
            band = code.times(code.add(f"udiv i64 {first}, %band"), "%target_band")
            words = code.variable("ptr", code.at("%target", band))
            with code.counting(0, "%rows", 1 + self.paired) as row:
                start = code.get("ptr", words)
                code.set("ptr", words, code.at(start, "%target_row"))
                with code.counting(0, count, code.width) as column:
                    mask = code.first_lanes(code.minus(count, column)) if self.dense else None
                    top = code.at(source, code.times(column, column_bytes))
                    word = _word(code, self.source, self.paired, top, row, mask)
                    code.write(code.at(start, code.times(column, 4)), word)
        strides = ["source_row", "source_column", "target_row", "target_band"]
        return code.module(["source", "target"], [*strides, "rows", "columns", "band"])


@dataclass(frozen=True)
class Transposing:
    """`run(source, target, source_row, target_row, rows, columns)`.

    Each column of a dense source becomes a row of paired words. It writes whole squares of them.
    """

    source: Element

    def module(self, target: Target) -> Module:
        code = Routine(target, target.width)
        last_pair = code.add(f"and i64 {code.minus('%rows', 1)}, -2")
        with (
            code.counting(0, "%rows", 2 * code.width) as first,
            code.counting(0, "%columns", code.width) as column,
        ):
            mask = code.first_lanes(code.minus("%columns", column))
            top = code.at("%source", code.times(column, BYTES[self.source]))
            rows = [code.least(code.plus(first, 2 * k), last_pair) for k in range(code.width)]
            square = [_word(code, self.source, True, top, row, mask) for row in rows]
            start = code.at("%target", code.times(first, 2))
            for k, words in enumerate(code.transposed(square)):
                code.write(code.at(start, code.times(code.plus(column, k), "%target_row")), words)
        return code.module(["source", "target"], ["source_row", "target_row", "rows", "columns"])


def _word(
    code: Routine, source: Element, paired: bool, top: str, row: str, mask: str | None
) -> str:
    """From a row of the columns that start at `top`, and if paired the next."""

    def value(row: str) -> str:
        return code.read(code.at(top, code.times(row, "%source_row")), source, mask)

    def half(row: str) -> str:
        if source == "bfloat16":
            return code.shifted_down(code.as_words(value(row)))
        return code.add(f"zext {code.vector('i16')} {code.rounded(value(row))} to {code.words}")

    if not paired:
        return value(row)
    following = code.plus(row, 1)
    exists = code.add(f"icmp slt i64 {following}, %rows")
    upper = code.shifted_up(half(code.least(following, code.minus("%rows", 1))))
    upper = code.add(f"select i1 {exists}, {code.words} {upper}, {code.words} zeroinitializer")
    return code.as_floats(code.add(f"or {code.words} {half(row)}, {upper}"))
