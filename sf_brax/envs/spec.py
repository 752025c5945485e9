"""Which simulation to run: everything that shapes an env's kernel."""

from __future__ import annotations

import json
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from sf_brax.config.env_settings import OWN_PIPELINE, EnvSettings
from sf_brax.config.task_record import TaskRecord
from sf_brax.envs.arguments import dotted, is_numeric
from sf_brax.envs.sources import configs
from sf_brax.errors import UsageError, suggestion
from sf_brax.tasks import records

if TYPE_CHECKING:
    from sf_brax.envs.source import Source


def _checked_source(name: str) -> Source:
    from sf_brax.envs import names, registry  # their sources import this module

    names.check_env_name(name)
    return registry.source_of(name)


@dataclass(frozen=True)
class EnvSpec:
    name: str
    pipeline: str
    action_repeat: int = 1
    kwargs_json: str = "{}"
    clamp_actions: bool = False
    clamp_rew_obs: bool = False
    domain_randomization: bool = False
    _: KW_ONLY
    folder: str = ""  # where a user's code is imported and built
    physics: str = "sf_brax"
    contact_budget: int = 0
    actor_obs: tuple[str, ...] = ()
    critic_obs: tuple[str, ...] = ()
    randomiser: str = ""  # the user's, as `file.py:function`
    action_gain: tuple[float, ...] = ()
    task: TaskRecord | None = None
    accepts_differences: bool = field(default=False, repr=False)  # it shapes no kernel

    def __post_init__(self) -> None:
        if self.pipeline not in (known := self.source.pipelines(self.name)):
            raise UsageError(
                f"{self.name} has no pipeline {self.pipeline!r}.{suggestion(self.pipeline, known)} "
                f"It runs on {', '.join(known)}."
            )
        self.source.check(self)

    @classmethod
    def of(cls, settings: EnvSettings) -> EnvSpec:
        spec = cls(
            settings.env,
            settings.pipeline,
            settings.action_repeat,
            _checked_source(settings.env).arguments(settings),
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
        return spec.with_task(settings.task)

    def with_task(self, record: TaskRecord | None) -> EnvSpec:
        """The record's settings join the kwargs, so that an edited weight needs no new trace."""
        if not (record and record.settings):
            return replace(self, task=record)
        given = dotted(self.kwargs)
        of_scene = records.scene_changes(record, given) if record.scene else records.of_scene(given)
        others = {name: x for name, x in given.items() if not records.shapes_scene(name)}
        checked = configs.checked(self.short_name, others, record.settings)
        kwargs = records.settings_of(record, checked) | of_scene
        return replace(self, kwargs_json=json.dumps(kwargs, sort_keys=True), task=record)

    @property
    def source(self) -> Source:
        return _checked_source(self.name)

    @property
    def kwargs(self) -> dict[str, Any]:
        return dict(json.loads(self.kwargs_json))

    def without_numbers(self) -> EnvSpec:
        """What the specs that might share a kernel have in common."""
        rest = {name: x for name, x in dotted(self.kwargs).items() if not is_numeric(x)}
        return replace(self, kwargs_json=json.dumps(rest, sort_keys=True))

    @property
    def reads_users_files(self) -> bool:
        """Those are noted as it loads, and its kernel follows them."""
        return bool(self.randomiser) or self.source.is_users_code

    @property
    def short_name(self) -> str:
        from sf_brax.envs import names

        return names.short_name(self.name)

    def __str__(self) -> str:
        on = "" if self.pipeline == OWN_PIPELINE else f" on {self.pipeline}"
        return f"{self.short_name}{on}"
