"""These are the sources of envs. A new one is a file in `sources/`, and a line here."""

from sf_brax.envs.source import Source
from sf_brax.envs.sources.brax.source import Brax
from sf_brax.envs.sources.gymnasium.source import Gymnasium
from sf_brax.envs.sources.own.source import Own
from sf_brax.envs.sources.playground.source import Playground
from sf_brax.envs.sources.tasks.source import BuiltInTask
from sf_brax.tasks.kinds import KINDS

SOURCES: tuple[Source, ...] = (
    Brax(),
    Playground(),
    Own(),
    *map(BuiltInTask, KINDS),
    Gymnasium(),
)


def source_of(name: str) -> Source:
    """Return the last source that claims a name. `check_env_name` refuses a name that none does."""
    return next((source for source in reversed(SOURCES) if source.claims(name)), SOURCES[0])


def built_in_names() -> list[str]:
    return [name for source in SOURCES for name in source.names]


def default_pipeline(name: str) -> str:
    return source_of(name).default_pipeline(name)
