"""The page's controls, and its figures. Handlers only note requests, for the playing thread."""

import functools
import html
import json
import queue
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any

import numpy as np
from viser._messages import RunJavascriptMessage

from sf_brax.policy.commands import Command
from sf_brax.tools.viewing.live.readings import Readings, Table

_SLIDERS = ("Forward, m/s", "Left, m/s", "Turn left, rad/s")
_KEYS = ("IK", "UO", "JL")  # more and less of each. viser's camera has W, A, S, D and the arrows
_NUDGE = 0.1
PUSH, RESET, _STOP = "Push", "Reset", "Stop"


def _table(table: Table) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(x)}</{tag}>" for x in cells) + "</tr>"

    body = line("th", table.header)
    for label, *numbers in table.rows:
        texts = ["-" if x is None else format(x, table.number_format) for x in numbers]
        body += line("td", [label, *texts])
    return f'<table id="{table.name}" class="live">{body}</table>' if table.rows else ""


def _paragraph(name: str, text: str) -> str:
    return f'<p id="{name}" class="live">{html.escape(text)}</p>' if text else ""


def _send_script(gui: Any, hotkeys: Sequence[str]) -> None:
    """viser has no public call for a script, and loads Plotly with this message."""
    files = resources.files("sf_brax.tools.viewing.live")
    given = json.dumps([hotkeys, (files / "panel.css").read_text("utf-8")])
    source = f"const [hotkeys, style] = {given};\n{(files / 'panel.js').read_text('utf-8')}"
    gui._websock_interface.queue_message(RunJavascriptMessage(source=source))


def _ends(trained: Sequence[float], first: float) -> tuple[float, float]:
    """Return a slider's ends, with the two decimals that its box can show."""
    low, high = (round(end, 2) for end in trained)
    return min(low, first, 0), max(high, first, _NUDGE)


def _within(slider: Any, value: float) -> float:
    return float(np.clip(value, slider.min, slider.max))


class Panel:
    def __init__(
        self, gui: Any, ranges: Sequence[Sequence[float]], first: Command, can_push: bool
    ) -> None:
        """Without `ranges`, the env follows no command."""
        gui.configure_theme(show_logo=False, show_share_button=False)
        self.requests: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._gui, self._hotkeys = gui, list[str]()
        buttons = {_STOP: "X"} if ranges else {}
        buttons |= ({PUSH: "P"} if can_push else {}) | {RESET: "R"}
        keys = ["I K forward", "U O left", "J L turn"] if ranges else []
        keys += [f"{key} {label.lower()}" for label, key in buttons.items()]
        self._status = gui.add_html("")
        gui.add_html(_paragraph("keys", f"Keys: {', '.join(keys)}, Space pause"))
        self._sliders = [
            gui.add_slider(label, *_ends(trained, value), 0.01, float(value))
            for label, trained, value in zip(_SLIDERS, ranges, first or (0, 0, 0), strict=False)
        ]
        for slider, pair in zip(self._sliders, _KEYS, strict=False):
            slider.on_update(self._keep_in_range)
            for key, step in zip(pair, (_NUDGE, -_NUDGE), strict=True):
                nudge = functools.partial(self._nudge, slider, step)
                self._bind(f"{slider.label}: {step:+g}", key, nudge)
        row = gui.add_button_group("Robot", list(buttons))
        row.on_click(lambda event: self._press(event.target.value))
        for label, key in buttons.items():
            self._bind(label, key, functools.partial(self._press, label))
        self._paused = gui.add_checkbox("Pause", False)
        self._bind("Pause", "space", self._toggle)
        self._figures = gui.add_html("")
        _send_script(gui, self._hotkeys)

    def _bind(self, label: str, key: str, action: Callable[[], None]) -> None:
        async def handler(_: Any) -> None:  # viser runs these in turn, and plain ones on threads
            action()

        self._hotkeys.append(key)
        self._gui.add_command(label, hotkey=key).on_trigger(handler)

    async def _keep_in_range(self, event: Any) -> None:
        slider = event.target
        if (kept := _within(slider, slider.value)) != slider.value:
            slider.value = kept

    def _nudge(self, slider: Any, step: float) -> None:
        slider.value = _within(slider, round(slider.value + step, 2))

    def _press(self, label: str) -> None:
        if label == _STOP:
            for slider in self._sliders:
                slider.value = 0.0
        else:
            self.requests.put(label)

    def _toggle(self) -> None:
        self._paused.value = not self._paused.value

    @property
    def is_paused(self) -> bool:
        return bool(self._paused.value)

    @property
    def command(self) -> Command:
        return tuple(_within(slider, slider.value) for slider in self._sliders)

    def tell(self, policy: str, checkpoint: str, readings: Readings) -> None:
        status = f"{policy}: {readings.seconds:.1f} s" + ", paused" * self.is_paused
        lines = {"status": status, "checkpoint": checkpoint, "fall": readings.fall}
        self._status.content = "".join(map(_paragraph, lines, lines.values()))
        speeds = zip(_SLIDERS, self.command, readings.velocity, strict=False)
        velocity = Table("velocity", ("", "Commanded", "Actual"), [*speeds], "z.2f")
        self._figures.content = "".join(map(_table, [velocity, *readings.tables()]))
