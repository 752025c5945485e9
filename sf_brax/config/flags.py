"""The parser reads a command line into checked values, and returns only the typed flags."""

import argparse
import logging
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn

from sf_brax.config.foreign import FIXED, NO_EFFECT, check_fixed
from sf_brax.config.option import Option, options_of
from sf_brax.errors import UsageError, suggestion

log = logging.getLogger(__name__)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # its own takes -1e-1 for a flag

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See --help.")


def _placeholder(option: Option) -> str:
    if option.choices:
        return "|".join(option.choices)
    names = {bool: "True|False", int: "N", float: "X", str: "JSON" if option.is_json else "TEXT"}
    return names[option.scalar_type]


def _help(option: Option, by_preset: bool) -> str:
    if option.default in (None, "", ()):
        return f"{option.help} [by preset]" if by_preset else option.help
    default = " ".join(map(str, option.default)) if option.is_list else option.default
    return f"{option.help} [{'by preset, else ' * by_preset}{default}]"


def _add(group: Any, option: Option, by_preset: bool) -> None:
    arity: dict[str, Any] = {"nargs": "*"} if option.is_list else {}
    if option.scalar_type is bool:
        arity = {"nargs": "?", "const": True}
    group.add_argument(
        f"--{option.name}", metavar=_placeholder(option), help=_help(option, by_preset), **arity
    )


def _underscored(word: str) -> str:
    """Turn a flag such as `--all-tags` into `--all_tags`."""
    name, equals, value = word.partition("=")
    is_flag = re.fullmatch(r"--\w[\w-]*", name)
    return f"--{name[2:].replace('-', '_')}{equals}{value}" if is_flag else word


def parse_flags(
    argv: Sequence[str],
    program: str,
    description: str,
    groups: Sequence[Any],
    hidden: Mapping[str, Option] | None = None,
    usage: str = "--env ENV [flags]",
    by_preset: Collection[str] = (),
) -> dict[str, Any]:
    """Parse the flags of `groups`, titled by their docstrings.

    `--help` leaves out `hidden`, and says that a preset may replace the defaults of `by_preset`.
    """
    parser = _Parser(
        prog=program,
        usage=f"%(prog)s {usage}",
        description=description,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
        formatter_class=lambda prog: argparse.HelpFormatter(prog, max_help_position=36, width=100),
    )
    options: dict[str, Option] = {}
    for group in groups:
        section = parser.add_argument_group(group.__doc__)
        for option in options_of(group).values():
            options[option.name] = option
            _add(section, option, option.name in by_preset)
    unlisted = [name for name in (*(hidden or {}), *FIXED, *NO_EFFECT) if name not in options]
    for name in unlisted:
        parser.add_argument(f"--{name}", nargs="*", help=argparse.SUPPRESS)
    typed, unknown = parser.parse_known_args([_underscored(word) for word in argv])
    if unknown:
        name = unknown[0].split("=")[0]
        if not name.startswith("-"):
            raise UsageError(f"Unexpected argument {name!r}. Flags look like --env=walker2d.")
        hint = suggestion(name.lstrip("-"), [*options, *unlisted], "--") or " See --help."
        raise UsageError(f"Unknown flag {name}.{hint}")
    options = {**(hidden or {}), **options}
    values = {}
    for name, value in vars(typed).items():
        if name in unlisted:
            is_switch = name in FIXED or (name in options and options[name].scalar_type is bool)
            value = "True" if is_switch and not value else " ".join(value)
        if name in options:
            values[name] = options[name].parse(value)
        elif name in FIXED:
            check_fixed(name, value)
        else:
            log.warning("--%s has no effect: %s.", name, NO_EFFECT[name])
    return values
