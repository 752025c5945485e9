"""Distillation has one flag of its own."""

from dataclasses import dataclass

from sf_brax.config.option import option


@dataclass(frozen=True, kw_only=True)
class Flags:
    """Distillation"""

    teacher: str | None = option(
        None,
        "Train a new student to act as this experiment, folder or checkpoint does",
        names_run=True,
    )
