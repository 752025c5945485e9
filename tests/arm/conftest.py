"""An emulated ARM machine, made by `.ci/install-arm`."""

import pickle
import subprocess
from pathlib import Path

import pytest
import torch

from sf_brax.kernel.launch import Kernel

ROOT = Path(__file__).parents[2]
PYTHON = ROOT / ".venv-arm/bin/python"


class Arm:
    def __init__(self, process):
        self._process = process
        self.target = pickle.load(process.stdout)

    def ask(self, *request):
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def load(self, binary, device):
        return ArmKernel(binary, device, self)


class ArmKernel(Kernel):
    """All the memory under each tensor goes there and back, so a stray write would show."""

    def __init__(self, binary, device, arm):
        super().__init__(binary, device)
        self._arm = arm

    def _launcher(self, tensors, lanes):
        memories = [torch.empty(0, dtype=torch.uint8).set_(x.untyped_storage()) for x in tensors]
        places = [(x.storage_offset() * x.element_size(), x.stride(0)) for x in tensors]

        def launch():
            after = self._arm.ask(self.binary.code, [x.numpy() for x in memories], places, lanes)
            for memory, written in zip(memories, after, strict=True):
                memory.copy_(torch.from_numpy(written))

        return launch


@pytest.fixture(scope="session")
def arm():
    assert PYTHON.exists(), "run `make test-arm`, which installs the emulator"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([PYTHON, "-m", "tests.arm.server"], cwd=ROOT, **pipes) as process:
        yield Arm(process)
