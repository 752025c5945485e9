"""`make_env` gives any env that can be trained as a Gymnasium vector env."""

import os
from collections.abc import Sequence
from typing import Any

import torch

from sf_brax.config import reference
from sf_brax.config.settings import OPTIONS
from sf_brax.envs import names as env_names
from sf_brax.envs import own_presets
from sf_brax.envs.arguments import plain_json
from sf_brax.envs.create import open_envs
from sf_brax.envs.names import check_env_name
from sf_brax.envs.registry import default_pipeline, source_of
from sf_brax.envs.source import Brought
from sf_brax.envs.spec import EnvSpec
from sf_brax.envs.specify import checked, with_task
from sf_brax.envs.vector import BraxVectorEnv
from sf_brax.errors import UsageError
from sf_brax.hardware.devices import use_gpu
from sf_brax.hardware.limits import usable_cores
from sf_brax.hardware.threads import Threads
from sf_brax.settings.merge import DEFAULTS, merge
from sf_brax.settings.presets import env_layers, own_layers


def _checked(argument: str, setting: str, value: Any) -> Any:
    try:
        return OPTIONS[setting].parse(value)
    except UsageError as error:
        raise UsageError(str(error).replace(f"--{setting}", argument)) from None


def _device(device: str | torch.device) -> torch.device:
    kind, _, index = str(device).partition(":")
    number = int(index) if index.isdigit() else 0
    wanted = _checked("device", "device", kind.replace("cuda", "gpu"))
    on_gpu = use_gpu(wanted, (number,), named_by="device")
    return torch.device("cuda", number) if on_gpu else torch.device("cpu")


def _brought(name: str, kwargs_json: str, folder: str) -> Brought:
    if not source_of(name).is_users_code:
        return Brought({})
    spec = own_presets.preset_spec(env_names.anchored(name), kwargs_json, folder)
    return own_presets.cached_or_read(spec)


def make_env(
    name: str,
    num_envs: int,
    pipeline: str | None = None,
    engine: str = "auto",
    device: str | torch.device = "auto",
    *,
    episode_length: int | None = None,
    action_repeat: int | None = None,
    domain_randomization: bool | None = None,
    domain_randomizer: str = "",
    actor_obs: Sequence[str] = (),
    critic_obs: Sequence[str] = (),
    stock_mjx: bool = False,
    contact_budget: int = 0,
    accept_physics_differences: bool = False,
    **env_kwargs: Any,
) -> BraxVectorEnv:
    """Make a Gymnasium vector env of `num_envs` agents, over tensors. `name` is as `--env`.

    An episode that ends is reset in the same step, and its last observation is that env's row of
    `info["final_obs"]`. `env_kwargs` go to the env. What is left as `None` is as in training,
    except that models are randomised only with `domain_randomization=True` or a
    `domain_randomizer`. Bad arguments raise a `ValueError`.
    """
    if domain_randomization is not None and source_of(name).takes_any_arguments:
        env_kwargs["domain_randomization"], domain_randomization = domain_randomization, None
    randomised = _checked(
        "domain_randomization", "domain_randomization", domain_randomization or False
    )
    kwargs_json = plain_json(env_kwargs)
    check_env_name(name)
    pipeline = pipeline or default_pipeline(name)
    folder = os.getcwd() if env_names.names_code(name) or domain_randomizer else ""
    brought = _brought(name, kwargs_json, folder)
    own = brought.preset
    preset = merge([DEFAULTS, *env_layers(name, pipeline), *own_layers(brought)]).values
    length, repeat = (
        _checked(key, key, preset[key] if value is None else value)
        for key, value in (("episode_length", episode_length), ("action_repeat", action_repeat))
    )
    spec = EnvSpec(
        env_names.anchored(name),
        pipeline,
        repeat,
        kwargs_json,
        domain_randomization=randomised,
        folder=folder,
        randomiser=domain_randomizer and reference.anchored("domain_randomizer", domain_randomizer),
        actor_obs=_checked("actor_obs", "actor_obs", actor_obs or own.get("actor_obs", ())),
        critic_obs=_checked("critic_obs", "critic_obs", critic_obs or own.get("critic_obs", ())),
        physics="mjx" if stock_mjx else "sf_brax",
        contact_budget=_checked("contact_budget", "contact_budget", contact_budget),
        accepts_differences=accept_physics_differences,
    )
    envs = open_envs(
        with_task(checked(spec), brought.task),
        _checked("engine", "env_engine", engine),
        _checked("num_envs", "env_agents", num_envs),
        length,
        _device(device),
        Threads(usable_cores(), steady=False),
    )
    return BraxVectorEnv(envs)
