"""The page's controls, and its figures. Handlers only note requests, for the playing thread."""

import functools
import html
import queue
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sf_brax.policy.commands import Command

_SLIDERS = ("Forward, m/s", "Left, m/s", "Turn left, rad/s")
_KEYS = ("IK", "UO", "JL")  # more and less of each. viser's camera has W, A, S, D and the arrows
_NUDGE = 0.1
PUSH, RESET = "Push", "Reset"
_HELP = "Keys: I K forward, U O left, J L turn, X stop, P push, R reset, space pause"


def _table(name: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        texts = (f'<{tag} style="text-align:left">{html.escape(x)}</{tag}>' for x in cells)
        return f"<tr>{''.join(texts)}</tr>"

    body = line("th", header) + "".join(line("td", row) for row in rows)
    return f'<table id="{name}" style="width:92%;margin:6px 12px;font-size:13px">{body}</table>'


def _paragraph(name: str, text: str) -> str:
    return f'<p id="{name}" style="margin:6px 12px;font-size:13px">{html.escape(text)}</p>'


class Panel:
    def __init__(self, gui: Any, ranges: Sequence[Sequence[float]], first: Command) -> None:
        """Without `ranges`, the env follows no command."""
        gui.configure_theme(show_logo=False, show_share_button=False)
        self.requests: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._status = gui.add_html("")
        self._sliders = [
            gui.add_slider(label, min(low, value, 0), max(high, value, _NUDGE), 0.01, float(value))
            for label, (low, high), value in zip(_SLIDERS, ranges, first or (0, 0, 0), strict=False)
        ]
        for slider, keys in zip(self._sliders, _KEYS, strict=False):
            for key, step in zip(keys, (_NUDGE, -_NUDGE), strict=True):
                nudge = functools.partial(self._nudge, slider, step)
                gui.add_command(f"{slider.label}: {step:+g}", hotkey=key).on_trigger(nudge)
        actions = [(RESET, "R", lambda _: self.requests.put(RESET))]
        if ranges:
            actions += [(PUSH, "P", lambda _: self.requests.put(PUSH)), ("Stop", "X", self._stop)]
        for label, key, action in actions:
            gui.add_button(label).on_click(action)
            gui.add_command(label, hotkey=key).on_trigger(action)
        self._paused = gui.add_checkbox("Pause", False)
        gui.add_command("Pause", hotkey="space").on_trigger(self._toggle)
        self._figures = gui.add_html("")
        gui.add_html(_paragraph("keys", _HELP if ranges else "Keys: R reset, space pause"))

    def _nudge(self, slider: Any, step: float, _: Any) -> None:
        slider.value = float(np.clip(round(slider.value + step, 2), slider.min, slider.max))

    def _stop(self, _: Any) -> None:
        for slider in self._sliders:
            slider.value = 0.0

    def _toggle(self, _: Any) -> None:
        self._paused.value = not self._paused.value

    @property
    def is_paused(self) -> bool:
        return bool(self._paused.value)

    @property
    def command(self) -> Command:
        return tuple(float(slider.value) for slider in self._sliders)

    def tell(self, status: str, velocity: Sequence[float], terms: Mapping[str, float]) -> None:
        self._status.content = _paragraph("status", status)
        rows = zip(_SLIDERS, self.command, velocity, strict=False)
        speeds = [(label, f"{wanted:.2f}", f"{actual:.2f}") for label, wanted, actual in rows]
        tables = _table("velocity", ("", "Commanded", "Actual"), speeds) if speeds else ""
        tables += _table("terms", ("Term", "Per step"), [(k, f"{x:.3g}") for k, x in terms.items()])
        self._figures.content = tables
