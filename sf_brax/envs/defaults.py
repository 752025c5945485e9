"""An env's source tells the defaults of its arguments before it builds the env."""

import contextlib
from collections.abc import Mapping
from typing import Any, NoReturn

from sf_brax.envs.arguments import Constants
from sf_brax.envs.libraries import quiet
from sf_brax.envs.registry import source_of
from sf_brax.envs.source import JaxSource
from sf_brax.envs.spec import EnvSpec


class _Told(BaseException):
    """This is no error, so no source may catch it."""


class _Asking(Constants):
    def arguments(self, defaults: Mapping[str, Any], given: Mapping[str, Any]) -> NoReturn:
        self.defaults = defaults
        raise _Told


def defaults_of(spec: EnvSpec) -> Mapping[str, Any]:
    """Import the env, and have its source check the given arguments. Nothing is traced."""
    source, asking = source_of(spec.name), _Asking()
    assert isinstance(source, JaxSource)
    source.import_libraries()
    with contextlib.suppress(_Told), quiet():
        source.load(spec, asking)
    return asking.defaults
