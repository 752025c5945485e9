"""The manual's examples of each seam, added to a copy of the package as it says."""

import ast
import collections
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks.harness import Command

ROOT = Path(__file__).parents[2]
EXAMPLE = re.compile(r"```python\n# (\S+\.py)(?:, after (.*))?\n((?s:.*?))```")


def test_a_file_and_a_line_add_an_algorithm_a_layer_and_an_env(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    package = shutil.copytree(ROOT / "sf_brax", tmp_path / "sf_brax")
    manual = (ROOT / "docs/extending.md").read_text()
    for name, after, code in EXAMPLE.findall(manual):
        if after:
            start, line, rest = (package / name).read_text().partition(f"{after}\n")
            assert line
            code = start + line + code + rest
        (package / name).write_text(code)
    words = manual.rpartition("python -m sf_brax.train")[2].replace("--", "").split()
    flags = dict(zip(words[::2], words[1::2], strict=True)) | {"seed": 0, "device": "cpu"}
    flags |= {"serial_mode": True, "diagnostics": False}
    for module, typed in [("sf_brax.train", flags), ("sf_brax.export", {"env": "guess"})]:
        run = Command(module, typed, {"PYTHONPATH": str(tmp_path)}, ["env", "-C", str(tmp_path)])
        run.succeed()
    session = onnxruntime.InferenceSession(tmp_path / "train_dir/guess/policy.onnx")
    shown = np.linspace(-0.9, 0.9, 19, dtype=np.float32)[:, None]
    assert np.abs(session.run(None, {"obs": shown})[0] - shown).max() < 0.2


def test_no_two_classes_share_a_name():
    homes = collections.defaultdict(list)
    for path in (ROOT / "sf_brax").rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(path.name)
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
