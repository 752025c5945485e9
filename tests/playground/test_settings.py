"""Our names and presets against the installed Playground, and the checks of its settings."""

import contextlib
import inspect
import json
import subprocess
import sys

import pytest
from brax.training.agents.ppo import networks, train
from mujoco_playground import dm_control_suite, locomotion, manipulation, registry
from mujoco_playground.config import dm_control_suite_params, locomotion_params, manipulation_params

from sf_brax import extras
from sf_brax.config.settings import OPTIONS
from sf_brax.envs.schedule import points_of
from sf_brax.envs.sources.playground import loading
from sf_brax.envs.sources.playground.source import Playground
from sf_brax.envs.spec import EnvSpec
from sf_brax.envs.specify import env_spec
from sf_brax.errors import UsageError
from sf_brax.runs import config_file
from sf_brax.settings.merge import merge
from sf_brax.settings.presets import env_layers
from sf_brax.settings.resolve import resolve
from sf_brax.settings.saved import SavedConfig
from sf_brax.settings.validate import validate

G1 = "G1JoystickFlatTerrain"
PARAMS = {
    name: params
    for suite, params in [
        (dm_control_suite, dm_control_suite_params),
        (locomotion, locomotion_params),
        (manipulation, manipulation_params),
    ]
    for name in suite.ALL_ENVS
}


def published(name):
    given = PARAMS[name].brax_ppo_config(name).to_dict()
    functions = train.train, networks.make_ppo_networks
    defaults = {k: p.default for f in functions for k, p in inspect.signature(f).parameters.items()}
    return defaults | given | given.get("network_factory", {})


def spec(name, kwargs):
    return EnvSpec(name, "mjx", kwargs_json=json.dumps(kwargs))


def test_the_names_are_the_registrys():
    assert sorted(Playground.names) == sorted(registry.ALL_ENVS)


@pytest.mark.parametrize("preset", ["reference", "tuned"])
@pytest.mark.parametrize("name", registry.ALL_ENVS)
def test_presets_follow_the_published_settings(name, preset):
    theirs, config = published(name), resolve({"env": name, "preset": preset})
    validate(config)
    assert merge(env_layers(name, "mjx", preset)).values.keys() <= OPTIONS.keys()
    expected = {
        "train_for_env_steps": theirs["num_timesteps"],
        "episode_length": theirs["episode_length"],
        "action_repeat": theirs["action_repeat"],
        "domain_randomization": registry.get_domain_randomizer(name) is not None,
        "clamp_actions": True,
        "pipeline": "mjx",
    }
    if preset == "reference":
        expected |= {
            "symmetry": False,
            "with_soap": False,
            "anneal_half_life": 0,
            "env_schedule": {},
            "env_agents": theirs["num_envs"],
            "batch_size": theirs["batch_size"] * theirs["unroll_length"],
            "num_batches_per_epoch": theirs["num_minibatches"],
            "num_epochs": theirs["num_updates_per_batch"],
            "gamma": theirs["discounting"],
            "gae_lambda": theirs["gae_lambda"],
            "reward_scale": theirs["reward_scaling"],
            "learning_rate": theirs["learning_rate"],
            "exploration_loss_coeff": theirs["entropy_cost"],
            "ppo_clip_ratio": theirs["clipping_epsilon"],
            "max_grad_norm": theirs["max_grad_norm"] or 0,
            "normalize_input": theirs["normalize_observations"],
            "encoder_mlp_layers": tuple(theirs["policy_hidden_layer_sizes"]),
            "critic_mlp_layers": tuple(theirs["value_hidden_layer_sizes"]),
            "actor_critic_share_weights": False,
        }
        assert config.batch.rollout % theirs["unroll_length"] == 0
    elif name == "G1JoystickRoughTerrain":
        expected["train_for_env_steps"] = 150_000_000
    ours = config.to_json_values()
    assert {key: ours[key] for key in expected} == expected


@pytest.mark.parametrize("name", [*locomotion.ALL_ENVS, *manipulation.ALL_ENVS])
def test_a_robots_preset_suits_the_device_and_its_curriculum_ends_at_the_task(name, monkeypatch):
    cpu, gpu = (resolve({"env": name, "device": device, "seed": 0}) for device in ("cpu", "gpu"))
    assert gpu.env.env_agents >= 4 * cpu.env.env_agents
    assert gpu.model == cpu.model
    for has_gpu, config in ((False, cpu), (True, gpu)):
        validate(config)
        monkeypatch.setattr("sf_brax.settings.resolve.has_gpu", lambda has_gpu=has_gpu: has_gpu)
        assert resolve({"env": name}).batch == config.batch
        assert config.batch.samples == config.samples_per_rollout
        for term, points in points_of(config).items():
            assert registry.get_default_config(name)[term] is not None and points[-1][1] == "1x"
            assert points[-1][0] <= config.save.save_best_after < config.run.train_for_env_steps


def test_a_run_keeps_its_preset_on_another_device():
    stored = config_file.document(resolve({"env": G1, "device": "cpu"}), "", [])
    saved = SavedConfig({k: OPTIONS[k].parse(stored[k]) for k in OPTIONS}, frozenset())
    assert resolve({"env": G1, "device": "gpu"}, saved).env.env_agents == stored["env_agents"]


@pytest.mark.parametrize(
    "typed", [{"initial_stddev": 0.9}, {"use_rnn": True}, {"env_agents": 100}, {"rollout": 20}]
)
def test_flags_that_suit_the_published_settings_suit_the_tuned_ones(typed):
    for name in (G1, "Go1JoystickFlatTerrain"):
        validate(resolve({"env": name, "device": "cpu", **typed}))


def test_spots_critic_reads_what_its_published_one_does_and_older_runs_keep_theirs():
    typed = {"env": "SpotFlatTerrainJoystick", "preset": "reference"}
    assert resolve(typed).env.critic_obs == (published(typed["env"])["value_obs_key"],)
    assert resolve(typed, SavedConfig(typed, frozenset())).env.critic_obs == ()


def test_resolving_a_preset_imports_neither_jax_nor_torch():
    code = (
        "import sys, sf_brax.train; from sf_brax.settings.resolve import resolve;"
        "from sf_brax.envs.specify import env_spec; from sf_brax.envs.registry import source_of;"
        "spec = env_spec(resolve({'env': 'G1JoystickRoughTerrain'}).env);"
        "assert source_of(spec.name).files(spec);"
        "assert not {'jax', 'torch', 'mujoco'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_overrides_reach_the_env_dotted_or_nested():
    kwargs = {
        "reward_config": {"scales.pose": -2, "scales": {"energy": -0.5}},
        "push_config.enable": False,
        "lin_vel_x": [0, 2.5],
        "restricted_joint_range": True,
        "sim_dt": 0.004,
    }
    plain, env = (loading.stock_env(spec("G1JoystickFlatTerrain", x), "jax") for x in ({}, kwargs))
    scales = env._config.reward_config.scales
    assert (scales.pose, scales.energy, scales.termination) == (-2, -0.5, -100)
    assert (env._config.push_config.enable, env._config.lin_vel_x) == (False, [0, 2.5])
    assert (plain.n_substeps, env.n_substeps, env.mj_model.opt.timestep) == (10, 5, 0.004)
    assert (env.mj_model.jnt_range != plain.mj_model.jnt_range).any()


def test_an_override_outlasts_what_an_env_writes_to_its_config():
    env = loading.stock_env(spec("Go1JoystickRoughTerrain", {"njmax": 77}), "jax")
    assert env._config.njmax == 77


def test_a_weight_that_playground_writes_as_a_whole_number_takes_a_fraction(monkeypatch):
    def config_of(name, config, changes):
        config.lock().update_from_flattened_dict(changes)
        return config

    monkeypatch.setattr(registry, "load", config_of)  # Aloha needs its assets
    monkeypatch.setattr(loading.assets, "provided", contextlib.nullcontext)
    config = loading.stock_env(
        spec("AlohaHandOver", {"reward_config.scales.gripper_box": 0.5}), "jax"
    )
    assert config.reward_config.scales.gripper_box == 0.5


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"action_scal": 1}, "no setting 'action_scal'. Did you mean action_scale?"),
        ({"pose": 1}, "Did you mean reward_config.scales.pose?"),
        ({"noise_config": {"x": 1}}, "noise_config has level, scales."),
        ({"push_config": False}, "is a group. Set one of push_config.enable"),
        ({"action_scale": "big"}, 'must be like 0.5, not "big"'),
        ({"action_scale": True}, "must be like 0.5, not true"),
        ({"history_len": 1.5}, "must be like 1, not 1.5"),
        ({"push_config.enable": 0}, "must be like true"),
        ({"lin_vel_x": [1]}, "must be like [-1.0, 1.0]"),
        ({"noise_config.level": 0, "noise_config": {"level": 1}}, "given twice"),
        ({"sim_dt": 0}, "0 < sim_dt <= ctrl_dt"),
        ({"impl": "warp"}, "--pipeline=warp"),
        ({"action_repeat": 2}, "Use --action_repeat"),
        ({"vision": True}, "Only state observations"),
    ],
)
def test_a_bad_override_is_explained(kwargs, message):
    with pytest.raises(UsageError) as caught:
        loading.load(spec("G1JoystickFlatTerrain", kwargs))
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({"domain_randomization": True}, "no domain randomization for CheetahRun. It has for"),
        ({"env_kwargs": '{"episode_length": 5}'}, "with --episode_length"),
    ],
)
def test_flags_that_would_do_nothing_are_refused(typed, message):
    with pytest.raises(UsageError, match=message):
        validate(resolve({"env": "CheetahRun", **typed}))


def test_the_episode_length_reaches_the_envs_that_count_their_own_steps():
    assert env_spec(resolve({"env": "AlohaHandOver", "episode_length": 9}).env).kwargs == {
        "episode_length": 9
    }


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(extras, "missing", lambda extra: ["mujoco_playground"])
    with pytest.raises(UsageError, match=r"CheetahRun needs .* pip install .*\[playground\]"):
        loading.load(EnvSpec("CheetahRun", "mjx"))


def test_warp_without_a_gpu_is_explained(monkeypatch):
    monkeypatch.setattr("jax.default_backend", lambda: "cpu")
    with pytest.raises(UsageError, match=r"needs an NVIDIA GPU.*--pipeline=mjx"):
        loading.load(EnvSpec("CheetahRun", "warp"))
