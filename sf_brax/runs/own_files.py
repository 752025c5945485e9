"""The files that a run writes. All else in its folder is the user's, and is never deleted."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from sf_brax.config.settings import Config
from sf_brax.envs import watched_files
from sf_brax.envs.specify import env_spec
from sf_brax.errors import UsageError
from sf_brax.runs import config_file, env_record, preexisting, recognise

PLOTS = (
    *("returns.png", "value_vs_return.png", "action_saturation.png"),
    *("latents.png", "heads.png"),  # a world model's
)
_ROBOTS = "robots"  # the user may have a folder of this name too, and the run shares it
_CHECKPOINT = r"(checkpoint|best)_\d+_\d+(_\w+_-?\d+\.\d+)?"
_TEMPORARY = re.compile(r"\..+\.[0-9a-f]{8}\.partial|(checkpoint|best)_temp")
# This gives the names of the run's files by the folder that holds them, both as patterns.
_LAYOUT = {
    r"\.": (
        r"(config|settings_in_force|policy_\d+_(cfg|reward_shaping))\.json"
        r"|sf_log\.txt|git\.diff|replay\.mp4"
    ),
    r"\.summary": None,
    r"\.summary/\d+": r"events\.out\.tfevents\.\d+\..+",
    r"checkpoint_p\d+": rf"{_CHECKPOINT}\.pth|replay\.npz",
    r"checkpoint_p\d+/milestones": rf"{_CHECKPOINT}\.pth",
    r"checkpoint_p\d+/set_aside": rf"{_CHECKPOINT}(\.\d+)?\.pth|replay(\.\d+)?\.npz",
    r"diagnostics(/p\d+)?": None,
    r"diagnostics(/p\d+)?/(step_\d+|\.step_\d+\.partial)": "|".join(map(re.escape, PLOTS)),
    env_record.FOLDER: re.escape(env_record.INDEX),
    _ROBOTS: r"[0-9a-f]{16}\.npz",
}


def is_temporary(path: Path) -> bool:
    """Tell whether a kill left this file, of our writes or of Sample Factory's."""
    is_in_place = path.name.startswith(".") or path.parent.name.startswith("checkpoint_p")
    return is_in_place and bool(_TEMPORARY.fullmatch(path.name))


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _layout_key(run: Path, path: Path) -> str | None:
    name = path.relative_to(run).as_posix()
    return next((key for key in _LAYOUT if re.fullmatch(key, name)), None)


def _entries(run: Path, folder: Path) -> Iterator[Path]:
    """Walk only the folders that a run makes, and yield each after its content."""
    kept = preexisting.read(run) if folder == run else set()
    for path in sorted(folder.iterdir()):
        if path.name not in kept:
            if _is_folder(path) and _layout_key(run, path):
                yield from _entries(run, path)
            yield path


def _env_copies(run: Path) -> dict[Path, str]:
    """Return the SHA-256 of each copy that the index lists. A damaged index lists none."""
    try:
        records = env_record.read(run)
    except ValueError:
        return {}
    folder = run / env_record.FOLDER
    return {folder / x.copy_of(name): x.files[name] for x in records for name in x.files}


def files(run: Path) -> list[Path]:
    """List the run's files, the config last, so that a half deleted folder is still a run."""
    copies = _env_copies(run)

    def is_ours(path: Path) -> bool:
        if path in copies:  # one that was edited is the user's
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == copies[path]
        if path == run / "cfg.json":
            return recognise.is_config_file(path)
        names = _LAYOUT.get(_layout_key(run, path.parent) or "")
        return is_temporary(path) or bool(names and re.fullmatch(names, path.name))

    ours = [path for path in _entries(run, run) if path.is_file() and is_ours(path)]
    last = (run / env_record.FOLDER / env_record.INDEX, run / "cfg.json", run / config_file.NAME)
    return sorted(ours, key=lambda path: last.index(path) if path in last else -1)


def linked_folders(run: Path) -> list[Path]:
    """List the links that stand for a run's folders, in which a new run would find old files."""
    links = (path for path in _entries(run, run) if path.is_symlink())
    return [path for path in links if _layout_key(run, path) not in (None, _ROBOTS)]


def delete(run: Path) -> None:
    """Delete the run's files, and then those of its folders that are empty."""
    ours = files(run)
    folders = [x for x in _entries(run, run) if _is_folder(x) and _layout_key(run, x)]
    for path in ours:
        path.unlink()
    for folder in folders:
        is_users = folder.name == _ROBOTS and all(path.parent != folder for path in ours)
        if not (is_users or any(folder.iterdir())):
            folder.rmdir()


def delete_plots(folder: Path) -> None:
    """Delete a checkpoint's plots, and their folder unless the user has put something in it."""
    if _is_folder(folder):
        with contextlib.suppress(OSError):
            for name in PLOTS:
                (folder / name).unlink(missing_ok=True)
            folder.rmdir()


def check_inputs_survive(config: Config) -> None:
    """Refuse an overwrite that would delete the code or the robot that the command names."""
    if config.run.restart_behavior != "overwrite" or not recognise.is_run(config.folder):
        return
    spec, values = env_spec(config.env), config.to_json_values()
    named = {"env": watched_files.entry_file(spec)}
    for flag in ("domain_randomizer", "custom_encoder", "extra_loss"):
        named[flag] = os.path.expanduser((values[flag] or "").rpartition(":")[0])
    doomed = {os.path.realpath(x) for x in files(config.folder) if not x.is_symlink()}
    for flag, name in named.items():
        if name and os.path.realpath(name) in doomed:
            raise UsageError(
                f"--{flag} names {name}, the old run's own copy, which "
                "--restart_behavior=overwrite would delete. Copy it to another folder, and name "
                "that copy."
            )
