"""What a stored config means, whatever today's presets say."""

import json
import logging
from types import SimpleNamespace

import pytest

from sf_brax import extras
from sf_brax.config.settings import OPTIONS
from sf_brax.envs.registry import default_pipeline
from sf_brax.runs import config_file
from sf_brax.settings.merge import merge
from sf_brax.settings.presets import env_layers
from sf_brax.settings.resolve import resolve
from sf_brax.tools.hub.safe_config import safe_config
from sf_brax.tools.sample_factory import launch

ENVS = ["walker2d", "humanoid", "CheetahRun", "Go1JoystickFlatTerrain", "gymnasium:CartPole-v1"]
DERIVED = {"batch_size", "num_batches_per_epoch"}


def stored(env):
    return config_file.document(resolve({"env": env}), "", ["env"])


def resumed(folder, document, **typed):
    (folder / "config.json").write_text(json.dumps(document))
    return resolve({"experiment": "a", **typed}, config_file.read(folder)).to_json_values()


@pytest.mark.parametrize("env", ENVS)
def test_a_setting_that_the_file_lacks_takes_its_default(tmp_path, env):
    document, preset = stored(env), merge(env_layers(env, default_pipeline(env))).values
    changed = [name for name in preset.keys() - DERIVED if preset[name] != OPTIONS[name].default]
    assert changed
    for name in changed:
        older = {key: value for key, value in document.items() if key != name}
        for typed in ({}, {"preset": "tuned"}):
            assert OPTIONS[name].parse(resumed(tmp_path, older, **typed)[name]) == (
                OPTIONS[name].default
            )


def test_another_preset_that_is_typed_still_applies(tmp_path):
    older = config_file.document(resolve({"env": "walker2d", "preset": "reference"}), "", [])
    del older["gamma"]
    assert resumed(tmp_path, older, preset="tuned")["gamma"] == stored("walker2d")["gamma"]


def test_sample_factorys_config_takes_only_the_envs_sizes_from_the_preset(tmp_path):
    env = "gymnasium:CartPole-v1"
    values, ours = resumed(tmp_path, {"algo": "APPO", "env": env}), stored(env)
    for name in ("env_agents", "episode_length"):
        assert values[name] == ours[name] != OPTIONS[name].default
    assert values["gamma"] == OPTIONS["gamma"].default != ours["gamma"]


def test_what_a_download_may_not_set_comes_from_the_preset(tmp_path):
    document, name = stored("Go1JoystickFlatTerrain"), "heartbeat_reporting_interval"
    download = safe_config(json.dumps(document | {name: 0.001}).encode(), {})
    assert resumed(tmp_path, download)[name] == document[name] != OPTIONS[name].default


@pytest.mark.parametrize(
    ("typed", "warns"),
    [
        ({"env": "ant"}, False),
        ({"env": "ant", "max_stddev": 2.0}, True),
        ({"env": "CheetahRun"}, True),
        ({"env": "CheetahRun", "max_stddev": 0.0}, False),
    ],
)
def test_sample_factorys_engine_says_that_it_has_no_bound(typed, warns, monkeypatch, caplog):
    monkeypatch.setattr(extras, "require", lambda *names: None)
    typed = typed | {"engine": "sample_factory"}
    plan = SimpleNamespace(config=resolve(typed), policies=(), rank=None)
    with caplog.at_level(logging.WARNING):
        launch.check(plan, is_watched=False)
    assert ("--max_stddev" in caplog.text) == warns
