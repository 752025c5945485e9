"""The flags, outputs and exit codes that the commands which use a trained policy share."""

import logging
import os
import re
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sf_brax.config.flags import parse_flags
from sf_brax.config.option import option
from sf_brax.config.settings import OPTIONS
from sf_brax.envs.libraries import do_without_warp
from sf_brax.envs.names import may_use_warp
from sf_brax.errors import Failed, UsageError
from sf_brax.files import write_atomically
from sf_brax.hardware.garbage import rare_collections, skip_last_collection
from sf_brax.hardware.ulimits import explaining_ulimits
from sf_brax.kernel.sources import PACKAGE
from sf_brax.policy.trained import Trained, find_trained
from sf_brax.runs.log import logging_to_console
from sf_brax.tools.bundle.leftovers import cleaning_up, sweep, writing_in
from sf_brax.tools.hub.download import fetch, with_experiment

log = logging.getLogger(__name__)
_FOR_A_DOWNLOAD = (
    "load_from_hub",
    "hf_repository",
    "hf_folder",
    "train_dir",
    "experiment",
    "env",
    "env_kwargs",
    "env_folder",
)


@dataclass(frozen=True, kw_only=True)
class PolicyChoice:
    """Which policy"""

    env: str = option("", "The env, as for sf_brax.train")
    experiment: str = option("", "Name of the run's folder (default: the env's name)")
    train_dir: str = option("train_dir", "Folder that holds the experiments")
    load_checkpoint_kind: str = option("latest", "Which to load", choices=("latest", "best"))
    policy_index: int = option(0, "Which policy of a population", low=0)
    load_from_hub: str | None = option(None, "OWNER/NAME[/FOLDER] of a run to download first")


@dataclass(frozen=True, kw_only=True)
class CommandChoice:
    """Robots that follow a velocity"""

    command: tuple[float, ...] = option(
        (), "Hold VX VY WZ: m/s forwards, m/s to the left, rad/s to the left", low=-100, high=100
    )


def _is_our_process() -> bool:
    """Otherwise a user's program has called a command's `main`, and goes on afterwards."""
    script = Path(sys.argv[0])
    return script.name == "sf-brax" or script.parent == PACKAGE


def chosen_policy(typed: Mapping[str, Any]) -> Trained:
    """With `--load_from_hub`, the run is fetched first."""
    if len(command := typed.get("command", (0, 0, 0))) != 3:
        raise UsageError(f"--command takes three numbers, VX VY WZ, and got {len(command)}.")
    if typed.get("load_from_hub") is not None:
        typed = with_experiment(typed)
        fetch({name: typed[name] for name in _FOR_A_DOWNLOAD if name in typed})
    trained = find_trained(typed)
    if _is_our_process() and not may_use_warp(trained.config.env.env, trained.config.env.pipeline):
        do_without_warp()
    return trained


def output_path(path: Path, flag: str, suffixes: tuple[str, ...]) -> Path:
    """Refuse now what `write_output` would fail on, and any file of another kind in the way."""
    try:
        if path.is_dir():
            raise UsageError(f"{flag} must name a file, and {path.absolute()} is a folder.")
        if path.exists() and path.suffix.lower() not in suffixes:
            raise UsageError(
                f"{flag} would replace {path}. Give a name that ends in {suffixes[0]}."
            )
        nearest = next(folder for folder in path.absolute().parents if os.path.lexists(folder))
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Change {flag}.") from None
    return path


def write_output(path: Path, data: bytes) -> None:
    """Write an output, and delete the temporary files that killed commands left of it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        sweep(path.parent, rf"\.{re.escape(path.name)}\.[0-9a-f]{{8}}\.partial", Path.unlink)
        with writing_in(path.parent), cleaning_up():
            write_atomically(path, data)
    except OSError as error:
        raise Failed(f"Cannot write {path}: {error.strerror}.") from None


def run_command(
    action: Callable[[Mapping[str, Any]], None],
    argv: Sequence[str] | None,
    program: str,
    description: str,
    groups: Sequence[Any],
) -> int:
    """Call `action` with the typed flags, among which may be any of training's."""
    words, groups = sys.argv[1:] if argv is None else argv, [PolicyChoice, *groups]
    return exit_code_of(lambda: action(parse_flags(words, program, description, groups, OPTIONS)))


def exit_code_of(work: Callable[[], None]) -> int:
    """Do a command's work, with its log on the console and one line for an error."""
    skip_last_collection()
    with logging_to_console() as run_log:
        run_log.append_to(None)
        try:
            with explaining_ulimits(), rare_collections():
                work()
        except (UsageError, Failed) as error:
            log.error("Error: %s", error)
            return 2 if isinstance(error, UsageError) else 1
        except KeyboardInterrupt:
            return 130
    return 0
