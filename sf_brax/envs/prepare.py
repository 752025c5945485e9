"""Preparing an env chooses its engine and gets its kernel. A warm cache never imports JAX."""

import dataclasses
import functools
import importlib.util
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sf_brax.config.env_settings import IN_MUJOCO
from sf_brax.envs import kernel_cache, watched_files
from sf_brax.envs.kernel_cache import kernel_key
from sf_brax.envs.registry import source_of
from sf_brax.envs.shape import EnvShape, Outcome
from sf_brax.envs.source import JaxSource, PythonSource
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError, first_few
from sf_brax.hardware.garbage import rare_collections
from sf_brax.kernel import cache
from sf_brax.kernel.graph import Unsupported
from sf_brax.kernel.target import Target

if TYPE_CHECKING:
    from sf_brax.envs.agent import Agent

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PreparedEnv:
    """All that a process needs to make the env. Without a kernel, XLA or Python steps it."""

    spec: EnvSpec
    shape: EnvShape
    kernel: cache.Entry | None
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # of its arguments


def _fused(spec: EnvSpec, entry: cache.Entry) -> PreparedEnv:
    defaults = entry.notes["arguments"]["defaults"]
    return PreparedEnv(spec, kernel_cache.shape_of(spec, entry), entry, defaults)


def find_prepared(spec: EnvSpec, engine: str, target: Target) -> PreparedEnv | None:
    if engine == "xla" or not isinstance(source_of(spec.name), JaxSource):
        return None
    if not (entry := kernel_cache.find(spec, target)):
        return None
    if watched_files.reads_users_files(spec):
        watched_files.remember(spec, entry.notes.get("files", []))
    env = _fused(spec, entry)
    _judge_physics(spec, env.shape)
    return env


def _must_agree(spec: EnvSpec) -> bool:
    return source_of(spec.name).is_users_code and not (spec.task or spec.accepts_differences)


def _judge_physics(spec: EnvSpec, shape: EnvShape) -> None:
    """Refuse a user's own model that behaves otherwise in C MuJoCo, unless that is accepted."""
    if not (found := shape.differences):
        return
    text = f"{spec} differs from C MuJoCo in {first_few(found, '; ')}"
    text += ". A policy may behave differently there, and on a robot."
    if _must_agree(spec):
        raise UsageError(f"{text} Change the model, or pass --accept_physics_differences.")
    log.warning("%s", text)


def fall_back(spec: EnvSpec, engine: str, cause: object) -> None:
    """Report that there is no usable kernel: an error if the user asked for one."""
    if engine == "fused":
        raise UsageError(f"{spec} cannot run fused: {cause}. Use the engine 'auto' or 'xla'.")
    log.warning("%s cannot run fused: %s. Using the slower XLA engine.", spec, cause)


def _tracing_device(spec: EnvSpec) -> AbstractContextManager[None]:
    """Trace on the CPU, so that what is cached does not depend on the GPU of whoever came first."""
    from sf_brax.envs.engines import jax_device

    return jax_device.physics_on(None if spec.pipeline == "warp" else jax_device.cpu())


def _audit(agent: "Agent", engine: str) -> None:
    """Note in the agent's shape how its physics differs from C MuJoCo's, and judge that."""
    from sf_brax.envs.engines.audit import audit_models

    spec = agent.spec
    is_ours = spec.pipeline != "warp" and spec.physics != IN_MUJOCO
    if is_ours and (engine != "xla" or source_of(spec.name).is_users_code):
        agent.shape = dataclasses.replace(agent.shape, differences=audit_models(agent))
        _judge_physics(spec, agent.shape)


def _kernel(
    agent: "Agent", target: Target, turn: ExitStack, changed: list[str], audit: Callable[[], None]
) -> cache.Entry:
    """Compile or reuse a kernel. Other processes with the same step wait until `turn` is closed."""
    from sf_brax.envs.engines.fuse import Step, build_entries
    from sf_brax.envs.engines.slowness import announce

    spec, started, step = agent.spec, time.monotonic(), Step(agent)
    if same := kernel_cache.await_program(step.digest, target, turn):
        log.info("The step of %s is one that was compiled before, so its kernel is reused", spec)
        audit()
        return step.entry(same.binary, same.notes["kept"], same.arrays)
    if changed:
        announce(f"{spec} needs a new kernel for its new {', '.join(changed)}.")
    announce(f"Compiling {spec} for {target.describe()}. This is done once, and cached...")
    entry = build_entries(step, [target], audit)[0]
    seconds = time.monotonic() - started
    log.info("Compiled %s operations in %.0f s", f"{entry.binary.operations:,}", seconds)
    if fixed := agent.shape.fixed:
        log.info("Python reads these, so a change compiles again: %s", ", ".join(fixed))
    return entry


def _trace(
    spec: EnvSpec,
    engine: str,
    target: Target,
    on_shape: Callable[[EnvShape], None],
    turn: ExitStack,
    changed: list[str],
) -> PreparedEnv:
    """`changed` names the arguments that rule out the nearest cached kernel."""
    from sf_brax.envs.agent import Agent
    from sf_brax.envs.engines.slowness import announce, slow_forecast, why_not_fused

    agent = Agent(spec)
    on_shape(agent.shape)
    audit = functools.cache(lambda: _audit(agent, engine))
    if _must_agree(spec):  # an audit that cannot refuse runs while XLA compiles the reference
        audit()
    if spec.pipeline == "warp" and engine == "fused":
        fall_back(spec, engine, "MuJoCo Warp brings its own kernels")
    if engine != "xla" and spec.pipeline != "warp":
        try:
            return _fused(spec, _kernel(agent, target, turn, changed, audit))
        except Unsupported as cause:
            fall_back(spec, engine, why_not_fused(agent, cause))
    elif spec.pipeline != "warp" and (forecast := slow_forecast(agent)):
        announce(f"{spec} is large. {forecast}. The engine 'auto' may be far faster.")
    audit()
    return PreparedEnv(spec, agent.shape, None, agent.compiled.defaults)


def _refuse_blow_ups(spec: EnvSpec, entry: cache.Entry) -> None:
    """Refuse an env that mostly blows up in the steps recorded to check its kernel against."""
    if (share := entry.arrays["outcome"][Outcome.DIVERGED].mean()) > 0.5:
        raise UsageError(
            f"{spec} blows up in {share:.0%} of its steps under random actions: its observation, "
            "reward or joints turn NaN, infinite or larger than 1e8. Look for a division by zero, "
            "or try a smaller timestep, weaker motors or another pipeline."
        )


@rare_collections()
def prepare(
    spec: EnvSpec,
    engine: str,
    target: Target,
    on_shape: Callable[[EnvShape], None] = lambda shape: None,
) -> PreparedEnv:
    """Compile if need be. `on_shape` hears the sizes before the slow part starts."""
    source = source_of(spec.name)
    if isinstance(source, PythonSource):
        if engine != "auto":
            raise UsageError(f"Gymnasium steps {spec} itself, so the engine cannot be {engine!r}.")
        return PreparedEnv(spec, source.shape(spec), None)
    assert isinstance(source, JaxSource)
    if found := find_prepared(spec, engine, target):
        return found
    if not importlib.util.find_spec("brax"):
        raise UsageError(f"There is no ready kernel for {spec}, and Brax is not installed.")
    key, is_users = kernel_key(spec, target), watched_files.reads_users_files(spec)
    # JAX must be told to share the GPU before it starts, and what these read is not the env's.
    source.import_libraries()
    changed = [] if engine == "xla" else kernel_cache.changed_arguments(spec, target)
    watching = watched_files.watching(spec) if is_users else nullcontext(watched_files.Watch())
    with ExitStack() as turn:
        with watching as watch, _tracing_device(spec):
            env = _trace(spec, engine, target, on_shape, turn, changed)
        if is_users:
            watched_files.remember(spec, watch.files)
            if env.kernel:
                _refuse_blow_ups(spec, env.kernel)
        if env.kernel and not watch.edited:
            kernel_cache.keep(key, env.kernel, watch.files)
    return env
