"""Compiled kernels as bytes, and the call to LLVM that makes them."""

from dataclasses import dataclass
from typing import Literal

from sf_brax.kernel.emit import emit
from sf_brax.kernel.program import Buffer, Program
from sf_brax.kernel.target import Target


@dataclass(frozen=True)
class Binary:
    """`object` code is loaded by LLVM, a shared `library` by the system, `ptx` by the driver."""

    form: Literal["object", "library", "ptx"]
    code: bytes
    buffers: tuple[Buffer, ...]
    width: int
    padded: bool
    operations: int


def compile_program(program: Program, target: Target, padded: bool = False) -> Binary:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    source = emit(program, target, padded)
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small"
    )
    module = llvm.parse_assembly(source.text, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    if source.whole:
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions(1)))
    code = machine.emit_assembly(module).encode() if target.is_cuda else machine.emit_object(module)
    form: Literal["ptx", "object"] = "ptx" if target.is_cuda else "object"
    return Binary(form, code, tuple(program.buffers), target.width, padded, source.operations)
