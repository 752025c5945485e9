"""`write_bundle` writes a trained policy's bundle, and checks it."""

import dataclasses
import json
import logging
import tempfile
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import torch

from sf_brax.envs.arguments import Constants, dotted
from sf_brax.envs.batch import EnvBatch
from sf_brax.envs.groups import STATE
from sf_brax.envs.libraries import quiet, quiet_mujoco
from sf_brax.envs.registry import source_of
from sf_brax.envs.shape import PROGRESS, Observed
from sf_brax.envs.sources.playground.loading import stock_env
from sf_brax.envs.spec import EnvSpec
from sf_brax.envs.specify import env_spec
from sf_brax.errors import UsageError
from sf_brax.nn.widening import recorded_shape, sides
from sf_brax.policy.export import as_onnx
from sf_brax.policy.trained import Trained
from sf_brax.robots import chain
from sf_brax.tasks import Sensor
from sf_brax.tools.bundle import (
    c_policy,
    checking,
    description,
    of_playground,
    of_recover,
    of_tasks,
)
from sf_brax.tools.bundle.description import Wiring
from sf_brax.tools.bundle.folder import recover, replacing
from sf_brax.tools.bundle.offer import WIRED, Undescribed
from sf_brax.tools.bundle.runtime.excitation import excitation
from sf_brax.tools.bundle.runtime.kinds import machine_of
from sf_brax.tools.bundle.stress.players import Players
from sf_brax.tools.bundle.stress.table import attempts_table, stress_table
from sf_brax.tools.identification.excitation import plan_excitation
from sf_brax.tools.identification.origin import task_origin

log = logging.getLogger(__name__)
_ASSETS, _RECOVERY = "assets", "recovery"  # folders within a bundle
_ITERATIONS, _LINE_SEARCH = 100, 50  # MuJoCo's own, in place of the few that training uses


def _spec(trained: Trained) -> EnvSpec:
    """Return the env's spec, with its parameters as training had left them."""
    spec, stored = env_spec(trained.config.env), trained.found.contents.own.get("parameters", {})
    values = {k: x if x[1:] else x[0] for k, x in stored.items() if k not in PROGRESS}
    kwargs = json.dumps(dotted(spec.kwargs) | values, sort_keys=True)
    pipeline = "mjx" if spec.pipeline == "warp" else spec.pipeline
    return dataclasses.replace(spec, kwargs_json=kwargs, pipeline=pipeline)


def _wiring(spec: EnvSpec, seen: list[Observed]) -> Wiring:
    with quiet(), quiet_mujoco():
        if spec.name.startswith(WIRED) and not source_of(spec.name).is_users_code:
            if {entry.group for entry in seen} != {STATE}:
                raise UsageError(f"run.py builds only {STATE!r}. Train a student (docs/tasks.md).")
            return of_playground.wiring_of(spec.name, stock_env(spec, "jax"))
        env = source_of(spec.name).task_env(spec, Constants(for_drawing=True))
        if not (wiring := env and of_tasks.wiring_of(env, seen)):
            raise Undescribed(spec.short_name)
        return wiring


def _write_model(folder: Path, wiring: Wiring) -> mujoco.MjModel:
    spec = wiring.spec
    for name, data in wiring.assets.items():
        (folder / _ASSETS).mkdir(exist_ok=True)
        (folder / _ASSETS / name).write_bytes(data)
    spec.assets, spec.modelfiledir = {}, str(folder)
    spec.meshdir = spec.texturedir = _ASSETS
    spec.option.iterations, spec.option.ls_iterations = _ITERATIONS, _LINE_SEARCH
    is_aligned = any(x.sensor is Sensor.ORIENTATION_ERROR for x in wiring.features)
    wiring.latency.add_to(spec, wiring.imu, wiring.control_seconds, is_aligned)
    with quiet_mujoco():
        model = spec.compile()
    (folder / "model.xml").write_text(spec.to_xml(), "utf-8")
    return model


def _python_files() -> dict[str, bytes]:
    """In a bundle, run.py finds `runtime` beside itself, and that has the arms' kinematics."""
    ours = resources.files(__package__)
    files = {"run.py": (ours / "run.py").read_bytes().replace(f"{__package__}.".encode(), b"")}
    modules = [path for path in (ours / "runtime").iterdir() if path.name.endswith(".py")]
    for path in [*modules, Path(chain.__file__)]:
        files[f"runtime/{path.name}"] = path.read_bytes().replace(
            chain.__name__.encode(), b".chain"
        )
    return files


def _c_files(trained: Trained) -> dict[str, bytes]:
    model = trained.model(torch.device("cpu"))
    if part := c_policy.unwritable(model):
        log.warning("The bundle has no policy.c, since %s has no form in C.", part)
        return {}
    return {"policy.c": c_policy.as_c(model, trained.config.env).encode()}


def _wired(trained: Trained) -> tuple[EnvSpec, Wiring]:
    spec, contents = _spec(trained), trained.found.contents
    shape = recorded_shape(contents.own) if "sizes" in contents.own else trained.own_shape()
    seen = [entry for entry, _ in sides(shape)[0]] or [Observed(STATE, "", shape.obs_size)]
    return spec, _wiring(spec, seen)


def _write_json(path: Path, values: dict[str, Any]) -> None:
    path.write_text(json.dumps(values, indent=2) + "\n", "utf-8")


def stress(trained: Trained, episodes: int, seed: int, players: Players) -> dict[str, Any]:
    """Return the stress table, from as much of a bundle as that needs."""
    wiring = _wired(trained)[1]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _write_files(folder, {"policy.onnx": as_onnx(trained), **wiring.files})
        about = description.document(wiring, _write_model(folder, wiring), {})
        if wiring.walks:
            return stress_table(about, folder, episodes, seed, trained.command, players)
        _write_json(folder / "policy.json", about)
        return attempts_table(folder, wiring.falls, episodes, seed, players)


class _Part(NamedTuple):
    """A part is one policy of a bundle, with all that is built before anything is written."""

    trained: Trained
    spec: EnvSpec
    wiring: Wiring
    files: dict[str, bytes]
    envs: EnvBatch


def _part(trained: Trained, spec: EnvSpec, wiring: Wiring) -> _Part:
    files = {"policy.onnx": as_onnx(trained), **_c_files(trained), **wiring.files}
    with quiet_mujoco():
        return _Part(trained, spec, wiring, files, checking.quiet_envs(spec, wiring))


def _write_files(folder: Path, files: dict[str, bytes]) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)


def _write_part(folder: Path, part: _Part, recovery: str | None = None) -> dict[str, Any]:
    """Write and check the part, and return its policy.json."""
    trained, spec, wiring, files, envs = part
    _write_files(folder, files)
    origin = {"env": spec.short_name, "env_steps": trained.found.contents.env_steps}
    model = _write_model(folder, wiring)
    about = description.document(wiring, model, origin) | {"recovery": recovery}
    with quiet_mujoco():
        if wiring.walks:
            about["excitation"] = plan_excitation(model, about, excitation)
        about["task"] = task_origin(spec, trained.config.folder.name)
        _write_json(folder / "policy.json", about)
        checking.check(folder, envs, wiring, model)
    return about


def _stress_of(
    part: _Part, about: dict[str, Any], folder: Path, episodes: int, players: Players
) -> dict[str, Any]:
    if part.wiring.walks:
        return stress_table(about, folder, episodes, players=players)
    return attempts_table(folder, part.wiring.falls, episodes, players=players)


def _warn_of_needs(wiring: Wiring) -> None:
    if wiring.skill.get("gravity_compensation"):
        log.warning("The policy was trained on an arm whose own controller compensates gravity.")
    for feature in wiring.features:
        if needs := feature.sensor.needs:
            log.warning(
                "The policy observes %s, which no usual sensor measures. On hardware it needs "
                "%s.%s",
                *(feature.sensor.name.lower(), needs),
                " A student of a velocity: task does without (docs/tasks.md)." * wiring.walks,
            )


def write_bundle(
    trained: Trained, folder: Path, stress_episodes: int, recovery: Trained | None, players: Players
) -> None:
    """`folder` has passed `check_place`. `recovery` is a get-up policy, to go beside a walker."""
    recover(folder)
    wired = [(x, *_wired(x)) for x in (trained, recovery) if x]
    if recovery:
        of_recover.check_pair(*(wiring for _, _, wiring in wired))
    main, *others = parts = [_part(*x) for x in wired]
    with replacing(folder) as new:
        _write_files(new, _python_files())
        about = _write_part(new, main, _RECOVERY if others else None)
        for other in others:
            _write_part(new / _RECOVERY, other)
        for part, place in zip(parts, (new, new / _RECOVERY), strict=False):
            if stress_episodes:
                table = _stress_of(part, about, new, stress_episodes, players)
                _write_json(place / "stress.json", table)
    log.info("run.py observes what the env does, over %d steps in C MuJoCo", checking.STEPS)
    for part in parts:
        _warn_of_needs(part.wiring)
    example = machine_of(about, has_recovery=bool(others)).EXAMPLE
    log.info("Exported the bundle to %s. Try: python %s%s", folder, folder / "run.py", example)
