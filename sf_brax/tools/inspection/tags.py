"""The choice of the tags that a report shows."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass

from sf_brax.tools.inspection.document import Block, Bullets


def _matching(pattern: str, tags: Sequence[str]) -> list[str]:
    if pattern in tags:
        return [pattern]
    wildcard = pattern.lower() if {*pattern} & {*"*?"} else f"*{pattern.lower()}*"
    return [tag for tag in tags if fnmatch.fnmatchcase(tag.lower(), wildcard.replace("[", "[[]"))]


@dataclass(frozen=True)
class Selection:
    tags: list[str]
    unmatched: list[str]  # patterns
    available: list[str]  # the main tags first

    def hints(self) -> list[Block]:
        """Tell a reader who did not get what they asked for what there is."""
        what = f"No tag matches {', '.join(self.unmatched)}." if self.unmatched else ""
        if self.tags or not self.available:
            return [f"{what} --all-tags shows those that exist."] if what and self.tags else []
        what = what or "None of the usual tags is there."
        return [f"{what} These exist, for --tags:", Bullets(sorted(self.available))]


@dataclass(frozen=True)
class TagRequest:
    patterns: tuple[str, ...]  # each a tag, a part of one, or a wildcard; case does not matter
    everything: bool

    def select(self, existing: set[str], main_tags: Sequence[str]) -> Selection:
        main = [tag for tag in dict.fromkeys(main_tags) if tag in existing]
        available = [*main, *sorted(existing - {*main})]
        if self.everything or not self.patterns:
            return Selection(available if self.everything else main, [], available)
        matches = {pattern: _matching(pattern, available) for pattern in self.patterns}
        tags = dict.fromkeys(tag for matched in matches.values() for tag in matched)
        return Selection([*tags], [p for p, matched in matches.items() if not matched], available)
