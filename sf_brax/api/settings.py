"""A program's settings are read into the checked values that a command line would give."""

import inspect
import json
import logging
import os
import shlex
import sys
from collections.abc import Mapping
from typing import Any

from sf_brax.config.foreign import FIXED, NO_EFFECT, check_fixed
from sf_brax.config.settings import OPTIONS
from sf_brax.errors import UsageError, suggestion

log = logging.getLogger(__name__)
_CODE = ("env", "custom_encoder", "extra_loss")


def _reference(setting: str, thing: Any) -> str:
    """Workers, and a later resume, find a class or a function by its name."""
    name = getattr(thing, "__qualname__", "")
    module = sys.modules.get(getattr(thing, "__module__", ""))
    file = getattr(module, "__file__", None)
    if not (module and file and os.path.isfile(file) and getattr(module, name, None) is thing):
        raise UsageError(
            f"{setting} must be a class or a function at the top level of a .py file, so that "
            f"worker processes can import it, and {thing!r} is not. In a notebook, write that "
            "file with %%writefile."
        )
    return f"{module.__name__}:{name}" if module.__package__ else f"{os.path.abspath(file)}:{name}"


def _plain(setting: str, value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if setting in _CODE and (inspect.isclass(value) or callable(value)):
        return _reference(setting, value)
    try:  # NumPy's and torch's numbers and arrays become Python's
        return json.loads(json.dumps(value, default=lambda x: x.tolist()))
    except (AttributeError, TypeError, ValueError):
        raise UsageError(f"{setting} must be a plain value, not {value!r}.") from None


def checked_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(config, Mapping):
        raise UsageError(f'The config must be a dict such as {{"env": "ant"}}, not {config!r}.')
    typed = {}
    for name, value in config.items():
        if name in OPTIONS:
            typed[name] = OPTIONS[name].parse(_plain(name, value))
        elif name in FIXED:
            check_fixed(name, value)
        elif name in NO_EFFECT:
            log.warning("%s has no effect: %s.", name, NO_EFFECT[name])
        else:
            raise UsageError(f"Unknown setting {name!r}.{suggestion(str(name), OPTIONS)}")
    return typed


def command_line(typed: Mapping[str, Any]) -> str:
    """Return the flags that say the same, for the run's record."""
    texts = {k: ",".join(map(str, v)) if isinstance(v, tuple) else v for k, v in typed.items()}
    return shlex.join(f"--{name}={text}" for name, text in texts.items() if text is not None)
