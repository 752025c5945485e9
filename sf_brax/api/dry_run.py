"""A dry run checks a command, and lists its settings. It compiles nothing, and writes nothing."""

import collections
import json
from collections.abc import Callable, Iterator
from typing import Any

from sf_brax.config.settings import Values
from sf_brax.envs.arguments import dotted
from sf_brax.envs.specify import env_spec
from sf_brax.errors import UsageError, printable, suggestion
from sf_brax.runs import settings_file
from sf_brax.settings import in_force
from sf_brax.settings.in_force import Section, Setting
from sf_brax.settings.validate import warn_of_idle_flags
from sf_brax.supervisor.plan import Plan, planned
from sf_brax.supervisor.preflight import env_defaults

_TITLES = {
    in_force.FLAGS: "Flags",
    in_force.ENV: "The env's settings, which --env_kwargs changes",
    in_force.ROBOT: "The robot's settings, which --env_kwargs changes",
    in_force.SCHEDULE: "Schedules, as [frames, value]",
}
_VALUE_COLUMNS = 24


def _shown(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, float):
        return repr(float(f"{value:.6g}"))
    return value if isinstance(value, str) and value else json.dumps(value)


def _by_setting(robot: Section) -> Section:
    """A setting that is alike for all joints takes one line."""
    groups = collections.defaultdict[str, Section](dict)
    for name, setting in robot.items():
        groups[".".join(name.split(".")[:2])][name] = setting
    section = Section()
    for name, members in groups.items():
        first, *others = members.values()
        section |= {f"{name}.*": first} if others and all(x == first for x in others) else members
    return section


def _lines(section: Section, scheduled: Section) -> Iterator[str]:
    def origin(name: str, setting: Setting) -> str:
        when = ", at an earlier start" if setting.is_kept else ""
        return setting.origin + when + ("; see Schedules" if name in scheduled else "")

    width = max(map(len, section))
    for name, x in section.items():
        yield printable(
            f"  {name:<{width}}  {_shown(x.value):<{_VALUE_COLUMNS}}  {origin(name, x)}"
        )


def _outcome(plan: Plan) -> str:
    config, frames = plan.config, min(policy.env_steps for policy in plan.policies)
    if frames > config.run.train_for_env_steps:
        return f"{config.folder} is finished, at {frames:,} frames."
    start = f"resume {config.folder} at frame {frames:,}" if frames else f"start {config.folder}"
    return f"It would {start}, on {'a GPU' if plan.on_gpu else 'the CPU'}."


def _check_schedules(settings: in_force.InForce, defaults: Values) -> None:
    """Whether a setting can change at run time is known only once the env is traced."""
    known = {*dotted(defaults), *settings[in_force.ENV]}
    for name in sorted(settings[in_force.SCHEDULE].keys() - known):
        raise UsageError(f"--env_schedule: the env has no {name!r}.{suggestion(name, known)}")


def dry_run(typed: Values, go_on: Callable[[], bool]) -> str:
    """Return the text to print, which is empty if the run is called off."""
    if typed.get("load_from_hub"):
        raise UsageError("--load_from_hub writes its download, so it excludes --dry_run.")
    with planned(typed, "", None, go_on, is_dry=True) as (plan, _):
        config = plan.config
    warn_of_idle_flags(config)
    patience = config.report.heartbeat_reporting_interval
    defaults = {} if config.env.task else env_defaults(env_spec(config.env), patience, go_on)
    if not go_on():
        return ""
    settings = in_force.in_force(config, defaults, settings_file.earlier(config))
    _check_schedules(settings, defaults)
    settings[in_force.ROBOT] = _by_setting(settings[in_force.ROBOT])
    lines = []
    for title, section in settings.items():
        scheduled = settings[in_force.SCHEDULE] if title == in_force.ENV else {}
        lines += [_TITLES[title], *_lines(section, scheduled), ""] if section else []
    return "\n".join([*lines, f"This was a dry run. {printable(_outcome(plan))}"])
