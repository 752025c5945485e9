"""A user's JAX env, named as `module:Class` or `file.py:Class`, with its arguments checked."""

import inspect
from collections.abc import Callable
from typing import Any

from sf_brax.config import reference
from sf_brax.config.env_settings import BRAX_PIPELINES, OWN_PIPELINE
from sf_brax.envs.source import JaxSource, Preset
from sf_brax.envs.sources.brax import presets
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError, suggestion


def _arguments(spec: EnvSpec, make: Callable[..., Any]) -> dict[str, Any]:
    name, given = spec.short_name, spec.kwargs
    parameters = inspect.signature(make).parameters.values()
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    known = sorted(named.keys() - {"backend"})
    if not takes_any and (unknown := sorted(given.keys() - named.keys())):
        raise UsageError(
            f"{name} has no argument {unknown[0]!r}.{suggestion(unknown[0], known)} "
            f"It takes {', '.join(known) or 'none'}."
        )
    if spec.pipeline != OWN_PIPELINE:
        if not takes_any and "backend" not in named:
            raise UsageError(
                f"{name} takes no argument 'backend', so it cannot be given the pipeline "
                f"{spec.pipeline!r}. Leave the pipeline out, or add that argument."
            )
        given["backend"] = spec.pipeline
    for argument, parameter in named.items():
        if parameter.default is parameter.empty and argument not in given:
            flag = "--pipeline" if argument == "backend" else "--env_kwargs"
            raise UsageError(f"{name} needs the argument {argument!r}. Give it with {flag}.")
    return given


def _build(spec: EnvSpec) -> Any:
    name, make = spec.short_name, reference.load("--env", spec.name)
    if not callable(make):
        raise UsageError(f"--env must name a class or a function, and {name} is neither.")
    if any(kind.__module__ == "gymnasium.core" for kind in getattr(make, "__mro__", ())):
        place = spec.name.rpartition(":")[0]
        raise UsageError(
            f"{name} is a Gymnasium env. Call gymnasium.register('{name}-v0', {name}) below it, "
            f"and pass --env gymnasium:{place}:{name}-v0."
        )
    arguments = _arguments(spec, make)
    try:
        return make(**arguments)
    except Exception as error:
        if isinstance(error, UsageError):
            raise UsageError(f"{name}: {error}") from error
        strays = sorted(spec.kwargs.keys() - (known := inspect.signature(make).parameters).keys())
        hints = [suggestion(stray, known) for stray in strays if repr(stray) in str(error)]
        raise UsageError(
            f"Making {name} failed with {reference.described(error)}.{''.join(hints)}"
        ) from error


class Own(JaxSource):
    origin = "the JAX env"
    takes_any_arguments = reads_users_files = True

    def claims(self, name: str) -> bool:
        return ":" in name

    def parts(self, name: str) -> tuple[str, str]:
        return reference.split("--env", name)

    def pipelines(self, name: str) -> tuple[str, ...]:
        return (OWN_PIPELINE, *BRAX_PIPELINES)

    def preset(self, preset: str, name: str, pipeline: str) -> Preset:
        return {} if preset == "reference" else dict(presets.SHORT)

    def check_exists(self, spec: EnvSpec) -> None:
        reference.check_exists("--env", self.parts(spec.name)[0], spec.folder)

    def listing(self) -> str:
        return (
            "Your own\n  file.py:Class, package.module:Class    a Brax env, or any JAX env like it"
        )

    def load(self, spec: EnvSpec) -> Any:
        from sf_brax.envs.sources.own.checked import CheckedEnv

        with reference.working_in(spec.folder):
            env = _build(spec)
        if spec.pipeline not in (OWN_PIPELINE, runs_on := getattr(env, "backend", spec.pipeline)):
            raise UsageError(
                f"{spec.short_name} was given the pipeline {spec.pipeline!r}, and runs on "
                f"{runs_on!r}. Pass its argument 'backend' on to PipelineEnv, or leave the "
                "pipeline out."
            )
        return CheckedEnv(env, spec)
