"""The presets say how APPO learns each env. A module names another's tables, and imports none."""

from collections.abc import Iterable

from sf_brax.envs.registry import source_of
from sf_brax.envs.source import Brought
from sf_brax.settings.merge import Layer
from sf_brax.settings.presets import brax, common, playground, tasks
from sf_brax.settings.presets.preset import Preset

_MODULES = common, brax, playground, tasks
TABLES = {name: table for module in _MODULES for name, table in module.TABLES.items()}
PRESETS = {name: preset for module in _MODULES for name, preset in module.PRESETS.items()}


def preset_of(env: str, pipeline: str) -> Preset:
    """Return the most specific one: the env's on that pipeline, the env's, or its family's."""
    keys = f"{env} on {pipeline}", env, source_of(env).family
    return next((PRESETS[key] for key in keys if key in PRESETS), Preset())


def table_layers(names: Iterable[str]) -> list[Layer]:
    return [Layer(f"the preset {name!r}", TABLES[name]) for name in names]


def env_layers(env: str, pipeline: str, preset: str = "tuned") -> list[Layer]:
    tables = preset_of(env, pipeline)
    return table_layers(tables.tuned if preset == "tuned" else tables.reference)


def own_layers(brought: Brought) -> list[Layer]:
    return [*table_layers(brought.tables), Layer("the env's own preset", brought.preset)]
