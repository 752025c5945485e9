"""This module calls a user's class or function with checked arguments, and reads its preset."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from sf_brax.config import reference
from sf_brax.config.env_settings import OWN_PIPELINE
from sf_brax.envs import arguments
from sf_brax.envs.source import Brought
from sf_brax.envs.sources import configs
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError, suggestion
from sf_brax.tasks import Task

Make = Callable[..., Any]


def task_of(spec: EnvSpec) -> Task | None:
    named = reference.load("--env", spec.name)
    return named if isinstance(named, Task) else None


def _maker(spec: EnvSpec) -> Make:
    name, make = spec.short_name, reference.load("--env", spec.name)
    if not callable(make):
        raise UsageError(f"--env must name a class or a function, and {name} is neither.")
    if any(kind.__module__ == "gymnasium.core" for kind in getattr(make, "__mro__", ())):
        place = spec.name.rpartition(":")[0]
        raise UsageError(
            f"{name} is a Gymnasium env. Call gymnasium.register('{name}-v0', {name}) below it, "
            f"and pass --env gymnasium:{place}:{name}-v0."
        )
    return make  # type: ignore[no-any-return]


def _signature(make: Make) -> tuple[dict[str, inspect.Parameter], bool]:
    """Return the arguments that it names, and whether it takes any other."""
    parameters = inspect.signature(make).parameters.values()
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    return named, any(p.kind is p.VAR_KEYWORD for p in parameters)


def _config(make: Make) -> Any:
    """Return a copy of its default config, if it has one in Playground's style."""
    from ml_collections import ConfigDict

    if not (parameter := _signature(make)[0].get("config")):
        return None
    config = parameter.default
    usual = getattr(getattr(make, "__init__", None), "__globals__", {}).get("default_config")
    if config in (None, parameter.empty) and callable(usual) and not _signature(usual)[0]:
        config = usual()
    return copy.deepcopy(config) if type(config) is ConfigDict else None


def brought(spec: EnvSpec) -> Brought:
    config = _config(make := _maker(spec))
    sizes = () if config is None else ("episode_length", "action_repeat")
    values = {key: config[key] for key in sizes if key in config}
    is_mjx_env = any(kind.__name__ == "MjxEnv" for kind in getattr(make, "__mro__", ()))
    tables = ("action_range",) if is_mjx_env and config is not None else ()
    own = getattr(make, "preset", {})
    return Brought(values | (dict(own) if isinstance(own, Mapping) else {}), tables=tables)


def _check_names(spec: EnvSpec, make: Make, given: Mapping[str, Any]) -> None:
    name, (named, takes_any) = spec.short_name, _signature(make)
    defaults = arguments.float_defaults(make)
    known, usual = sorted(named.keys() - {"backend"}), arguments.dotted(defaults)
    known += sorted(usual.keys() - named.keys())
    values = arguments.combined(defaults, given)
    if not takes_any and (unknown := sorted(values.keys() - named.keys())):
        raise UsageError(
            f"{name} has no argument {unknown[0]!r}.{suggestion(unknown[0], known)} "
            f"It takes {', '.join(known) or 'none'}."
        )
    for key, value in arguments.dotted(values).items():
        if isinstance(value, str) and arguments.is_numeric(usual.get(key)) and _is_number(value):
            raise UsageError(
                f"The argument {key} of {name} must be like {usual[key]!r}, not the text {value!r}."
            )


def _is_number(text: str) -> bool:
    try:
        float(text.replace(",", "."))
    except ValueError:
        return False
    return True


def _backend(spec: EnvSpec, make: Make, has_config: bool) -> dict[str, str]:
    named, takes_any = _signature(make)
    is_implied = has_config and spec.pipeline == "mjx" and "backend" not in named
    if spec.pipeline == OWN_PIPELINE or is_implied:
        return {}
    if not takes_any and "backend" not in named:
        raise UsageError(
            f"{spec.short_name} takes no argument 'backend', so it cannot be given the pipeline "
            f"{spec.pipeline!r}. Leave the pipeline out, or add that argument."
        )
    return {"backend": spec.pipeline}


def _arguments(spec: EnvSpec, make: Make, inputs: arguments.Constants) -> dict[str, Any]:
    (named, takes_any), given = _signature(make), spec.kwargs
    config, defaults = None if "config" in given else _config(make), arguments.float_defaults(make)
    if config is None:
        _check_names(spec, make, given)
        values = inputs.arguments(defaults, given)
    else:

        def is_setting(key: str) -> bool:
            first = key.partition(".")[0]
            return first not in named and (first in config or not takes_any)

        if "episode_length" in given and is_setting("episode_length"):
            raise UsageError("Set the time limit with --episode_length, not in --env_kwargs.")
        settings = {key: given.pop(key) for key in list(given) if is_setting(key)}
        _check_names(spec, make, given)
        given |= configs.checked(spec.short_name, settings, config.to_dict())
        defaults |= {k: x for k, x in configs.defaults_of(config).items() if is_setting(k)}
        values = inputs.arguments(defaults, given)
        settings = {key: values.pop(key) for key in list(values) if is_setting(key)}
        configs.apply(config, settings | configs.ours(config, "jax", spec.action_repeat))
        values["config"] = config
    values |= _backend(spec, make, config is not None)
    for argument, parameter in named.items():
        if parameter.default is parameter.empty and argument not in values:
            flag = "--pipeline" if argument == "backend" else "--env_kwargs"
            raise UsageError(
                f"{spec.short_name} needs the argument {argument!r}. Give it with {flag}."
            )
    return values


def build(spec: EnvSpec, inputs: arguments.Constants) -> Any:
    name, make = spec.short_name, _maker(spec)
    values = _arguments(spec, make, inputs)
    try:
        env = make(**values)
    except Exception as error:
        if isinstance(error, UsageError):
            raise UsageError(f"{name}: {error}") from error
        strays = sorted(spec.kwargs.keys() - (known := inspect.signature(make).parameters).keys())
        hints = [suggestion(stray, known) for stray in strays if repr(stray) in str(error)]
        raise UsageError(
            f"Making {name} failed with {reference.described(error)}.{''.join(hints)}"
        ) from error
    if isinstance(env, Task):
        raise UsageError(f"--env must name the Task itself: `task = {name}()`, and FILE.py:task.")
    return env
