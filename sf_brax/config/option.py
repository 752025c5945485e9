"""A setting is declared once. Its flag, its checks and its place in a resume follow from that."""

import dataclasses
import json
import math
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any, Literal, TypeVar

from sf_brax.errors import UsageError, suggestion

T = TypeVar("T")
_BOOLEANS = dict.fromkeys(("true", "yes", "1"), True) | dict.fromkeys(("false", "no", "0"), False)
_LARGEST_INTEGER = 2**63 - 1
_LARGEST_NUMBER = 1e30  # stays finite in 32 bits


def option(default: T, help: str, **traits: Any) -> T:
    """Make a dataclass field. `traits` are the `Option` attributes after `help`.

    A class of settings may give all its options the same ones, as its attribute `TRAITS`.
    """
    return dataclasses.field(default=default, metadata={"help": help, **traits})


@dataclass(frozen=True)
class Option:
    name: str
    type: Any
    default: Any
    help: str
    low: float | None = None
    above: float | None = None
    high: float | None = None
    below: float | None = None
    choices: tuple[str, ...] = ()
    is_json: bool = False  # a JSON object, held as text so that settings stay hashable
    is_name: bool = False  # text that the product only ever looks up among its own names
    needs: str | None = None  # the switch without which it has no effect
    only_for: str | None = None  # the algorithm that it belongs to
    names_run: bool = False  # its value is another run, from which a new one starts
    once: bool = False  # it says what to do this once, so a resume does not inherit it
    learning: bool = False  # a change of `--preset` sets it anew
    shareable: bool = False  # it says how to learn, and never where: see `is_safe_from_hub`
    in_sample_factory: Literal["works", "ignored", "refused"] = "works"

    @property
    def is_safe_from_hub(self) -> bool:
        """Whether a download may set it. Free text never: it could be a path, module or address."""
        is_free_text = self.scalar_type is str and not (self.choices or self.is_name)
        return self.shareable and not is_free_text

    @property
    def is_list(self) -> bool:
        return typing.get_origin(self.type) is tuple

    @property
    def scalar_type(self) -> type:
        return typing.cast(type, (*typing.get_args(self.type), self.type)[0])

    def parse(self, value: Any) -> Any:
        """Check a value that was typed as text, or read from JSON."""
        if self.is_list:
            items = value if isinstance(value, list | tuple) else [value]
            if self.scalar_type is str:  # may hold spaces
                words = [word.strip() for item in items for word in str(item).split(",")]
                return tuple(self._scalar(word) for word in words if word)
            words = [w for item in items for w in str(item).strip("[]").replace(",", " ").split()]
            return tuple(self._scalar(word) for word in words)
        optional = type(None) in typing.get_args(self.type)
        if optional and (value is None or (value == "None" and self.scalar_type is not str)):
            return None
        return self._json(value) if self.is_json else self._scalar(value)

    def _refuse(self, value: Any, wanted: str, hint: str = "") -> UsageError:
        return UsageError(f"--{self.name} must be {wanted}, not {value!r}.{hint}")

    def _json(self, value: Any) -> str:
        try:
            parsed = json.loads(value) if isinstance(value, str) else value
        except (json.JSONDecodeError, RecursionError):
            parsed = None
        if not isinstance(parsed, dict):
            raise self._refuse(value, """a JSON object such as '{"name": 0.5}'""")
        return json.dumps(parsed, sort_keys=True)

    def _scalar(self, value: Any) -> Any:
        if self.scalar_type is bool:
            if str(value).lower() not in _BOOLEANS:
                raise self._refuse(value, "True or False")
            return _BOOLEANS[str(value).lower()]
        if self.scalar_type is not str:
            return self._number(value)
        if not isinstance(value, str):
            raise self._refuse(value, "text")
        if self.choices and value.upper() in self.choices:  # an acronym
            return value.upper()
        if self.choices and value not in self.choices:
            wanted = f"one of {', '.join(self.choices)}"
            raise self._refuse(value, wanted, suggestion(value, self.choices))
        return value

    def _number(self, value: Any) -> float:
        whole = self.scalar_type is int
        wanted = "a whole number, such as 4096, 1e8 or 100_000" if whole else "a finite number"
        try:
            exact = Decimal(str(value))
        except InvalidOperation:
            raise self._refuse(value, wanted) from None
        if not exact.is_finite() or (whole and exact != exact.to_integral_value()):
            raise self._refuse(value, wanted)
        largest = _LARGEST_INTEGER if whole else _LARGEST_NUMBER
        low = -largest if self.low is None else self.low
        high = largest if self.high is None else self.high
        number = int(exact) if whole and math.isfinite(float(exact)) else float(exact)
        if self.above is not None and number <= self.above:
            raise self._refuse(number, f"more than {self.above:g}")
        if self.below is not None and number >= self.below:
            raise self._refuse(number, f"less than {self.below:g}")
        if not low <= number <= high:
            raise self._refuse(number, f"at least {low:,}" if number < low else f"at most {high:,}")
        return number


def options_of(group: Any, **traits: Any) -> dict[str, Option]:
    """Return the options of a dataclass whose fields were declared with `option`."""
    shared = traits | getattr(group, "TRAITS", {})
    return {
        field.name: Option(field.name, field.type, field.default, **{**shared, **field.metadata})
        for field in dataclasses.fields(group)
        if field.metadata
    }


def settings_of(group: type[T], typed: Mapping[str, Any]) -> T:
    """Fill a group with checked values by flag name. Those left out take their defaults."""
    return group(**{name: typed[name] for name in options_of(group) if name in typed})
