"""Checkpoints are named here, and the newest one that is whole is found."""

import itertools
import logging
import os
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from sf_brax.envs import names as env_names
from sf_brax.envs.parameters import Values, usable
from sf_brax.envs.shape import EnvShape, Observed
from sf_brax.errors import UsageError
from sf_brax.runs.checkpoint_peek import Contents, Damaged, peek
from sf_brax.runs.formats import CHECKPOINT_VERSION, TASK_KEY, Snapshot

log = logging.getLogger(__name__)
MILESTONES, SET_ASIDE = "milestones", "set_aside"
_NAME = re.compile(r"(checkpoint|best)_(\d+)_(\d+)(?:_(\w+)_(-?\d+\.\d+))?\.pth")


def policy_folder(run: Path, policy: int = 0) -> Path:
    return run / f"checkpoint_p{policy}"


def file_name(snapshot: Snapshot, metric: str | None = None) -> str:
    """Return a checkpoint's name. With a metric, it is that of a best checkpoint."""
    steps = f"{snapshot.train_step:09d}_{snapshot.env_steps}"
    return (
        f"best_{steps}_{metric}_{snapshot.new_best:.3f}.pth"
        if metric
        else f"checkpoint_{steps}.pth"
    )


def _parts(path: Path) -> tuple[str, ...]:
    match = _NAME.fullmatch(path.name)
    return match.groups() if match else ()


def _age(path: Path) -> tuple[int, bool]:
    return int(_parts(path)[2]), _parts(path)[0] == "checkpoint"


def listed(folder: Path, kind: str) -> list[Path]:
    """List a folder's files of the kind `checkpoint` or `best`, oldest first."""
    return sorted(filter(_parts, folder.glob(f"{kind}_*.pth")), key=_age)


def frames(path: Path) -> int:
    return _age(path)[0]


def every(run: Path, policy: int = 0) -> list[Path]:
    """List the milestones, the best and the latest, oldest first."""
    folder = policy_folder(run, policy)
    kinds = (folder / MILESTONES, "checkpoint"), (folder, "best"), (folder, "checkpoint")
    return sorted((path for kind in kinds for path in listed(*kind)), key=_age)


def best_metric(run: Path, metric: str, policy: int = 0) -> float | None:
    parts = [_parts(path) for path in listed(policy_folder(run, policy), "best")]
    return max((float(p[4]) for p in parts if p[3] == metric), default=None)


@dataclass(frozen=True)
class Found:
    path: Path
    data: bytes
    contents: Contents
    passed_over: tuple[Path, ...] = ()  # newer files, which must not win at the next start

    def parameters(self, shape: EnvShape) -> Values:
        """Return the values that training had given the env's parameters by then."""
        return usable(shape, self.contents.own.get("parameters", {}))

    def without_parameters(self, names: Collection[str]) -> "Found":
        if not (stored := self.contents.own.get("parameters")):
            return self
        own = self.contents.own | {"parameters": {k: stored[k] for k in stored if k not in names}}
        return replace(self, contents=replace(self.contents, own=own))

    def check_env(self, env: str, pipeline: str) -> None:
        for name, wanted in (("env", env), ("pipeline", pipeline)):
            if not env_names.may_be_same(
                trained := str(self.contents.own.get(name, wanted)), wanted
            ):
                raise UsageError(
                    f"{self.path} was trained with --{name}={trained}, not --{name}={wanted}. "
                    "Choose another --experiment, with --init_from to keep the weights."
                )

    def check_observed(self, shape: EnvShape) -> None:
        """Refuse inputs whose meaning has changed. Only a task's entries cannot be renamed."""
        then = [Observed(*entry) for entry in self.contents.own.get("observed", ())]
        pairs = itertools.zip_longest(then, shape.observed) if then and shape.observed else ()
        for was, now in pairs:
            has_moved = was in shape.observed or now in then
            if was != now and (has_moved or self.contents.own.get(TASK_KEY)):
                old, new = (f"{x} ({x.size})" if x else "nothing" for x in (was, now))
                raise UsageError(
                    f"{self.path} observed {old} where it would now observe {new}. Undo that "
                    "change, or train a new --experiment."
                )

    def check_shapes(self, wanted: dict[str, tuple[int, ...]]) -> None:
        saved = self.contents.shapes
        for name in [*wanted, *saved]:
            if saved.get(name) != wanted.get(name):
                there, here = (list(x[name]) if name in x else "absent" for x in (saved, wanted))
                raise UsageError(
                    f"{self.path} is of another shape: {name} is {there} there, and would be "
                    f"{here} here. Use the env and the model flags that it was trained with."
                    + self._encoder_hint()
                )

    def _encoder_hint(self) -> str:
        if not (encoder := self.contents.own.get("custom_encoder")):
            return ""
        name = str(encoder).rpartition(":")[2]
        return (
            f" Its encoder was its author's own class, {name!r}: pass --custom_encoder=FILE:CLASS "
            "with a copy that you trust. A download never names or brings code."
        )

    def set_aside_passed_over(self) -> None:
        for path in self.passed_over:
            set_aside(path)


def set_aside(path: Path) -> None:
    """Move a file to the folder for those set aside, without replacing an earlier one."""
    target, numbers = path.parent / SET_ASIDE / path.name, itertools.count(2)
    target.parent.mkdir(exist_ok=True)
    while os.path.lexists(target):
        target = target.with_stem(f"{path.stem}.{next(numbers)}")
    path.replace(target)
    log.warning("Set %s aside, in %s", path.name, target.parent)


def _read(path: Path) -> Found:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    contents = peek(data)
    if (version := contents.own.get("version", 1)) > CHECKPOINT_VERSION:
        raise UsageError(f"{path} has format version {version}. Upgrade sf_brax to read it.")
    return Found(path, data, contents)


def load(path: Path) -> Found:
    try:
        return _read(path)
    except Damaged as cause:
        raise UsageError(f"Cannot load {path}: {cause}.") from None


def newest(run: Path, kind: str = "latest", policy: int = 0) -> Found | None:
    """Return the newest whole checkpoint, or `None` if there is none. Raise if none loads."""
    folder = policy_folder(run, policy)
    best, everything = listed(folder, "best"), every(run, policy)
    if kind == "best" and everything and not best:
        raise UsageError(
            f"{run} has no best checkpoint, since none is saved before --save_best_after frames. "
            "Pass --load_checkpoint_kind=latest."
        )
    damaged: list[Path] = []
    for path in reversed(best if kind == "best" else everything):
        try:
            found = _read(path)
        except Damaged as cause:
            log.warning("The checkpoint %s is damaged: %s.", path, cause)
            damaged.append(path)
            continue
        newer = [p for p in everything if frames(p) > frames(path) and p not in damaged]
        return replace(found, passed_over=(*damaged, *newer))
    if damaged:
        raise UsageError(
            f"No checkpoint in {folder} can be loaded. Restore one from a backup, or pass "
            "--restart_behavior=restart to set the experiment aside and start from scratch."
        )
    return None
