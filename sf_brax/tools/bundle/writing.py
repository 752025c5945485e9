"""`write_bundle` writes a trained policy's bundle, and checks it."""

import dataclasses
import json
import logging
from importlib import resources
from pathlib import Path

import mujoco
import torch

from sf_brax.envs.arguments import Constants, dotted
from sf_brax.envs.groups import STATE
from sf_brax.envs.libraries import import_brax_envs, quiet, quiet_mujoco
from sf_brax.envs.registry import source_of
from sf_brax.envs.shape import PROGRESS, Observed
from sf_brax.envs.sources.playground.loading import stock_env
from sf_brax.envs.spec import EnvSpec
from sf_brax.envs.specify import env_spec
from sf_brax.errors import UsageError
from sf_brax.nn.widening import recorded_shape, sides
from sf_brax.policy.export import as_onnx
from sf_brax.policy.trained import Trained
from sf_brax.tools.bundle import c_policy, checking, description, of_playground, of_tasks
from sf_brax.tools.bundle.description import Wiring
from sf_brax.tools.bundle.folder import recover, replacing
from sf_brax.tools.bundle.offer import WIRED, Undescribed

log = logging.getLogger(__name__)
_ASSETS = "assets"
_ITERATIONS, _LINE_SEARCH = 100, 50  # MuJoCo's own, in place of the few that training uses


def _spec(trained: Trained) -> EnvSpec:
    """Return the env's spec, with its parameters as training had left them."""
    spec, stored = env_spec(trained.config.env), trained.found.contents.own.get("parameters", {})
    values = {k: x if x[1:] else x[0] for k, x in stored.items() if k not in PROGRESS}
    kwargs = json.dumps(dotted(spec.kwargs) | values, sort_keys=True)
    pipeline = "mjx" if spec.pipeline == "warp" else spec.pipeline
    return dataclasses.replace(spec, kwargs_json=kwargs, pipeline=pipeline)


def _wiring(spec: EnvSpec, seen: list[Observed]) -> Wiring:
    import_brax_envs()
    with quiet(), quiet_mujoco():
        if spec.name.startswith(WIRED) and not source_of(spec.name).is_users_code:
            if {entry.group for entry in seen} != {STATE}:
                raise UsageError(f"run.py builds only {STATE!r}. Train a student (docs/tasks.md).")
            return of_playground.wiring_of(spec.name, stock_env(spec, "jax"))
        env = source_of(spec.name).task_env(spec, Constants(for_drawing=True))
        if env is None or not env.follows_velocity:
            raise Undescribed(spec.short_name)
        return of_tasks.wiring_of(env, seen)


def _write_model(folder: Path, wiring: Wiring) -> mujoco.MjModel:
    spec = wiring.spec
    for name, data in wiring.assets.items():
        (folder / _ASSETS).mkdir(exist_ok=True)
        (folder / _ASSETS / name).write_bytes(data)
    spec.assets, spec.modelfiledir = {}, str(folder)
    spec.meshdir = spec.texturedir = _ASSETS
    spec.option.iterations, spec.option.ls_iterations = _ITERATIONS, _LINE_SEARCH
    with quiet_mujoco():
        model = spec.compile()
    (folder / "model.xml").write_text(spec.to_xml(), "utf-8")
    return model


def _policy_files(trained: Trained) -> dict[str, bytes]:
    files = {
        "policy.onnx": as_onnx(trained),
        "run.py": (resources.files(__package__) / "run.py").read_bytes(),
    }
    model = trained.model(torch.device("cpu"))
    if part := c_policy.unwritable(model):
        log.warning("The bundle has no policy.c, since %s has no form in C.", part)
    else:
        files["policy.c"] = c_policy.as_c(model, trained.config.env).encode()
    return files


def write_bundle(trained: Trained, folder: Path) -> None:
    """`folder` has passed `check_place`. The slow work is done before anything is written."""
    recover(folder)
    spec, contents = _spec(trained), trained.found.contents
    shape = recorded_shape(contents.own) if "sizes" in contents.own else trained.own_shape()
    seen = [entry for entry, _ in sides(shape)[0]] or [Observed(STATE, "", shape.obs_size)]
    wiring = _wiring(spec, seen)
    files = _policy_files(trained)
    with quiet_mujoco():
        envs = checking.quiet_envs(spec, wiring)
    with replacing(folder) as new:
        for name, data in files.items():
            (new / name).write_bytes(data)
        origin = {"env": spec.short_name, "env_steps": contents.env_steps}
        model = _write_model(new, wiring)
        about = description.document(wiring, model, origin)
        (new / "policy.json").write_text(json.dumps(about, indent=2) + "\n", "utf-8")
        with quiet_mujoco():
            checking.check(new, envs, wiring, model)
    log.info("run.py observes what the env does, over %d steps in C MuJoCo", checking.STEPS)
    for feature in wiring.features:
        if needs := feature.sensor.needs:
            log.warning(
                "The policy observes %s, which no usual sensor measures. On hardware it needs %s. "
                "A student of a velocity: task does without (docs/tasks.md).",
                *(feature.sensor.name.lower(), needs),
            )
    log.info(
        "Exported the bundle to %s. Try: python %s --command 0.3 0 0", folder, folder / "run.py"
    )
