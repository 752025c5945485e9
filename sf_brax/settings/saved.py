"""A resume inherits the settings of the experiment's `config.json`."""

import operator
from dataclasses import dataclass

from sf_brax.config.settings import OPTIONS, Values
from sf_brax.envs import names as env_names
from sf_brax.errors import UsageError
from sf_brax.settings.algorithm import changes_policy, stored_spec
from sf_brax.settings.merge import Layer

ORIGIN = "the run's config.json"
LEARNING = frozenset(name for name, option in OPTIONS.items() if option.learning)
_NEVER_INHERITED = frozenset(name for name, option in OPTIONS.items() if option.once)


@dataclass(frozen=True)
class SavedConfig:
    values: Values
    typed: frozenset[str]  # the flags of all the run's commands

    def changes_preset(self, given: Values) -> bool:
        return "preset" in given and given["preset"] != self.values.get("preset")

    def inherited(self, given: Values) -> Layer:
        """Return what goes on, and refuse a change of what cannot change."""
        for name, is_same in (("env", env_names.continues), ("pipeline", operator.eq)):
            if name in given and not is_same(self.values.get(name, given[name]), given[name]):
                raise UsageError(
                    f"This experiment was trained with --{name}={self.values[name]}, so it cannot "
                    f"go on with --{name}={given[name]}. Choose another --experiment, with "
                    "--init_from to keep the weights, or pass --restart_behavior=restart."
                )
        if changes_policy(self.values, given):
            raise UsageError(
                f"This experiment was trained with --algo={stored_spec(self.values).name}, so it "
                f"cannot go on with --algo={given['algo']}. Choose another --experiment, or pass "
                "--restart_behavior=restart."
            )
        layer = Layer(ORIGIN, self.values).without(_NEVER_INHERITED)
        return layer.without(LEARNING) if self.changes_preset(given) else layer


def changed_settings(earlier: Values, now: Values) -> str:
    """List the changes for the log, without the settings that hold for one start only."""
    names = [name for name in now if name in earlier and name not in _NEVER_INHERITED]
    changed = [name for name in names if earlier[name] != now[name]]
    return ", ".join(f"{name} {earlier[name]} -> {now[name]}" for name in changed)
