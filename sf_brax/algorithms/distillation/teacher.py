"""A student takes its env and its model's settings from its teacher's run, and must fit it."""

import json
from typing import Any

from sf_brax.config.env_settings import EnvSettings
from sf_brax.config.learning import ModelSettings
from sf_brax.config.option import options_of
from sf_brax.config.registry import APPO
from sf_brax.config.settings import Config, Values
from sf_brax.envs import names as env_names
from sf_brax.envs.arguments import dotted, merged
from sf_brax.envs.groups import PRIVILEGED, STATE
from sf_brax.envs.shape import PROGRESS, EnvShape, Observed
from sf_brax.errors import UsageError
from sf_brax.nn.layout import policy_size
from sf_brax.nn.widening import recorded_shape, sides
from sf_brax.runs import task_files
from sf_brax.runs.checkpoint_files import Found
from sf_brax.runs.source_run import SourceRun
from sf_brax.settings.algorithm import ACTOR_CRITIC, stored_spec
from sf_brax.settings.merge import Layer
from sf_brax.settings.saved import SavedConfig

_OWN = ("env_agents", "env_schedule", "actor_obs", "critic_obs")
_SHARE, _LEAST_FRAMES = 4, 200_000  # a student gets a quarter of its teacher's frames
# Its critic learns nothing, and its noise only widens the states that it is taught in.
_STUDENT = {
    "critic_mlp_layers": (16,),
    "initial_stddev": 0.2,
    "lr_schedule": "constant",
    "learning_rate": 2e-3,
    "save_best_after": 0,
}


class Teacher(SourceRun):
    def __init__(self, algo: str, found: Found, saved: SavedConfig | None) -> None:
        if not saved or "sizes" not in found.contents.own:
            raise UsageError(
                f"--teacher needs a whole run of sf_brax's, with its config.json, and {found.path} "
                "is not in one. Resume that run once with sf_brax."
            )
        for name in ("use_rnn", "custom_encoder"):
            if saved.values.get(name):
                raise UsageError(f"A teacher cannot have --{name}. Train one without it.")
        if (spec := stored_spec(saved.values)).policy != ACTOR_CRITIC:
            raise UsageError(f"A teacher cannot have --algo={spec.name}. Train one with {APPO}.")
        self._algo, self.found, self.values = algo, found, saved.values
        self.shape = recorded_shape(found.contents.own)
        self.model_settings = self._settings(ModelSettings)
        # The student keeps the task for good, whatever becomes of the files.
        record = task_files.recorded(found, self.values["env"])
        self.task = record and record.with_changes(files={})

    def _env_values(self, typed: Values) -> dict[str, str]:
        """What the teacher's schedule or population had reached stays, unless it is typed."""
        given, planned = (json.loads(typed.get(k, "{}")) for k in ("env_kwargs", "env_schedule"))
        kwargs = task_files.kwargs_of(self.task, self.values.get("env_kwargs", "{}"))
        reached = self.found.without_parameters({*dotted(given), *PROGRESS}).contents.own
        held = {k: [[0, x if x[1:] else x[0]]] for k, x in reached.get("parameters", {}).items()}
        values = {"env_kwargs": merged(kwargs, given), "env_schedule": held | dotted(planned)}
        return {name: json.dumps(value, sort_keys=True) for name, value in values.items()}

    def _settings(self, group: Any) -> dict[str, Any]:
        return {name: self.values.get(name, x.default) for name, x in options_of(group).items()}

    def settings(self, typed: Values) -> tuple[Layer, Values]:
        env = {k: x for k, x in self._settings(EnvSettings).items() if k not in _OWN}
        if not env_names.may_be_same(env["env"], typed.get("env", env["env"])):
            raise UsageError(f"The teacher was trained on {env['env']}, not {typed['env']}.")
        if typed.get("algo", self._algo) != self._algo or typed.get("init_from"):
            raise UsageError("--teacher starts a student. Leave out --algo and --init_from.")
        groups, others = self.shape.groups()
        if list(typed.get("critic_obs", groups)) != groups:
            raise UsageError("The teacher takes the critic's place. Leave out --critic_obs.")
        has_plain = STATE in groups + others or PRIVILEGED in groups
        frames = max(self.found.contents.env_steps // _SHARE, _LEAST_FRAMES)
        own = {
            "algo": self._algo,
            "actor_obs": (STATE,) if has_plain else tuple(groups),
            "critic_obs": tuple(groups),
            "train_for_env_steps": frames,
            "anneal_half_life": typed.get("train_for_env_steps", frames) // 4,
        }
        combined = self._env_values(typed)
        layer = Layer("the teacher", env | self.model_settings | _STUDENT | own | combined)
        return layer, {name: combined.get(name, value) for name, value in typed.items()}

    def check(self, config: Config, shape: EnvShape) -> None:
        def words(side: list[tuple[Observed, int]]) -> str:
            return ", ".join(f"{entry} ({entry.size})" for entry, _ in side)

        if (then := words(sides(self.shape)[0])) != (now := words(sides(shape)[1])):
            raise UsageError(
                f"The teacher observed {then}, and this env would show it {now}. Keep the "
                "--env_kwargs that shape those."
            )
        models = (ModelSettings(**self.model_settings), self.shape), (config.model, shape)
        if len({policy_size(model, x.action_size, x.choices) for model, x in models}) > 1:
            raise UsageError("A student needs its teacher's actions, and its --adaptive_stddev.")
