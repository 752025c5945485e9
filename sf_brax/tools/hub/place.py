"""A run's place on the Hub, and the rules for which of its files travel."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sf_brax.config.settings import HubSettings
from sf_brax.errors import UsageError

CARD, VIDEO, BUNDLE = "README.md", "replay.mp4", "bundle"
MAX_CONFIG_BYTES = 1_000_000
_NAME = r"\w(?:[\w.-]{0,94}\w)?"
_TOKEN = re.compile(r"hf_[A-Za-z0-9]{20,}")
# Only names that match these are ever written to disk, so none can leave the run's folder.
_CHECKPOINT = re.compile(
    r"checkpoint_p\d{1,2}/(?:milestones/)?"
    r"(?:checkpoint|best)_\d{1,20}_(\d{1,20})(?:_\w{1,40}_-?\d{1,40}\.\d{1,9})?\.pth",
    re.ASCII,
)
_EVENTS = re.compile(r"\.summary/\d{1,2}/events\.out\.tfevents\.[\w.-]{1,180}", re.ASCII)
_GENES = re.compile(r"policy_(\d\d)_cfg\.json", re.ASCII)


def without_tokens(text: str) -> str:
    return _TOKEN.sub("hf_***", text)


def is_checkpoint(name: str) -> bool:
    return bool(_CHECKPOINT.fullmatch(name))


def is_milestone(name: str) -> bool:
    return is_checkpoint(name) and "/milestones/" in name


def is_events(name: str) -> bool:
    return bool(_EVENTS.fullmatch(name))


def genes_policy(name: str) -> int | None:
    """Return the policy whose mutated settings a file holds, if it is such a file."""
    return int(match[1]) if (match := _GENES.fullmatch(name)) else None


def travels(name: str) -> bool:
    return is_checkpoint(name) or is_events(name) or genes_policy(name) is not None


def furthest(names: Iterable[str]) -> int:
    """Return the most frames of any checkpoint among a run's files, or -1 if there is none."""
    return max((int(match[1]) for match in map(_CHECKPOINT.fullmatch, names) if match), default=-1)


def local_files(run: Path) -> list[str]:
    """List a run's checkpoints, summaries and policies' settings."""
    paths = [*run.glob("checkpoint_p*/**/*.pth"), *run.glob(".summary/*/*"), *run.glob("*.json")]
    names = (path.relative_to(run).as_posix() for path in paths)
    return sorted(filter(travels, names))


@dataclass(frozen=True)
class Place:
    repository: str
    folder: str = ""

    @classmethod
    def checked(cls, repository: str, folder: str | None, source: str) -> "Place":
        """`source` is the flag or the variable that gave the repository."""
        if _TOKEN.search(f"{repository} {folder}"):
            raise UsageError(f"{source} or --hf_folder holds a token. That belongs in HF_TOKEN.")
        is_valid = re.fullmatch(f"{_NAME}/{_NAME}", repository, re.ASCII)
        if not is_valid or re.search(r"--|\.\.|\.git$", repository):
            raise UsageError(
                f"{source} must look like OWNER/NAME, as in the repository's address after "
                f"huggingface.co/, not {repository!r}."
            )
        parts = [part for part in (folder or "").split("/") if part not in ("", ".")]
        if any(p in ("..", ".git") or "\\" in p or not p.isprintable() for p in parts):
            raise UsageError(f"{folder!r} cannot be a folder in a repository. Try a plain name.")
        return cls(repository, "/".join(parts))

    def path(self, name: str) -> str:
        """Return the path of a run's file from the top of the repository."""
        return f"{self.folder}/{name}" if self.folder else name

    def __str__(self) -> str:
        return f"{self.repository}/{self.folder}".removesuffix("/")


def upload_place(settings: HubSettings) -> Place | None:
    """An empty `--hf_repository` turns uploads off, whatever `HF_REPO` says."""
    repository, source = settings.hf_repository, "--hf_repository"
    if repository is None:
        repository, source = os.environ.get("HF_REPO", "").strip(), "HF_REPO"
    return Place.checked(repository, settings.hf_folder, source) if repository else None
