"""Brax's envs, with their arguments checked."""

import inspect
from typing import Any

from sf_brax.config.env_settings import BRAX_PIPELINES
from sf_brax.envs.arguments import Constants, float_defaults
from sf_brax.envs.libraries import import_brax_envs
from sf_brax.envs.source import JaxSource, Preset
from sf_brax.envs.sources.brax import presets
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError, suggestion

ENV_NAMES = (
    "ant",
    "halfcheetah",
    "hopper",
    "humanoid",
    "humanoidstandup",
    "inverted_double_pendulum",
    "inverted_pendulum",
    "pusher",
    "reacher",
    "swimmer",
    "walker2d",
)

# Brax's models of these have a `vel_damping` of the wrong sign, which only its own pipelines read.
_SELF_PROPELLED = ("hopper", "walker2d")


class Brax(JaxSource):
    origin = "Brax's"
    names = ENV_NAMES

    def pipelines(self, name: str) -> tuple[str, ...]:
        return ("generalized",) if name == "swimmer" else BRAX_PIPELINES

    def default_pipeline(self, name: str) -> str:
        return "mjx" if name in _SELF_PROPELLED else self.unstated_pipeline(name)

    def unstated_pipeline(self, name: str) -> str:
        return "generalized" if name == "swimmer" else "positional"

    def preset(self, preset: str, name: str, pipeline: str) -> Preset:
        return presets.reference(name) if preset == "reference" else presets.tuned(name, pipeline)

    def advice(self, spec: EnvSpec) -> str | None:
        is_flawed = spec.name in _SELF_PROPELLED and spec.pipeline in ("spring", "positional")
        if not is_flawed or "vel_damping" in spec.kwargs:  # whoever sets it knows
            return None
        return (
            f"Brax's {spec} gains speed in mid-air. For a true gait, start a run on --pipeline=mjx."
        )

    def listing(self) -> str:
        lines = ["Brax, with each env's values of --pipeline. The first is the default"]
        for name in self.names:
            pipelines = dict.fromkeys([self.default_pipeline(name), *self.pipelines(name)])
            lines.append(f"  {name:<26}{', '.join(pipelines)}")
        return "\n".join(lines)

    def load(self, spec: EnvSpec, inputs: Constants) -> Any:
        envs = import_brax_envs()
        _check_arguments(spec, envs._envs[spec.name])
        kwargs = inputs.arguments(float_defaults(envs._envs[spec.name]), spec.kwargs)
        damping = kwargs.pop("vel_damping", None)  # a field of the model, and no argument of Brax's
        env = envs.get_environment(spec.name, backend=spec.pipeline, **kwargs)
        if damping is not None:
            env.sys = env.sys.replace(vel_damping=float(damping))
        if not spec.randomiser:
            return env
        from sf_brax.envs.sources.randomised import named_randomiser
        from sf_brax.envs.sources.thinned import ThinnedEnv

        return ThinnedEnv(env, named_randomiser(spec))


def _check_arguments(spec: EnvSpec, env_class: type) -> None:
    defaults = {"n_frames": 1, "vel_damping": 0.0} | {
        name: parameter.default
        for name, parameter in inspect.signature(env_class).parameters.items()
        if name not in ("backend", "kwargs")
    }
    for name, value in spec.kwargs.items():
        if name not in defaults:
            raise UsageError(
                f"{spec.name} has no argument {name!r}.{suggestion(name, defaults)} "
                f"It takes {', '.join(sorted(defaults))}."
            )
        if not _resembles(value, defaults[name]) or (name == "n_frames" and not _is_count(value)):
            like = "a whole number from 1" if name == "n_frames" else f"like {defaults[name]!r}"
            raise UsageError(f"The argument {name} of {spec.name} must be {like}, not {value!r}.")


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and value >= 1


def _resembles(value: Any, default: Any) -> bool:
    if isinstance(default, tuple):
        same_length = isinstance(value, list) and len(value) == len(default)
        return same_length and all(map(_resembles, value, default))
    if isinstance(default, int | float):
        return isinstance(value, int | float)
    return True
