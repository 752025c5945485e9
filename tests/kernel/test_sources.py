"""The sources that a kernel's name covers."""

import ast
import importlib.util
from pathlib import Path

import pytest

from sf_brax.envs import prepare
from sf_brax.envs.spec import EnvSpec
from sf_brax.kernel import cache, sources
from sf_brax.kernel.sources import PACKAGE, digests
from sf_brax.kernel.target import host_cpu
from sf_brax.nn import kernels
from sf_brax.nn.backend.activations import ActivationKernel
from sf_brax.nn.layers.elu import Elu


def module_file(name):
    stem = PACKAGE.parent.joinpath(*name.split("."))
    return next(filter(Path.is_file, [stem / "__init__.py", stem.with_suffix(".py")]), None)


def test_no_import_that_pythons_parser_sees_is_missed():
    for path in PACKAGE.rglob("*.py"):
        home, names = ".".join(path.relative_to(PACKAGE.parent).parts[:-1]), set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                origin = importlib.util.resolve_name("." * node.level + (node.module or ""), home)
                names |= {origin, *(f"{origin}.{alias.name}" for alias in node.names)}
        files = {module_file(name) for name in names if name.startswith("sf_brax.")} - {None}
        assert set(map(str, files)) <= digests([path]).keys(), path


def test_imports_are_followed_into_functions_and_subfolders_and_nowhere_else(tmp_path):
    texts = {
        "user.py": "import os, ours.root as root",
        "ours/__init__.py": "from ours import unused",
        "ours/unused.py": "",
        "ours/root.py": "def f():\n    from ours.deep.er import (\n  a,  # one\n  b as c,\n)",
        "ours/deep/__init__.py": "from .implied import *",
        "ours/deep/implied.py": "",
        "ours/deep/er/a.py": "from ... import root, last",
        "ours/deep/er/b.py": "import unused",
        "ours/last.py": "",
    }
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = digests([tmp_path / "user.py"], tmp_path / "ours")
    left_out = {name for name in texts if str(tmp_path / name) not in found}
    assert left_out == {"ours/__init__.py", "ours/unused.py"}


@pytest.mark.parametrize(
    ("kind", "edited", "renewed"),
    [
        ("env", "envs/observation.py", True),
        ("env", "envs/spec.py", True),
        ("env", "kernel/scalar_rules.py", True),
        ("env", "kernel/emit.py", True),
        ("env", "tools/hub/card.py", False),
        ("learner", "nn/layers/elu.py", True),
        ("learner", "kernel/emit.py", True),
        ("learner", "envs/observation.py", False),
    ],
)
def test_an_edit_renews_the_kernels_that_it_can_shape(kind, edited, renewed, monkeypatch):
    def examine_after_the_edit(name, package):
        digest, imported = sources._examine(name, package)
        return ("edited" if name == str(PACKAGE / edited) else digest), imported

    if kind == "env":
        key = prepare.kernel_key(EnvSpec("walker2d", "positional"), host_cpu())
    else:
        key = kernels.kernel_key(ActivationKernel(Elu(), "float32", False), host_cpu())
    before = key.path()
    assert (PACKAGE / edited).is_file()
    monkeypatch.setattr(sources, "_examine_once", examine_after_the_edit)
    assert (key.path() != before) == renewed


def test_two_files_that_swap_their_contents_renew_the_kernel(tmp_path):
    left, right = tmp_path / "left.obj", tmp_path / "right.obj"
    key, paths = cache.Key("k", 0, host_cpu(), [left, right]), set()
    for first, second in ("ab", "ba"):
        left.write_text(first)
        right.write_text(second)
        paths.add(key.path())
    assert len(paths) == 2
