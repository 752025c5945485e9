"""`resolve` lists the layers of a run's settings, and merges them once. Later layers win."""

import json
import re
import secrets
from collections.abc import Callable, Sequence
from datetime import datetime

from sf_brax.config.registry import APPO
from sf_brax.config.settings import OPTIONS, TYPED, Config, Values, workers_per_policy
from sf_brax.envs.arguments import dotted
from sf_brax.envs.names import check_env_name
from sf_brax.envs.own_presets import preset_spec
from sf_brax.envs.registry import default_pipeline, source_of
from sf_brax.envs.source import Brought
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError
from sf_brax.hardware.devices import has_gpu
from sf_brax.settings import presets
from sf_brax.settings.algorithm import (
    AlgorithmSpec,
    all_specs,
    choose_algorithm,
    refuse_other_flags,
    stored_spec,
)
from sf_brax.settings.merge import DEFAULTS, Layer, Merged, merge
from sf_brax.settings.places import env_place, run_location
from sf_brax.settings.saved import LEARNING, SavedConfig

Bring = Callable[[EnvSpec], Brought]  # reads the preset of a user's env
_CURRICULUM = "env_schedule", "save_best_after"


def resolve(
    typed: Values,
    saved: SavedConfig | None = None,
    bring: Bring = lambda spec: Brought({}),
    other_runs: Sequence[Layer] = (),
) -> Config:
    """`typed` holds checked flags. `other_runs` come from the runs that those name."""
    commanded = [*other_runs, Layer(TYPED, typed)]
    given = merge(commanded).values
    inherited = [saved.inherited(given)] if saved else []
    # These layers also choose the presets that lie below them.
    location, asked = run_location(typed), merge([*inherited, *commanded]).values
    if "env" not in asked:
        raise UsageError("--env is needed, since there is no such experiment to resume.")
    check_env_name(env := asked["env"])
    place = env_place(given, asked)
    asked = {"preset": "tuned", "pipeline": default_pipeline(env), **asked, **place}
    # A run that lacks a setting is older than it, and was trained as the default has it.
    has_presets = not saved or saved.changes_preset(given)
    own = _own_layers(asked, bring) if has_presets else []
    brought = merge(own).values
    spec = choose_algorithm(asked, saved.values.get("algo", APPO) if saved else brought.get("algo"))
    refuse_other_flags(spec, typed)

    preset_layers = [
        *_for(spec, APPO, [_adapted(x, spec, asked) for x in _built_in_layers(asked)]),
        *_algorithm_layers(spec, asked),
        *_for(spec, stored_spec(brought).name, own),
    ]
    merged = merge([DEFAULTS, *(preset_layers if has_presets else []), *inherited, *commanded])
    merged.derive({**location, **place, "pipeline": asked["pipeline"]}, DEFAULTS.origin)
    merged.derive({"algo": spec.name})
    merged.derive(_identity(merged.values, is_new=not saved), "a random draw")
    merged.derive(_batch_sizes(spec, merged, saved, brought))
    return Config.from_values(*merged)


def _is_kin(spec: AlgorithmSpec, tuned_for: str) -> bool:
    return tuned_for in (spec.name, *spec.borrows)


def _for(spec: AlgorithmSpec, tuned_for: str, layers: list[Layer]) -> list[Layer]:
    """Of a preset that was tuned for another algorithm, only what defines the task carries over."""
    return layers if _is_kin(spec, tuned_for) else [layer.without(LEARNING) for layer in layers]


def _adapted(layer: Layer, spec: AlgorithmSpec, asked: Values) -> Layer:
    """A built-in preset gives way to what the user asked for."""
    has_our_engine = asked.get("engine") != "sample_factory"
    if not has_our_engine:
        layer = layer.without(k for k in LEARNING if OPTIONS[k].in_sample_factory == "refused")
    if "env_schedule" in layer.values and not (has_our_engine and _is_kin(spec, APPO)):
        layer = layer.without(_CURRICULUM)
    values = dict(layer.values)
    if "env_schedule" in values:
        values["env_schedule"] = _sparing(values["env_schedule"], asked.get("env_kwargs", "{}"))
    if 0 < values.get("max_stddev", 0) < asked.get("initial_stddev", 0):
        values["max_stddev"] = asked["initial_stddev"]
    return Layer(layer.origin, values)


def _sparing(schedule: str, kwargs: str) -> str:
    """A parameter that the user has set stays in the schedule only if its points are factors."""
    given = dotted(json.loads(kwargs))
    kept = {
        name: points
        for name, points in json.loads(schedule).items()
        if name not in given or all(isinstance(value, str) for _, value in points)
    }
    return json.dumps(kept, sort_keys=True)


def _is_on_gpu(asked: Values) -> bool:
    device = asked.get("device", "auto")
    return bool(device == "gpu" or (device == "auto" and has_gpu()))


def _built_in_layers(asked: Values) -> list[Layer]:
    layers = presets.env_layers(asked["env"], asked["pipeline"], asked["preset"])
    names = presets.preset_of(asked["env"], asked["pipeline"]).gpu
    if names and asked["preset"] == "tuned" and _is_on_gpu(asked):
        return [*layers, *presets.table_layers(names)]
    return layers


def _algorithm_layers(spec: AlgorithmSpec, asked: Values) -> list[Layer]:
    names = ["reference"]
    if asked["preset"] == "tuned":
        kind = presets.preset_of(asked["env"], asked["pipeline"]).kind
        names += ["tuned", kind, asked["env"]]
        if (for_gpu := f"{kind or 'tuned'}_on_gpu") in spec.presets and _is_on_gpu(asked):
            names.append(for_gpu)
    tables = [Layer(f"{spec.name}'s preset {x!r}", spec.presets.get(x, {})) for x in names]
    return [Layer(spec.name, spec.required), *tables]


def _own_layers(asked: Values, bring: Bring) -> list[Layer]:
    """Under another preset, a user's env still says what its task is."""
    if not source_of(asked["env"]).is_users_code:
        return []
    spec = preset_spec(asked["env"], asked.get("env_kwargs", "{}"), asked.get("env_folder", ""))
    layers = presets.own_layers(brought := bring(spec))
    if brought.gpu_preset and _is_on_gpu(asked):
        layers.append(Layer("the env's own preset for a GPU", brought.gpu_preset))
    return layers if asked["preset"] == "tuned" else [layer.without(LEARNING) for layer in layers]


def set_by_presets() -> set[str]:
    """Return the flags whose defaults some built-in preset replaces."""
    tables = [*presets.TABLES.values()]
    tables += [table for spec in all_specs() for table in (spec.required, *spec.presets.values())]
    return {"pipeline", "symmetry", "action_gain"}.union(*tables)


def _identity(values: Values, is_new: bool) -> Values:
    """Draw the seed and the ids that the run lacks."""
    drawn: dict[str, int | str] = {}
    if values["seed"] is None:
        drawn["seed"] = secrets.randbelow(2**31)
    if is_new and not values["run_id"]:
        drawn["run_id"] = secrets.token_hex(8)
    if values["with_wandb"] and not values["wandb_unique_id"]:
        # This is Sample Factory's form, within the characters and the length that wandb allows.
        name = re.sub(r"[^\w.-]", "_", values["experiment"], flags=re.ASCII)[-40:]
        drawn["wandb_unique_id"] = f"{name}_{datetime.now():%Y%m%d_%H%M%S_%f}"
    return drawn


def _batch_sizes(
    spec: AlgorithmSpec, merged: Merged, saved: SavedConfig | None, brought: Values
) -> Values:
    """The sizes that the user did not choose follow the agents."""
    values, origins = merged
    chosen = {name for name in origins if origins[name] == TYPED}
    if "batch_size" in brought and "num_batches_per_epoch" not in {*brought, *chosen}:
        chosen.add("batch_size")
    workers = workers_per_policy(values["num_workers"], values["num_policies"])
    samples = workers * values["env_agents"] * values["rollout"]
    return spec.batch_sizes(values, samples, chosen.union(saved.typed if saved else ()))
