"""The stress table as text, in the words of its task."""

from typing import Any, NamedTuple

from sf_brax.tools.inspection.document import Table, as_markdown
from sf_brax.tools.inspection.wording import some

_PEAKS = {"peak_torque": ("torque", "{:.0%}"), "peak_speed": ("speed", "{:.0%}")}


class _Words(NamedTuple):
    wrong: str  # the key and the heading of the episodes that went wrong
    columns: dict[str, tuple[str, str]]  # Each has its heading and its format.
    note: str


_OF_WALKING = {
    "linear_error": ("m/s", "{:.3f}"),
    "net_error": ("net m/s", "{:.3f}"),
    "yaw_error": ("rad/s", "{:.3f}"),
    **_PEAKS,
    "foot_lift": ("lift, m", "{:.3f}"),
    "foot_lifts": ("lifts", "{:.3g}"),
    "drift": ("drift, m", "{:.3f}"),
    "leg_contacts": ("legs touch", "{}"),
}
_WORDS = {
    "velocity": _Words("falls", _OF_WALKING, "Errors are from the command."),
    "motion": _Words(
        "failures",
        {"joint_error": ("joint error, rad", "{:.3f}"), **_PEAKS},
        "Each episode plays a clip, from standing to standing.",
    ),
    "recover": _Words(
        "failures",
        {"seconds_to_stand": ("seconds to stand", "{:.2f}"), **_PEAKS},
        "In each episode the robot must get up from a fall, and stay up.",
    ),
    "lift": _Words(
        "failures",
        {"goal_distance": ("from the goal, m", "{:.3f}"), **_PEAKS},
        "In each episode the arm must carry the object to a goal.",
    ),
}


def _cells(row: dict[str, Any], episodes: int, words: _Words) -> list[str]:
    cells = [row["label"], f"{row[words.wrong]} of {episodes}"]
    for name, (_, form) in words.columns.items():
        cells.append("-" if row[name] is None else form.format(row[name]))
    return cells


def stress_text(table: dict[str, Any]) -> str:
    words = _WORDS[table["kind"]]
    header = ["trial", words.wrong, *(heading for heading, _ in words.columns.values())]
    rows = [_cells(row, table["episodes"], words) for row in table["rows"]]
    notes = [words.note, "Torque and speed are peaks, as shares of their limits."]
    if table["gait_lift"]:
        notes.append(f"Training asked for a lift of {table['gait_lift']:g} m.")
    if causes := sorted({cause for row in table["rows"] for cause in row["causes"]}):
        notes.append(f"The {words.wrong}' causes: {some(causes)}.")
    return as_markdown([Table(header, rows), " ".join(notes)])
