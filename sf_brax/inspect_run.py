"""Report on a run or a sweep: `python -m sf_brax.inspect_run --latest`."""

import itertools
import logging
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sf_brax.config.flags import parse_flags
from sf_brax.config.option import option
from sf_brax.errors import UsageError
from sf_brax.files import write_atomically
from sf_brax.runs.log import logging_to_console, print_result
from sf_brax.tools.inspection import locate
from sf_brax.tools.inspection.document import Heading, as_markdown
from sf_brax.tools.inspection.page import as_page
from sf_brax.tools.inspection.report import Report
from sf_brax.tools.inspection.run_report import run_report
from sf_brax.tools.inspection.sweep_report import sweep_report
from sf_brax.tools.inspection.tags import TagRequest

__all__ = ["main"]
log = logging.getLogger("sf_brax.inspect_run")
_DESCRIPTION = """Print a run's checkpoints, its scalars and what is wrong with it, or compare the
settings of a sweep. It reads the runs of sf_brax, Sample Factory and rsl_rl, live or finished."""


@dataclass(frozen=True, kw_only=True)
class InspectSettings:
    """Inspecting"""

    run: str = option("", "A run's folder, or a sweep's. Repeat the flag to compare several")
    latest: bool = option(False, "Take the run in --train_dir that was written last")
    experiment: str = option("", "A folder in --train_dir; with --latest, the runs to choose from")
    train_dir: str = option("train_dir", "Folder that holds the experiments")
    policy_index: int = option(0, "Which policy of a population", low=0)
    tags: tuple[str, ...] = option((), "Tags, parts of tags, or wildcards (default: the main ones)")
    all_tags: bool = option(False, "Show every tag. Also spelled --all-tags")
    json: bool = option(False, "Print JSON instead of Markdown")
    html: str | None = option(None, "Also write a page of curves to this file")


def _every(argv: Sequence[str], flag: str) -> list[str]:
    """Return the values of a flag that may be repeated. The parser keeps only the last."""
    words = [part for x in argv for part in (x.split("=", 1) if x.startswith("--") else [x])]
    return [value for word, value in itertools.pairwise(words) if word == flag and value]


def _places(settings: InspectSettings, argv: Sequence[str]) -> dict[Path, list[Path]]:
    """Return each folder that was named, with its runs."""
    train_dir = Path(os.path.expanduser(settings.train_dir))
    experiments = _every(argv, "--experiment")
    if settings.run and (settings.latest or settings.experiment):
        raise UsageError("--run already names a run. Leave out --latest and --experiment.")
    if settings.latest:
        latest = [locate.latest(train_dir, name) for name in experiments or [""]]
        return {run: [run] for run in latest}
    paths = [Path(os.path.expanduser(name)) for name in _every(argv, "--run")]
    paths += [train_dir.absolute() / name for name in experiments]
    if not paths:
        raise UsageError("Say which run: --run PATH, or --latest. See --help.")
    return dict(locate.named(path, train_dir) for path in paths)


def _report(settings: InspectSettings, places: dict[Path, list[Path]]) -> Report:
    request = TagRequest(settings.tags, settings.all_tags)
    paths = list(dict.fromkeys(path for runs in places.values() for path in runs))
    if len(paths) == 1:
        return run_report(paths[0], settings.policy_index, request)
    labels = {}
    if len(places) > 1:
        named = dict(zip(places, locate.short_labels([*places]), strict=True))
        labels = {run: named[place] for place in sorted(places) for run in places[place]}
    root = Path(os.path.commonpath([*places]))
    return sweep_report(root, paths, labels, settings.policy_index, request)


def _page_path(typed: str) -> Path:
    path = Path(os.path.expanduser(typed))
    if path.suffix.lower() not in (".html", ".htm") or os.path.isdir(path):
        raise UsageError(f"--html must name a file that ends in .html, not {typed!r}.")
    return path


def _inspect(settings: InspectSettings, argv: Sequence[str]) -> None:
    page = None if settings.html is None else _page_path(settings.html)
    report = _report(settings, _places(settings, argv))
    if page:
        try:
            page.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(page, as_page(report).encode())
        except OSError as error:
            raise UsageError(f"Cannot write {page}: {error.strerror}. Change --html.") from None
        log.info("Wrote %s", page)
    blocks = [Heading(report.title, 1), *report.overview, *report.details]
    print_result(report.as_json() if settings.json else as_markdown(blocks))


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these flags, and return its exit code."""
    argv = sys.argv[1:] if argv is None else argv
    with logging_to_console() as run_log:
        run_log.append_to(None)
        try:
            program, usage = "python -m sf_brax.inspect_run", "(--run PATH | --latest) [flags]"
            typed = parse_flags(argv, program, _DESCRIPTION, [InspectSettings], usage=usage)
            _inspect(InspectSettings(**typed), argv)
        except UsageError as error:
            log.error("Error: %s", error)
            return 2
        except KeyboardInterrupt:
            return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
