import re

import jax.numpy as jnp
import llvmlite.binding as llvm
import pytest
import torch

from sf_brax.kernel import cache
from sf_brax.kernel.binary import compile_program
from sf_brax.kernel.emit import emit
from sf_brax.kernel.launch import load
from sf_brax.kernel.target import CUDA, Target, host_cpu
from tests.kernel.compare import as_program


@pytest.fixture
def program():
    return as_program(lambda x: jnp.arctan2(x[0], jnp.exp(x[1])) * jnp.cos(x[0]) + x[1], 2)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        (Target("x86_64-unknown-linux-gnu", "haswell", "", 8), r"vfmadd\w+ps.*%ymm"),
        (Target("x86_64-unknown-linux-gnu", "skylake-avx512", "", 16), r"vfmadd\w+ps.*%zmm"),
        (Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", 4), r"fmla\s+v\d+\.4s"),
    ],
)
def test_each_cpu_gets_its_vector_instructions_and_no_library_calls(program, target, instruction):
    assert compile_program(program, target).code.startswith(b"\x7fELF")
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features
    )
    assembly = machine.emit_assembly(llvm.parse_assembly(emit(program, target).text))
    assert re.search(instruction, assembly)
    assert set(re.findall(r"\s(?:callq|bl)\s+(\w+)", assembly)) <= {"lanes"}


def test_tensors_that_do_not_fit_a_kernel_are_refused(program):
    kernel = load(compile_program(program, host_cpu()), torch.device("cpu"))
    for x in (
        torch.zeros(3, 8),
        torch.zeros(2, 9),
        torch.zeros(8, 2).T,
        torch.zeros(2, 8).double(),
    ):
        with pytest.raises(ValueError, match=r"cannot be|same lanes"):
            kernel.bind(x, torch.zeros(1, 8))


@pytest.fixture
def builds(program, tmp_path, monkeypatch):
    """Asks the cache for a kernel, and says whether it had to be built."""
    monkeypatch.setenv("SF_BRAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("SF_BRAX_BUNDLE", raising=False)
    (tmp_path / "source.py").write_text("one")

    def ask(identity="a", target=CUDA):
        built = []

        def build():
            built.append(cache.Entry(compile_program(program, target), {"note": 1}))
            return built[0]

        entry = cache.find_or_build(
            cache.Key("k", identity, target, [tmp_path / "source.py"]), build
        )
        assert entry.binary == compile_program(program, target)
        assert entry.notes == {"note": 1}
        return bool(built)

    return ask


def test_a_kernel_is_built_again_only_when_something_that_shapes_it_changes(builds, tmp_path):
    assert [builds(), builds(), builds("b"), builds(target=host_cpu())] == [True, False, True, True]
    (tmp_path / "source.py").write_text("two")
    assert [builds(), builds()] == [True, False]


@pytest.mark.parametrize(
    "damage", [lambda d: b"", lambda d: d[:99], lambda d: d[:99] + d[99:][::-1]]
)
def test_a_damaged_kernel_is_built_again(builds, tmp_path, damage):
    builds()
    (path,) = (tmp_path / "cache").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [builds(), builds()] == [True, False]


def test_a_cache_that_cannot_be_written_only_costs_time(builds, tmp_path, caplog):
    (tmp_path / "cache").write_text("a file")
    assert [builds(), builds()] == [True, True]
    assert "SF_BRAX_CACHE" in caplog.text
