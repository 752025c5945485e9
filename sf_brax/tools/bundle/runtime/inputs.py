"""The operator steps the robot through its states, and steers it, with keys or a gamepad."""

import contextlib
import enum
import os
import re
import select
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .interface import About, Array

_DEAD_ZONE = 0.1  # A stick within this of its middle asks for exactly 0, so that the robot stands.
_NOTCHES = 10  # A key takes this many presses from 0 to the end of a range.
_REPEAT_SECONDS = 0.7  # A key or button that is held down must not pass two gates.


class Wish(enum.IntEnum):
    """Of several at once, the greatest counts."""

    NONE, STEP_ON, LIE_DOWN, DAMP = range(4)


class Pad(NamedTuple):
    sticks: Sequence[float]  # from -1 to 1: forwards, to the left, and turning left
    wish: Wish


_WISHES = {"\n": Wish.STEP_ON, "\r": Wish.STEP_ON, " ": Wish.DAMP}
_WISHES |= {"\x7f": Wish.LIE_DOWN, "\b": Wish.LIE_DOWN}
_ESCAPED = re.compile(
    r"\x1b(\[[0-9;]*|O)?[!-~]?"
)  # An arrow key sends a letter, which must not steer.
_STEERING = {"w": (0, 1), "s": (0, -1), "a": (1, 1), "d": (1, -1), "q": (2, 1), "e": (2, -1)}


class Keys:
    """The keys come from a terminal or a pipe, without waiting."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor, self.is_open = descriptor, True

    @contextlib.contextmanager
    def unbuffered(self) -> Iterator[None]:
        """A terminal passes on each key as it is pressed, and drops those that were typed ahead."""
        if not os.isatty(self.descriptor):
            yield
            return
        import termios  # Windows has none, and can still run without keys.
        import tty

        before = termios.tcgetattr(self.descriptor)
        tty.setcbreak(self.descriptor)
        try:
            yield
        finally:
            with contextlib.suppress(termios.error):  # The terminal may have closed.
                termios.tcsetattr(self.descriptor, termios.TCSAFLUSH, before)

    def pressed(self) -> str:
        data = b""
        if self.is_open and select.select([self.descriptor], [], [], 0)[0]:
            with contextlib.suppress(OSError):
                data = os.read(self.descriptor, 256)
            self.is_open = bool(data)
        return _ESCAPED.sub("", data.decode("latin1"))


class Joystick:
    """This is a gamepad in Xbox's layout, on Linux's joystick interface, such as /dev/input/js0."""

    _EVENT = struct.Struct("IhBB")  # the time, a value, its kind and its number
    _BUTTON, _AXIS = 1, 2
    _BUTTONS = ((7, Wish.STEP_ON), (2, Wish.LIE_DOWN), (1, Wish.DAMP), (6, Wish.DAMP))
    _STICKS = 1, 0, 3

    def __init__(self, path: str) -> None:
        self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.values: dict[tuple[int, int], int] = {}

    def __call__(self) -> Pad:
        """A gamepad that has gone away asks the robot to lie down."""
        try:
            data = os.read(self.descriptor, 256 * self._EVENT.size)
            is_there = bool(data) and len(data) % self._EVENT.size == 0
        except OSError as error:
            data, is_there = b"", isinstance(error, BlockingIOError)
        if not is_there:
            return Pad([0, 0, 0], Wish.LIE_DOWN)
        for _, value, kind, number in self._EVENT.iter_unpack(data):
            self.values[kind & (self._BUTTON | self._AXIS), number] = value
        wishes = [wish for k, wish in self._BUTTONS if self.values.get((self._BUTTON, k))]
        sticks = [-self.values.get((self._AXIS, k), 0) / 32767 for k in self._STICKS]
        return Pad(sticks, max(wishes, default=Wish.NONE))


class Operator:
    """Without keys or gamepads there is nobody to wait for, and the command stays as it is."""

    def __init__(
        self,
        about: About,
        command: Array,
        keys: Keys | None = None,
        gamepads: Sequence[Callable[[], Pad]] = (),
    ) -> None:
        self.keys, self.gamepads, self.is_there = keys, gamepads, bool(keys or gamepads)
        self.command = self._typed = np.array(command, float)
        low, high = np.reshape(list(about["commands"].values()), (-1, 2)).T
        self._low, self._high = np.minimum(low, 0), np.maximum(high, 0)
        self._repeat_steps = round(_REPEAT_SECONDS / about["control_seconds"])
        self.pressed = ""  # the keys of this step
        self._quiet_steps = 0  # since the last wish to step on

    def tell(self, text: str) -> None:
        if self.is_there:
            with contextlib.suppress(OSError):  # The terminal may have closed.
                print(text, flush=True)

    def stop(self) -> None:
        """Forget what the keys and the first command have asked for."""
        self.command = self._typed = np.zeros_like(self._typed)

    def _steer_by_key(self, key: str) -> None:
        if key == "x":
            self._typed = np.zeros(3)
        elif key in _STEERING:
            axis, sign = _STEERING[key]
            old, low, high = self._typed[axis], self._low[axis], self._high[axis]
            new = np.clip(round(old + sign * max(high, -low) / _NOTCHES, 9), low, high)
            self._typed[axis] = 0.0 if old * new < 0 else new  # It halts on its way through 0.

    def _steer_by_sticks(self, pads: list[Pad]) -> None:
        """Sticks that move take over from the keys, so that letting go of them stops the robot."""
        sticks = np.nan_to_num(sum((np.array(pad.sticks, float) for pad in pads), np.zeros(3)))
        shares = np.clip((abs(sticks) - _DEAD_ZONE) / (1 - _DEAD_ZONE), 0, 1)
        if shares.any():
            self._typed = np.zeros(3)
        self.command = self._typed + shares * np.where(sticks > 0, self._high, self._low)

    def poll(self, may_steer: bool) -> Wish:
        """Call this once in each step. It returns the operator's wish, and updates `command`."""
        self.pressed = keys = self.keys.pressed().lower() if self.keys else ""
        pads = [gamepad() for gamepad in self.gamepads]
        if may_steer:
            for key in keys:
                self._steer_by_key(key)
            self._steer_by_sticks(pads)
        wishes = [*(_WISHES.get(key, Wish.NONE) for key in keys), *(pad.wish for pad in pads)]
        if self.keys and not self.keys.is_open and not pads:  # Nobody is left to stop the robot.
            wishes.append(Wish.LIE_DOWN)
        wish = max(wishes, default=Wish.NONE)
        is_repeat = wish is Wish.STEP_ON and self._quiet_steps < self._repeat_steps
        self._quiet_steps = 0 if Wish.STEP_ON in wishes else self._quiet_steps + 1
        return Wish.NONE if is_repeat else wish
