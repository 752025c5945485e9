"""`sf-brax envs`: what `--env` can name. Neither JAX nor torch is imported."""

import argparse
import textwrap
from collections.abc import Iterable, Sequence

from sf_brax import extras
from sf_brax.config import playground
from sf_brax.config.env_spec import ENV_NAMES, supported_pipelines
from sf_brax.config.playground_table import PUBLISHED
from sf_brax.config.presets import default_pipeline
from sf_brax.envs.playground import assets
from sf_brax.errors import UsageError

_OTHERS = """\
Your own and Gymnasium's
  file.py:Class, package.module:Class    a Brax env, or any JAX env like it
  gymnasium:ID                           such as gymnasium:Pendulum-v1
  gymnasium:MODULE:ID                    for an ID that a module or a .py file registers"""


def _pipelines(name: str) -> str:
    others = [other for other in supported_pipelines(name) if other != default_pipeline(name)]
    return ", ".join([default_pipeline(name), *others])


def _brax() -> str:
    lines = [f"  {name:<26}{_pipelines(name)}" for name in ENV_NAMES]
    return "\n".join(
        ["Brax, with each env's values of --pipeline. The first is the default", *lines]
    )


def _group(title: str, names: Iterable[str]) -> str:
    indent = " " * 4
    text = textwrap.fill(
        " ".join(sorted(names)), 100, initial_indent=indent, subsequent_indent=indent
    )
    return f"  {title}\n{text}"


def _playground() -> str:
    lines = ["MuJoCo Playground, on mjx, or with a GPU also on warp"]
    try:
        extras.require("playground", "Each")
    except UsageError as error:
        lines.append(f"  {error}")
    robots = {name for name in playground.NAMES if PUBLISHED[name].assets}
    with_files = {
        name for name in robots if set(PUBLISHED[name].assets) - assets.VISUAL_ONLY.keys()
    }
    lines += [
        _group("The control suite", set(playground.NAMES) - robots),
        _group("Robots", robots - with_files),
        _group(f"Robots that need MuJoCo Menagerie's files, in ${assets.VARIABLE}", with_files),
    ]
    return "\n".join(lines)


def main(argv: Sequence[str] | None = None) -> int:
    argparse.ArgumentParser("sf-brax envs", description="List what --env can name.").parse_args(
        argv
    )
    print(_brax(), _playground(), _OTHERS, sep="\n\n")
    return 0
