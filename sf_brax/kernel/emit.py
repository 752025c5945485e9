"""This module writes a program as an LLVM module whose entry point is `run`.

CPU:  `run(table, first, last)` covers lanes [first, last), a vector at a time. `table` holds each
      buffer's address and row stride, as 64-bit words.
CUDA: `run(p0, stride0, p1, stride1, ..., lanes)` covers one lane per thread.
"""

from dataclasses import dataclass

from sf_brax.kernel.graph import MAX_OPERATIONS, Graph, Node, TooLarge
from sf_brax.kernel.instructions import Instructions
from sf_brax.kernel.optimise import expand, live_nodes
from sf_brax.kernel.program import Program
from sf_brax.kernel.schedule import Loop, Move, Schedule, Step, home, schedule
from sf_brax.kernel.target import Target
from sf_brax.kernel.threefry import CIPHERS

_MAX_SCRATCH_BYTES = 4 << 20  # it lives on a thread's stack
_CHUNK = 600
_WINDOW = 256  # slots around one pointer. AVX-512 spells an offset into it in one byte, not four
_WHOLE_CPU, _WHOLE_CUDA = 2_000, 60_000  # up to these sizes, one function and no scratch memory
_FLUSH_DENORMALS = 0x8040  # MXCSR: denormals cost a hundred cycles each, and XLA flushes them too
_FLUSH_ON_ARM = 1 << 24  # FPCR

# The order of a kernel's chunks. Each is ("call", (chunk, *buffers)). A loop is ("loop", (id,)),
# ("test", (id, slot)), which leaves it unless that slot's flag is set, and ("repeat", (id,)).
Flow = tuple[tuple[str, tuple[int, ...]], ...]


@dataclass(frozen=True)
class Module:
    text: str
    whole: bool  # a single function, whose slots the optimiser should turn into registers
    operations: int
    flow: Flow = ()  # only of a GPU's kernel in chunks


class _Writer:
    def __init__(self, program: Program, plan: Schedule, code: Instructions, whole: bool) -> None:
        self.buffers, self.plan, self.code, self.whole = program.buffers, plan, code, whole
        self.functions: list[str] = []
        self.subroutines: dict[str, list[str]] = {}  # their lines
        self.flow: list[tuple[str, tuple[int, ...]]] = []
        # LLVM would turn a choice between two loads into a choice of address, which `forms` cannot
        # rewrite. So a GPU's loads from scratch are volatile until LLVM is done with them.
        self.fixes_addresses = code.cuda and not whole
        self.slot_type = code.type("f")
        self._bases: dict[str, int] = {}  # the current chunk's pointers, and the slots they are at

    def parameters(self, buffers: list[int]) -> str:
        parts = ["i64 %lane", *(f"ptr %p{k}, i64 %stride{k}" for k in buffers)]
        return ", ".join(parts + [f"{self.code.type('b')} %mask"] * self.code.masked)

    def _slot(self, node: Node) -> str:
        if self.whole:
            return f"%slot{node.id}"
        slot = self.plan.slots[node]
        middle = slot // _WINDOW * _WINDOW + _WINDOW // 2 if self.code.width > 1 else 0
        self._bases[f"%near{middle}"] = middle
        return self._address(slot - middle, f"%near{middle}")

    def _address(self, slot: int, base: str = "%scratch") -> str:
        return self.code.add(f"getelementptr {self.slot_type}, ptr {base}, i64 {slot}")

    def _fetch(self, node: Node, address: str | None = None) -> str:
        code, address = self.code, address or self._slot(node)
        load = "load volatile" if self.fixes_addresses else "load"
        if node.kind != "b" or self.whole:
            return code.add(f"{load} {code.type(node.kind)}, ptr {address}")
        words = code.add(f"{load} {code.type('i')}, ptr {address}")
        return code.add(f"icmp slt {code.type('i')} {words}, zeroinitializer")

    def _keep(self, node: Node, value: str) -> None:
        code, stored = self.code, self.code.type(node.kind)
        if node.kind == "b" and not self.whole:
            value, stored = code.add(f"sext {stored} {value} to {code.type('i')}"), code.type("i")
        code.lines.append(f"store {stored} {value}, ptr {self._slot(node)}")

    def _cipher(self, name: str, words: list[str]) -> str:
        """Call a cipher's subroutine, which the first call defines."""
        code, kind = self.code, self.code.type("i")
        if name not in self.subroutines:
            graph, outer, code.lines = Graph(), code.lines, []
            values = {graph.load(0, k, "i"): f"%word{k}" for k in range(len(words))}
            parameters = ", ".join(f"{kind} {word}" for word in values.values())
            result = CIPHERS[name](*values)
            for node in graph.root.nodes[len(words) :]:
                arguments = [values.get(x) or code.const(x.attr, "i") for x in node.args]
                values[node] = code.operation(node, arguments)
            head = f"define internal {kind} @{name}({parameters}) noinline #0 {{"
            self.subroutines[name] = [head, *code.lines, f"ret {kind} {values[result]}", "}"]
            code.lines = outer
        return code.add(f"call {kind} @{name}({', '.join(f'{kind} {word}' for word in words)})")

    def _chunk(self, steps: list[Step]) -> set[int]:
        """Emit the steps, and return the buffers that they touch."""
        code = self.code
        values: dict[Node, str] = {}
        touched = set()

        def value(node: Node) -> str:
            if node.op == "const":
                return code.const(node.attr, node.kind)
            if self.fixes_addresses and node not in values:  # LLVM merges no volatile loads
                values[node] = self._fetch(home(node))
            return values.get(node) or self._fetch(home(node))

        for step in steps:
            if not isinstance(step, Move):
                if step.op == "load":
                    touched.add(step.attr[0])
                    values[step] = code.load(self.buffers[step.attr[0]], *step.attr)
                elif step.op in CIPHERS:
                    values[step] = self._cipher(step.op, [value(arg) for arg in step.args])
                elif step.op == "call":
                    touched.add(step.attr[0])
                    values[step] = code.call_out(step.attr[0], *map(value, step.args))
                elif step.op == "result":
                    touched.add(step.attr[0])
                    values[step] = code.read(code.exchanged(*step.attr))
                else:
                    if step.op == "lookup" and isinstance(step.attr, int):
                        touched.add(step.attr)
                    values[step] = code.operation(step, [value(arg) for arg in step.args])
                if step in self.plan.slots:
                    self._keep(step, values[step])
            elif isinstance(step.target, Node):
                self._keep(step.target, value(step.value))
            else:
                touched.add(step.target[0])
                code.store(self.buffers[step.target[0]], *step.target, value(step.value))
        return touched

    def _blocks(self, blocks: list[list[Step] | Loop]) -> None:
        code = self.code
        for block in blocks:
            if isinstance(block, Loop):
                number, slot = block.flag.id, self.plan.slots[block.flag]
                test, body, end = (f"{part}{number}" for part in ("test", "body", "end"))
                code.lines += [f"br label %{test}", f"{test}:"]
                self.flow.append(("loop", (number,)))
                self._blocks([] if block.turn is None else block.body)
                address = None if self.whole else self._address(slot)
                again = code.any(self._fetch(block.flag, address))
                code.lines += [f"br i1 {again}, label %{body}, label %{end}", f"{body}:"]
                self.flow.append(("test", (number, slot)))
                self._blocks(block.body if block.turn is None else block.turn)
                code.lines += [f"br label %{test}", f"{end}:"]
                self.flow.append(("repeat", (number,)))
            elif self.whole:
                self._chunk(block)
            else:
                self._call(block)

    def _call(self, steps: list[Step]) -> None:
        """Define a function of these steps, and call it."""
        code, name = self.code, f"void @chunk{len(self.functions)}"
        outer, code.lines = code.lines, []
        self._bases = {"%near0": 0} if code.cuda else {}  # `forms` counts on this first parameter
        buffers = sorted(self._chunk(steps))
        self.flow.append(("call", (len(self.functions), *buffers)))
        parameters = self.parameters(buffers)
        bases = "".join(f"ptr noalias {base}, " for base in self._bases)
        self.define(f"internal {name}({bases}{parameters}) noinline")
        code.lines = outer
        bases = "".join(f"ptr {self._address(slot)}, " for slot in self._bases.values())
        code.lines.append(f"call {name}({bases}{parameters})")

    def define(self, header: str) -> None:
        body = "\n".join(self.code.lines)
        self.functions.append(f"define {header} #0 {{\nentry:\n{body}\nret void\n}}")
        self.code.lines = []

    def lanes(self) -> str:
        """Define the function for one vector of lanes, and return the instruction to call it."""
        code = self.code
        if self.whole:
            code.lines += [f"%slot{n.id} = alloca {code.type(n.kind)}" for n in self.plan.slots]
        else:
            code.lines.append(f"%scratch = alloca [{self.plan.slot_count} x {self.slot_type}]")
        self._blocks(self.plan.blocks)
        signature = f"void @lanes({self.parameters(list(range(len(self.buffers))))})"
        self.define(f"internal {signature} {'alwaysinline' if self.whole else 'noinline'}")
        return f"call {signature}"


def _cpu_entry(writer: _Writer, call: str, x86: bool) -> None:
    code = writer.code
    for k in range(len(writer.buffers)):
        for word, (name, scalar) in enumerate([(f"%p{k}", "ptr"), (f"%stride{k}", "i64")]):
            address = code.add(f"getelementptr i64, ptr %table, i64 {2 * k + word}")
            code.lines.append(f"{name} = load {scalar}, ptr {address}")
    if x86:
        saved, flushing = code.add("alloca i32"), code.add("alloca i32")
        code.call("llvm.x86.sse.stmxcsr", "void", ("ptr", saved))
        mode = code.add(f"or i32 {code.add(f'load i32, ptr {saved}')}, {_FLUSH_DENORMALS}")
        code.lines.append(f"store i32 {mode}, ptr {flushing}")
        code.call("llvm.x86.sse.ldmxcsr", "void", ("ptr", flushing))
    else:
        saved = code.call("llvm.aarch64.get.fpcr", "i64")
        mode = code.add(f"or i64 {saved}, {_FLUSH_ON_ARM}")
        code.call("llvm.aarch64.set.fpcr", "void", ("i64", mode))
    code.lines += ["br label %test", "test:", "%lane = phi i64 [%first, %entry], [%next, %body]"]
    code.lines += ["%more = icmp slt i64 %lane, %last", "br i1 %more, label %body, label %end"]
    code.lines.append("body:")
    if code.masked:
        left = code.splat("i32", code.add(f"trunc i64 {code.add('sub i64 %last, %lane')} to i32"))
        numbers = ", ".join(f"i32 {lane}" for lane in range(code.width))
        code.lines.append(f"%mask = icmp slt {code.type('i')} <{numbers}>, {left}")
    code.lines += [call, f"%next = add i64 %lane, {code.width}", "br label %test", "end:"]
    if x86:
        code.call("llvm.x86.sse.ldmxcsr", "void", ("ptr", saved))
    else:
        code.call("llvm.aarch64.set.fpcr", "void", ("i64", saved))
    writer.define("void @run(ptr %table, i64 %first, i64 %last)")


def _cuda_entry(writer: _Writer, call: str) -> None:
    code = writer.code
    block, size, thread = (
        code.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", "i32") for name in ("ctaid", "ntid", "tid")
    )
    index = code.add(f"add i32 {code.add(f'mul i32 {block}, {size}')}, {thread}")
    code.lines += [f"%lane = zext i32 {index} to i64", "%inside = icmp slt i64 %lane, %count"]
    code.lines += ["br i1 %inside, label %body, label %end", "body:", call, "br label %end", "end:"]
    buffers = "".join(f"ptr %p{k}, i64 %stride{k}, " for k in range(len(writer.buffers)))
    writer.define(f"ptx_kernel void @run({buffers}i64 %count)")


def emit(program: Program, target: Target, padded: bool = False) -> Module:
    """`padded` promises that the lanes always fill whole vectors, which saves the masks."""
    program = expand(program, with_ciphers=target.is_cuda)  # `forms` knows only chunks
    operations = len(live_nodes(program.stores.values()))
    whole = operations <= (_WHOLE_CUDA if target.width == 1 else _WHOLE_CPU)
    plan = schedule(program, MAX_OPERATIONS * 2 if whole else _CHUNK)
    if plan.slot_count * target.width * 4 > _MAX_SCRATCH_BYTES:
        raise TooLarge(f"it keeps {plan.slot_count:,} values alive at once, which is too many")
    code = Instructions(target.width, target.width > 1 and not padded, target.is_cuda)
    writer = _Writer(program, plan, code, whole)
    if target.is_cuda:
        _cuda_entry(writer, writer.lanes())
        attributes = '"denormal-fp-math-f32"="preserve-sign,preserve-sign"'
    else:
        _cpu_entry(writer, writer.lanes(), target.triple.startswith("x86_64"))
        # On a stack that is less aligned, every spilled vector would straddle two cache lines.
        vector = 4 * target.width  # in bytes
        attributes = f'alignstack={max(vector, 16)} "min-legal-vector-width"="{8 * vector}"'
    parts = [
        *writer.functions,
        *map("\n".join, writer.subroutines.values()),
        *sorted(code.declarations),
    ]
    parts.append(f"attributes #0 = {{ nounwind {attributes} }}")
    flow = tuple(writer.flow) if writer.fixes_addresses else ()
    return Module("\n".join(parts), whole, operations, flow)
