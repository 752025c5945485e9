"""An env's source checks its settings, and makes them a spec."""

import json
from dataclasses import replace

from sf_brax.config.env_settings import EnvSettings
from sf_brax.config.task_record import TaskRecord
from sf_brax.envs.arguments import dotted
from sf_brax.envs.names import check_env_name
from sf_brax.envs.registry import source_of
from sf_brax.envs.sources import configs
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError, suggestion
from sf_brax.tasks import records


def checked(spec: EnvSpec) -> EnvSpec:
    check_env_name(spec.name)
    source = source_of(spec.name)
    if spec.pipeline not in (known := source.pipelines(spec.name)):
        raise UsageError(
            f"{spec.name} has no pipeline {spec.pipeline!r}.{suggestion(spec.pipeline, known)} "
            f"It runs on {', '.join(known)}."
        )
    source.check(spec)
    return spec


def with_task(spec: EnvSpec, record: TaskRecord | None) -> EnvSpec:
    """Add the record's settings to the kwargs, so that an edited weight needs no new trace."""
    if not (record and record.settings):
        return replace(spec, task=record)
    given = dotted(spec.kwargs)
    of_scene = records.scene_changes(record, given) if record.scene else records.of_scene(given)
    others = {name: x for name, x in given.items() if not records.shapes_scene(name)}
    known = configs.checked(spec.short_name, others, record.settings)
    kwargs = records.settings_of(record, known) | of_scene
    return checked(replace(spec, kwargs_json=json.dumps(kwargs, sort_keys=True), task=record))


def env_spec(settings: EnvSettings) -> EnvSpec:
    spec = EnvSpec(
        settings.env,
        settings.pipeline,
        settings.action_repeat,
        source_of(settings.env).arguments(settings),
        settings.clamp_actions,
        settings.clamp_rew_obs,
        settings.domain_randomization,
        folder=settings.env_folder,
        physics=settings.physics,
        contact_budget=settings.contact_budget,
        actor_obs=settings.actor_obs,
        critic_obs=settings.critic_obs,
        randomiser=settings.domain_randomizer,
        action_gain=settings.action_gain,
        accepts_differences=settings.accept_physics_differences,
    )
    return with_task(checked(spec), settings.task)
