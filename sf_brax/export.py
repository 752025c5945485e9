"""Write a trained policy as an ONNX file: `python -m sf_brax.export --experiment NAME`."""

import logging
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sf_brax import extras
from sf_brax.config.option import option, settings_of
from sf_brax.errors import UsageError
from sf_brax.tools.bundle.folder import check_place
from sf_brax.tools.bundle.offer import check_offer, write_bundle
from sf_brax.tools.policy_command import chosen_policy, output_path, run_command, write_output

__all__ = ["main"]
log = logging.getLogger("sf_brax.export")
_DESCRIPTION = """Write a run's deterministic policy as an ONNX model, from raw observations `obs`,
[batch, size], to `actions`, [batch, size]. The normaliser and the clamps are part of it. A
recurrent policy also takes `state`, zeros at an episode's start, and gives `next_state`. For a
robot's task, --bundle adds its model, a description, a controller and the policy in C."""


@dataclass(frozen=True, kw_only=True)
class ExportSettings:
    """Export"""

    output: str | None = option(
        None, "The file to write (default: policy.onnx in the run's folder)"
    )
    bundle: str | None = option(
        None, "Instead, fill this folder with all that a robot's controller needs"
    )
    recovery: str | None = option(
        None, "A recover: experiment in the same --train_dir, to go into a walker's bundle"
    )
    stress_episodes: int = option(
        1, "Episodes in each row of stress.json. 0 leaves it out", low=0, high=64
    )


def _checked(path: Path) -> Path:
    return output_path(path, "--output", (".onnx",))


def _export_bundle(typed: Mapping[str, Any], name: str) -> None:
    if "output" in typed or not name:
        raise UsageError(
            "--bundle takes a folder, and has the ONNX file in it. Leave out --output."
        )
    folder, trained = check_place(Path(os.path.expanduser(name))), chosen_policy(typed)
    settings, recovery = settings_of(ExportSettings, typed), None
    check_offer(trained)
    if settings.recovery is not None:
        shared = {key: typed[key] for key in ("train_dir", "load_checkpoint_kind") if key in typed}
        check_offer(recovery := chosen_policy(shared | {"experiment": settings.recovery}))
    write_bundle(trained, folder, settings.stress_episodes, recovery)


def _export(typed: Mapping[str, Any]) -> None:
    extras.require("onnx", "sf_brax.export")
    if "bundle" in typed:
        _export_bundle(typed, typed["bundle"])
        return
    if "recovery" in typed:
        raise UsageError("--recovery adds a policy to a bundle. Add --bundle FOLDER.")
    name = settings_of(ExportSettings, typed).output
    path = None if name is None else _checked(Path(os.path.expanduser(name)))
    trained = chosen_policy(typed)
    path = path or _checked(trained.config.folder / "policy.onnx")
    from sf_brax.policy.export import as_onnx  # imports torch, which bad input should not wait for

    write_output(path, as_onnx(trained))
    log.info("Exported the policy to %s", path)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these flags, and return its exit code."""
    return run_command(_export, argv, "python -m sf_brax.export", _DESCRIPTION, [ExportSettings])


if __name__ == "__main__":
    sys.exit(main())
