"""Scalar operations and buffer accesses, spelled as LLVM instructions over `width` lanes."""

import struct
from collections.abc import Sequence

from sf_brax.kernel.callees import HEADER
from sf_brax.kernel.graph import Kind, Node
from sf_brax.kernel.program import Buffer

_SCALAR = {"f": "float", "i": "i32", "b": "i1"}
_STORED = {"float32": ("float", "f32"), "int32": ("i32", "i32"), "bfloat16": ("i16", "i16")}
_FLOAT = {
    **{op: f"f{op} contract" for op in ("add", "sub", "mul", "div")},
    **{op: f"fcmp o{op}" for op in ("eq", "lt", "le", "gt", "ge")},
    "ne": "fcmp une",
    "neg": "fneg",
}
_INTEGER = {
    **{op: op for op in ("add", "sub", "mul", "and", "or", "xor")},
    **{op: f"icmp {op}" for op in ("eq", "ne")},
    **{op: f"icmp s{op}" for op in ("lt", "le", "gt", "ge")},
}
_SHIFTS = {"shl": "shl", "shr": "lshr", "sar": "ashr"}
_CASTS = {"to_float": "sitofp", "to_int": "fptosi", "as_float": "bitcast", "as_int": "bitcast"}
_INTRINSICS = {"abs": "fabs", **{op: op for op in ("sqrt", "floor", "rint", "copysign")}}
# Correctly rounded division and roots are subroutines on a GPU. These are within two ulp.
_CUDA_INTRINSICS = {"div": "llvm.nvvm.div.approx.ftz.f", "sqrt": "llvm.nvvm.sqrt.approx.ftz.f"}


class Instructions:
    """A writer of instructions to `lines`. Code may use `%lane`, `%mask`, `%pK` and `%strideK`."""

    aligned = True  # every address is a multiple of its element's size, and else only of 2

    def __init__(self, width: int, masked: bool, cuda: bool) -> None:
        self.width, self.masked, self.cuda = width, masked, cuda
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.count = 0
        self._tables: dict[bytes, str] = {}

    def vector(self, scalar: str) -> str:
        return scalar if self.width == 1 else f"<{self.width} x {scalar}>"

    def type(self, kind: Kind) -> str:
        return self.vector(_SCALAR[kind])

    def add(self, instruction: str) -> str:
        self.count += 1
        self.lines.append(f"%v{self.count} = {instruction}")
        return f"%v{self.count}"

    def call(self, name: str, result: str, *args: tuple[str, str]) -> str:
        self.declarations.add(f"declare {result} @{name}({', '.join(t for t, _ in args)})")
        text = f"call {result} @{name}({', '.join(f'{t} {v}' for t, v in args)})"
        if result != "void":
            return self.add(text)
        self.lines.append(text)
        return ""

    def const(self, value: float, kind: Kind) -> str:
        text = "0x" + struct.pack(">d", value).hex() if kind == "f" else str(value).lower()
        return text if self.width == 1 else f"splat ({_SCALAR[kind]} {text})"

    def splat(self, scalar: str, value: str) -> str:
        if self.width == 1:
            return value
        vector = self.vector(scalar)
        first = self.add(f"insertelement {vector} poison, {scalar} {value}, i32 0")
        lanes = f"{self.vector('i32')} zeroinitializer"
        return self.add(f"shufflevector {vector} {first}, {vector} poison, {lanes}")

    def any(self, flags: str) -> str:
        if self.width == 1:
            return flags
        if self.masked:
            flags = self.add(f"and {self.type('b')} {flags}, %mask")
        return self.call(f"llvm.vector.reduce.or.v{self.width}i1", "i1", (self.type("b"), flags))

    def operation(self, node: Node, args: Sequence[str]) -> str:
        op, kind = node.op, node.args[-1].kind
        own = self.type(kind)
        if op == "copy":
            return args[0]
        if op == "lookup":
            return self._lookup(node.attr, args[0], node.kind)
        if op == "select":
            return self.add(f"select {self.type('b')} {args[0]}, {own} {args[1]}, {own} {args[2]}")
        if op in _CASTS:
            cast = self.add(f"{_CASTS[op]} {own} {args[0]} to {self.type(node.kind)}")
            return self.add(f"freeze {self.type('i')} {cast}") if op == "to_int" else cast
        if kind != "f":
            return self._integer_operation(op, own, args)
        typed = [(own, arg) for arg in args]
        if self.cuda and op in _CUDA_INTRINSICS:
            return self.call(_CUDA_INTRINSICS[op], own, *typed)
        if op in _INTRINSICS:
            suffix = "f32" if self.width == 1 else f"v{self.width}f32"
            return self.call(f"llvm.{_INTRINSICS[op]}.{suffix}", own, *typed)
        return self.add(f"{_FLOAT[op]} {own} {', '.join(args)}")

    def _table(self, table: bytes | int) -> str:
        if isinstance(table, int):
            return f"%p{table}"
        if table not in self._tables:
            name = self._tables[table] = f"@table{len(self._tables)}"
            text = "".join(f"\\{byte:02x}" for byte in table)
            constant = f'[{len(table)} x i8] c"{text}"'
            self.declarations.add(f"{name} = internal constant {constant}, align 4")
        return self._tables[table]

    def _lookup(self, table: bytes | int, index: str, kind: Kind) -> str:
        words, result = self.type("i"), self.type(kind)
        address = self.add(f"getelementptr i32, ptr {self._table(table)}, {words} {index}")
        if self.width == 1:
            return self.add(f"load {result}, ptr {address}, align 4")
        return self.call(
            f"llvm.masked.gather.v{self.width}{kind}32.v{self.width}p0",
            result,
            *[(self.vector("ptr"), address), ("i32", "4")],
            *[(self.type("b"), self.const(True, "b")), (result, "zeroinitializer")],
        )

    def _integer_operation(self, op: str, own: str, args: Sequence[str]) -> str:
        x = args[0]
        if op == "not":
            return self.add(f"xor {own} {x}, {self.const(True, 'b')}")
        if op == "neg":
            return self.add(f"sub {own} {self.const(0, 'i')}, {x}")
        if op in _SHIFTS:
            amount = self.add(f"and {own} {args[1]}, {self.const(31, 'i')}")
            return self.add(f"{_SHIFTS[op]} {own} {x}, {amount}")
        if op == "div":  # exact in doubles, which cannot trap on a zero in an unused lane
            wide = self.vector("double")
            top, bottom = (self.add(f"sitofp {own} {arg} to {wide}") for arg in args)
            ratio = self.add(f"fdiv {wide} {top}, {bottom}")
            return self.add(f"freeze {own} {self.add(f'fptosi {wide} {ratio} to {own}')}")
        return self.add(f"{_INTEGER[op]} {own} {x}, {args[1]}")

    def _address(self, buffer: Buffer, index: int, row: int) -> str:
        offset = str(row)
        if not buffer.uniform:
            offset = self.add(f"add i64 {self.add(f'mul i64 %stride{index}, {row}')}, %lane")
        return self.add(f"getelementptr {_STORED[buffer.dtype][0]}, ptr %p{index}, i64 {offset}")

    def load(self, buffer: Buffer, index: int, row: int) -> str:
        scalar, address = _STORED[buffer.dtype][0], self._address(buffer, index, row)
        if not buffer.uniform:
            return self.read(address, buffer.dtype, "%mask" if self.masked else None)
        value = self.splat(scalar, self.add(f"load {scalar}, ptr {address}"))
        return self._widened(value) if buffer.dtype == "bfloat16" else value

    def store(self, buffer: Buffer, index: int, row: int, value: str) -> None:
        address = self._address(buffer, index, row)
        self.write(address, value, buffer.dtype, "%mask" if self.masked else None)

    def exchanged(self, index: int, row: int) -> str:
        """Return the address of a row in the buffer of a call."""
        return self.add(f"getelementptr i32, ptr %p{index}, i64 {HEADER + row * self.width}")

    def call_out(self, index: int, counts: str, *inputs: str) -> str:
        """Make a call as `callees.py` says. Its own value means nothing."""
        if self.masked:
            counts = self.add(f"and {self.type('b')} {counts}, %mask")
        flags = self.add(f"zext {self.type('b')} {counts} to {self.type('i')}")
        self.write(rows := self.exchanged(index, 0), flags, "int32")
        for row, value in enumerate(inputs, 1):
            self.write(self.exchanged(index, row), value)
        places = [self.add(f"getelementptr ptr, ptr %p{index}, i64 {k}") for k in range(2)]
        callee, context = (self.add(f"load ptr, ptr {place}") for place in places)
        self.lines.append(
            f"call void {callee}(ptr {context}, ptr {rows}, i64 {self.width}, i64 %lane)"
        )
        return self.const(0.0, "f")

    def read(self, pointer: str, element: str = "float32", mask: str | None = None) -> str:
        """Read a vector. Lanes outside `mask` are zero."""
        scalar, suffix = _STORED[element]
        stored, alignment = self.vector(scalar), int(suffix[1:]) // 8 if self.aligned else 2
        if mask:
            arguments = [("ptr", pointer), ("i32", "2"), (self.type("b"), mask)]
            name = f"llvm.masked.load.v{self.width}{suffix}.p0"
            value = self.call(name, stored, *arguments, (stored, "zeroinitializer"))
        else:
            value = self.add(f"load {stored}, ptr {pointer}, align {alignment}")
        return self._widened(value) if element == "bfloat16" else value

    def write(
        self, pointer: str, value: str, element: str = "float32", mask: str | None = None
    ) -> None:
        scalar, suffix = _STORED[element]
        stored, alignment = self.vector(scalar), int(suffix[1:]) // 8 if self.aligned else 2
        if element == "bfloat16":
            value = self.rounded(value)
        if mask:
            arguments = [(stored, value), ("ptr", pointer), ("i32", "2"), (self.type("b"), mask)]
            self.call(f"llvm.masked.store.v{self.width}{suffix}.p0", "void", *arguments)
        else:
            self.lines.append(f"store {stored} {value}, ptr {pointer}, align {alignment}")

    def _widened(self, value: str) -> str:
        words = self.type("i")
        wide = self.add(f"zext {self.vector('i16')} {value} to {words}")
        high = self.add(f"shl {words} {wide}, {self.const(16, 'i')}")
        return self.add(f"bitcast {words} {high} to {self.type('f')}")

    def rounded(self, value: str) -> str:
        """Round to the nearest bfloat16. A NaN is not rounded: the carry could make it a zero."""
        words, floats = self.type("i"), self.type("f")
        bits = self.add(f"bitcast {floats} {value} to {words}")
        rounded = self.add(f"add {words} {bits}, {self.const(0x8000, 'i')}")
        is_nan = self.add(f"fcmp uno {floats} {value}, {value}")
        safe = self.add(f"select {self.type('b')} {is_nan}, {words} {bits}, {words} {rounded}")
        high = self.add(f"lshr {words} {safe}, {self.const(16, 'i')}")
        return self.add(f"trunc {words} {high} to {self.vector('i16')}")
