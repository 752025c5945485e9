"""An env's words of state are found among a checkpoint's, of this release or another."""

from collections.abc import Sequence

# Tasks kept their state under the second names before their terms owned it.
_EARLIER = {
    "['events.randomisation']": "['drawn']",
    "['events.clock']": "['phase']",
    "['events.feet_before']": "['feet']",
    "['curricula.level']": "",
}
# Only the changes of a count of dropped contacts matter, and no action is under way at a start.
# Agents that lack the rest have ideal motors and sensors, a clock that never stops, and no
# reward that reads how high their feet were.
_MAY_BE_ZERO = (
    "env.data._impl.solver_niter",
    "env.finished_part",
    "env.metrics['gauge/",  # no step reads them
    "env.info['motors']",
    "env.info['sensors']",
    "env.info['events.randomisation']['errors']",
    "env.info['events.was_moving']",
    "env.info['events.feet_before']",
)


def rows_in_stored(wanted: Sequence[str], stored: Sequence[str]) -> list[int] | None:
    """Return each word's row, or -1 if it starts at zero. Return `None` if another is missing."""
    rows, found = {name: row for row, name in enumerate(stored)}, []
    for name in wanted:
        names = [name, *(name.replace(new, old) for new, old in _EARLIER.items())]
        found.append(next((rows[x] for x in names if x in rows), -1))
        if found[-1] < 0 and not name.startswith(_MAY_BE_ZERO):
            return None
    return found
