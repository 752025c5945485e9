"""Check this machine, and print a report to paste into a bug report: `sf-brax doctor`."""

import argparse
import contextlib
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from sf_brax.errors import Failed, UsageError
from sf_brax.hardware.devices import has_gpu
from sf_brax.processes.service import Service
from sf_brax.tools.doctor.facts import FACTS

__all__ = ["main"]

_SECONDS = 600.0  # for one trial


def _findings() -> Iterator[tuple[str, bool, str]]:
    for name, find in FACTS.items():
        try:
            yield name, True, find()
        except (UsageError, Failed) as cause:
            yield name, False, str(cause)
    # In a process of their own, so that code which the CPU cannot run is reported too.
    with contextlib.closing(Service("sf_brax.tools.doctor.trials")) as trials:
        for device in ["cpu", *["cuda:0"] * has_gpu()]:
            for trial in ("kernel", "gradient"):
                name, started = f"{trial.title()}, {device}", time.monotonic()
                try:
                    text = trials.call(trial, device, seconds=_SECONDS)
                    yield name, True, f"{text} ({time.monotonic() - started:.0f} s)"
                except Failed as cause:
                    yield name, False, str(cause)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code: 1 if anything failed."""
    argparse.ArgumentParser("sf-brax doctor", description=__doc__).parse_args(argv)
    failed, home = [], f"{Path.home()}/"
    try:
        for name, is_well, text in _findings():
            failed += [name] * (not is_well)
            shown = text.replace(home, "~/") if len(home) > 2 else text
            print(f"{'ok' if is_well else 'FAILED':<7}{name:<18}{shown}", flush=True)
    except KeyboardInterrupt:
        return 130
    print(f"\nFailed: {'; '.join(failed)}." if failed else "\nThis machine can train.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
