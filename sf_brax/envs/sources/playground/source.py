"""This source knows MuJoCo Playground's envs without importing JAX."""

import json
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sf_brax import extras
from sf_brax.config.env_settings import EnvSettings
from sf_brax.envs.arguments import Constants
from sf_brax.envs.source import JaxSource, refuse_backend
from sf_brax.envs.sources.playground import assets, loading
from sf_brax.envs.sources.playground.table import PUBLISHED
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError

# These count their own steps, against the episode length in their config.
READ_EPISODE_LENGTH = ("AlohaHandOver", "PandaPickCubeCartesian")


def _paragraph(title: str, names: Iterable[str]) -> str:
    indent = " " * 4
    text = textwrap.fill(
        " ".join(sorted(names)), 100, initial_indent=indent, subsequent_indent=indent
    )
    return f"  {title}\n{text}"


class Playground(JaxSource):
    origin = "MuJoCo Playground's"
    names = tuple(PUBLISHED)

    def pipelines(self, name: str) -> tuple[str, ...]:
        return "mjx", "warp"

    def arguments(self, settings: EnvSettings) -> str:
        kwargs = json.loads(settings.env_kwargs)
        if "episode_length" in kwargs:
            raise UsageError("Set the time limit with --episode_length, not in --env_kwargs.")
        if settings.domain_randomization and not PUBLISHED[settings.env].randomised:
            raise UsageError(
                f"Playground has no domain randomization for {settings.env}. It has for "
                f"{', '.join(name for name, env in PUBLISHED.items() if env.randomised)}."
            )
        if settings.env in READ_EPISODE_LENGTH:
            return json.dumps(kwargs | {"episode_length": settings.episode_length}, sort_keys=True)
        return settings.env_kwargs

    def check(self, spec: EnvSpec) -> None:
        refuse_backend(spec)

    def listing(self) -> str:
        lines = ["MuJoCo Playground, on mjx, or with a GPU also on warp"]
        try:
            extras.require("playground", "Each")
        except UsageError as error:
            lines.append(f"  {error}")
        robots = {name for name, env in PUBLISHED.items() if env.assets}
        with_files = {x for x in robots if set(PUBLISHED[x].assets) - assets.VISUAL_ONLY.keys()}
        from_menagerie = f"Robots that need MuJoCo Menagerie's files, in ${assets.VARIABLE}"
        lines += [
            _paragraph("The control suite", set(self.names) - robots),
            _paragraph("Robots", robots - with_files),
            _paragraph(from_menagerie, with_files),
        ]
        return "\n".join(lines)

    def files(self, spec: EnvSpec) -> list[Path]:
        files: list[Path] = []
        if package := assets.package_folder():
            files += [
                path
                for kind in ("*.py", "*.xml", "hfield*")
                for path in package.glob(f"_src/**/{kind}")
            ]
        if menagerie := assets.find(spec.name):
            for robot in set(PUBLISHED[spec.name].assets) - assets.VISUAL_ONLY.keys():
                files += filter(Path.is_file, (menagerie / robot).rglob("*"))
        return files

    def load(self, spec: EnvSpec, inputs: Constants) -> Any:
        return loading.load(spec, inputs)
