"""Graphs that fail, each in its own process, since a failure can leave torch's CUDA state dirty."""

import subprocess
import sys

import pytest

PROGRAM = """
import sys, torch
from sf_brax.trainer.graphs import Graphed

fault, total, calls = sys.argv[1], torch.zeros(4, device="cuda"), []

def add_one():
    calls.append(total.sum().item() if fault == "reads back" else 0)
    total.add_(torch.full_like(total, 5 if fault == "differs" and len(calls) == 2 else 1))

graphed = Graphed("sum", add_one, [total], capture=True)
for _ in range(3):
    graphed()
assert total.tolist() == [3] * 4

# Training goes on to draw random numbers, to free memory and to capture its other graph.
assert torch.cuda.current_stream() == torch.cuda.default_stream()
assert torch.randn(1000, device="cuda").std() > 0.5
torch.empty(1 << 28, device="cuda")
reserved = torch.cuda.memory_reserved()
torch.cuda.empty_cache()
assert torch.cuda.memory_reserved() < reserved
other = Graphed("other", lambda: total.copy_(total + 1), [total], capture=True)
for _ in range(3):
    other()
assert total.tolist() == [6] * 4
"""


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("fault", "cause"), [("reads back", "stream is capturing"), ("differs", "results differ")]
)
def test_a_graph_that_fails_is_replaced_and_leaves_torch_usable(fault, cause):
    result = subprocess.run([sys.executable, "-c", PROGRAM, fault], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    (warning,) = [line for line in result.stderr.splitlines() if "without a CUDA graph" in line]
    assert "The sum runs" in warning
    assert cause in warning
