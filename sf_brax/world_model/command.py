"""The three commands' entry point. Each imports torch only once its input has been checked."""

import importlib
import logging
import sys
from collections.abc import Sequence

from sf_brax.config.flags import parse_flags
from sf_brax.errors import NumbersError, UsageError, suggestion
from sf_brax.hardware.ulimits import explaining_ulimits
from sf_brax.runs.log import logging_to_console
from sf_brax.world_model import settings

log = logging.getLogger("sf_brax.world_model")
_PROGRAM = "python -m sf_brax.world_model"
_COMMANDS = {
    "record": (
        "--experiment RUN --output DIR --steps N [flags]",
        "Record episodes of a run's checkpoints, early to late. Running it again goes on.",
        [settings.RecordSettings, settings.PhysicsChanges],
    ),
    "train": (
        "--dataset DIR --experiment NAME [flags]",
        "Train a world model on a recording. Running it again resumes.",
        list(settings.TRAIN_GROUPS.values()),
    ),
    "evaluate": (
        "--experiment NAME [flags]",
        "Compare a world model with simple baselines, and control the real env by planning in it.",
        [settings.EvaluateSettings, settings.PlannerSettings],
    ),
}


def _overview() -> str:
    lines = [f"  {name} {usage}\n      {text}" for name, (usage, text, _) in _COMMANDS.items()]
    return "\n".join([f"usage: {_PROGRAM} COMMAND, each of which has its own --help\n", *lines])


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, and return its exit code."""
    name, *flags = (sys.argv[1:] if argv is None else argv) or [""]
    if name in ("-h", "--help"):
        print(_overview())
        return 0
    with logging_to_console() as run_log:
        try:
            if name not in _COMMANDS:
                hint = suggestion(name, _COMMANDS)
                raise UsageError(f"The first word must be record, train or evaluate.{hint}")
            usage, description, groups = _COMMANDS[name]
            typed = parse_flags(flags, f"{_PROGRAM} {name}", description, groups, usage=usage)
            with explaining_ulimits():
                command = importlib.import_module(f"sf_brax.world_model.{name}")
                return int(command.run(typed, run_log))
        except (UsageError, NumbersError, OSError) as error:
            log.error("Error: %s", error)
            return 2 if isinstance(error, UsageError) else 1
        except KeyboardInterrupt:
            return 130
