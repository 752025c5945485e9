"""Each kind of model through the commands, as a user would take it."""

import json
import re
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from benchmarks.harness import free_port, scalars
from sf_brax import enjoy, export
from sf_brax.runs import config_file
from sf_brax.runs.formats import DiagnosticsBatch
from sf_brax.settings.resolve import resolve
from sf_brax.settings.validate import warn_of_idle_flags
from sf_brax.tools.hub.safe_config import safe_config
from sf_brax.tools.listeners.diagnostics_plots import saturation_figure
from sf_brax.world_model import command as world_model

EXAMPLES = Path(__file__).parents[2] / "examples"
RECALL = f"{EXAMPLES}/recall.py:Recall"
CUE = f"gymnasium:{Path(__file__).parents[1]}/learning/own_code.py:Cue-v0"
FRAMES = 48 * 8  # per update
SERIAL = {"serial_mode": True, "async_rl": False, "episode_length": 13}
OWN = {
    "custom_encoder": f"{EXAMPLES}/own_model.py:Residual",
    "extra_loss": f"{EXAMPLES}/own_model.py:smoothness",
}
KINDS = {
    "separate": {"critic_mlp_layers": 20, "adaptive_stddev": True, "with_vtrace": True},
    "gru": {"use_rnn": True, "rnn_size": 8, "nonlinearity": "swish"},
    "own": OWN,
    "all": OWN
    | {"use_rnn": True, "rnn_type": "lstm", "rnn_size": 8, "rnn_num_layers": 2, "recurrence": 4}
    | {"actor_critic_share_weights": False, "adaptive_stddev": True, "with_vtrace": True}
    | {"shuffle_minibatches": True},
}
EACH = [pytest.param(kind, marks=() if kind == "gru" else pytest.mark.slow) for kind in KINDS]


@pytest.fixture
def call(tmp_path, capfd):
    """Runs a command in this process, checks its exit code, and returns its log."""

    def run_main(module, *flags, code=0, experiment="walker2d"):
        returned = module.main([*flags, f"--train_dir={tmp_path}", f"--experiment={experiment}"])
        output = "".join(capfd.readouterr())
        assert returned == code, output
        return output

    return run_main


@pytest.mark.parametrize("kind", EACH)
def test_it_resumes_to_the_same_bits_and_is_played(train, latest, differences, call, kind):
    flags = SERIAL | KINDS[kind] | {"eval_every_steps": 2 * FRAMES, "eval_agents": 4}
    train(experiment="straight", train_for_env_steps=5 * FRAMES, **flags).succeed()
    assert "Eval at step" in train(train_for_env_steps=2 * FRAMES, **flags).succeed().log
    train(small=False, env="walker2d", train_for_env_steps=5 * FRAMES).succeed()
    assert latest()["train_step"] == 6 * 4
    assert not differences(latest(), latest("straight"))
    assert re.search(r"Avg episode reward: -?\d", call(enjoy, "--max_num_episodes=2"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["separate", "all"])
def test_it_trains_in_every_placement(train, latest, differences, call, tmp_path, kind):
    flags = KINDS[kind] | {"episode_length": 13, "train_for_env_steps": 8 * FRAMES}
    train(separate_inference=True, num_workers=2, diagnostics=True, **flags).succeed()
    assert scalars(tmp_path / "walker2d")["train/skipped_sgd_steps"][-1][1] == 0

    frozen = {"learning_rate": 0, "lr_schedule": "constant", "encoder_mlp_layers": None}
    train(experiment="copy", init_from="walker2d", train_for_env_steps=0, **frozen).succeed()
    changed = differences(latest()["model"], latest("copy")["model"])
    assert changed and all("normalizer" in name for name in changed)

    pbt = {"num_policies": 2, "with_pbt": True, "pbt_start_mutation": 0, "serial_mode": True}
    pbt |= {"pbt_period_env_steps": 2 * FRAMES, "pbt_replace_reward_gap": 0}
    train(experiment="pair", **flags, **pbt).succeed()
    assert list(tmp_path.glob("pair/checkpoint_p1/checkpoint_*"))

    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    flags |= {"experiment": "ranks", "serial_mode": True, "num_threads": 1}
    ranks = [train(place | {"RANK": str(k)}, **flags) for k in range(2)]
    assert "Training on 2 ranks" in "".join(run.succeed().log for run in ranks)

    record = "record", f"--output={tmp_path / 'data'}", "--steps=300"
    log = call(world_model, *record, code=2 if kind == "all" else 0)
    assert ("--use_rnn" in log) == (kind == "all")


def eval_reward(run):
    return float(re.findall(r"Eval at step \d+: reward (\S+),", run.succeed().log)[-1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        ({}, 0.5),
        ({"use_rnn": True, "rnn_size": 32}, 1),
        ({"use_rnn": True, "rnn_size": 32, "rnn_type": "lstm", "async_rl": False}, 1),
    ],
)
def test_recall_takes_memory(train, flags, wanted):
    sizes = {"env_agents": 256, "num_batches_per_epoch": 4, "train_for_env_steps": 200_000}
    run = train(
        small=False, env=RECALL, seed=0, eval_every_steps=10**9, eval_agents=1000, **sizes, **flags
    )
    assert eval_reward(run) == pytest.approx(wanted, abs=0.06)


@pytest.mark.slow
def test_what_only_the_critic_is_told_does_not_reach_the_actor(train, latest, call, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    flags = {"env": "tests.cli.hinted:Hinted", "experiment": "hinted", "serial_mode": True}
    flags |= {"train_for_env_steps": 50_000, "eval_every_steps": 10**9, "eval_agents": 1000}
    assert eval_reward(train(**flags)) == pytest.approx(0.5, abs=0.06)
    assert latest("hinted")["model"]["critic_encoder.encoders.obs.mlp_head.0.weight"].shape[1] == 3
    assert "Avg episode reward: 0." in call(enjoy, experiment="hinted")
    call(export, experiment="hinted")
    (obs,) = onnxruntime.InferenceSession(tmp_path / "hinted" / "policy.onnx").get_inputs()
    assert obs.shape == ["batch", 2]


def test_a_recurrent_choice_is_learnt_and_exported(train, call, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    flags = {"use_rnn": True, "rnn_size": 16, "learning_rate": 0.01, "lr_schedule": "constant"}
    flags |= {"serial_mode": True, "async_rl": False, "train_for_env_steps": 20 * FRAMES}
    assert eval_reward(train(env=CUE, experiment="cue", eval_every_steps=10**9, **flags)) == 1
    assert "train/action_stddev_mean" not in scalars(tmp_path / "cue")
    log = call(enjoy, "--max_num_episodes=200", "--eval_deterministic", experiment="cue")
    assert "Avg episode reward: 1.000" in log
    call(export, experiment="cue")
    session = onnxruntime.InferenceSession(tmp_path / "cue" / "policy.onnx")
    obs, state = np.eye(3, dtype=np.float32), np.zeros((3, 16), np.float32)
    for _ in range(3):
        actions, state = session.run(["actions", "next_state"], {"obs": obs, "state": state})
        obs = np.zeros_like(obs)
    assert actions.tolist() == [[-1], [0], [1]]


def test_choices_are_plotted_by_how_often_they_were_made():
    row, actions = np.zeros(4, np.float32), np.array([[0, 1, 1, 1], [2, 0, 2, 1]], np.float32)
    bars, shades = saturation_figure(DiagnosticsBatch(row, row, row, row, actions, (2, 3)), "").axes
    assert [bar.get_height() for bar in bars.patches] == [0.75, 0.5]
    assert shades.images[0].get_array().T.tolist() == [[0.25, 0.75, 0], [0.25, 0.25, 0.5]]


def test_a_recurrence_that_was_not_typed_follows_the_rollout(tmp_path):
    for typed, wanted in [({}, 32), ({"recurrence": 8}, 8)]:
        config = resolve({"env": "walker2d", "use_rnn": True, "rollout": 8, **typed})
        (tmp_path / "config.json").write_text(json.dumps(config_file.document(config, "", typed)))
        assert (
            resolve({"env": "walker2d", "rollout": 32}, config_file.read(tmp_path)).sequence_length
            == wanted
        )


@pytest.mark.parametrize(
    ("idle", "others"),
    [
        ({"rnn_size": 8, "recurrence": 4, "vtrace_c": 0.5}, {}),
        ({"gae_lambda": 0.9}, {"with_vtrace": True, "vtrace_c": 0.5}),
        ({"precision": "bf16"}, {"use_rnn": True, "rnn_size": 8, "recurrence": 4, "device": "gpu"}),
        ({"encoder_mlp_layers": (8,)}, {"custom_encoder": "nets:Mine"}),
        ({"continuous_tanh_scale": 1.0}, {"adaptive_stddev": True}),
        ({"actor_critic_share_weights": True}, {"critic_mlp_layers": (8,)}),
    ],
)
def test_a_flag_that_does_nothing_is_pointed_out(idle, others):
    typed = {"env": "walker2d", **idle, **others}
    with mock.patch("sf_brax.settings.validate.log") as log:
        warn_of_idle_flags(resolve(typed))
    assert [call.args[1] for call in log.warning.call_args_list] == list(idle)


def test_code_is_named_by_its_absolute_path_and_an_empty_name_is_none(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    config = resolve({"env": "walker2d", "custom_encoder": "net.py:Net", "extra_loss": ""})
    assert config.own_code == [f"--custom_encoder={tmp_path}/net.py:Net"]


def test_bad_code_is_refused_before_anything_is_written(train, tmp_path):
    run = train(custom_encoder="tests.learning.own_code:one_feature")
    assert run.wait() == 2
    assert "Error: --custom_encoder: for observations of shape [5, 17]" in run.log
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_download_asks_for_the_code_that_it_lacks(train, call, tmp_path):
    train(train_for_env_steps=0, **OWN).succeed()
    config = tmp_path / "walker2d" / "config.json"
    config.write_text(json.dumps(safe_config(config.read_bytes(), {})))
    assert "own class, 'Residual': pass --custom_encoder" in call(enjoy, code=2)
    refused = train(train_for_env_steps=FRAMES)
    assert refused.wait() == 2 and "pass --custom_encoder" in refused.log
    moved = f"{shutil.copy(EXAMPLES / 'own_model.py', tmp_path)}:Residual"
    call(enjoy, f"--custom_encoder={moved}", "--max_num_episodes=1")
    resumed = train(train_for_env_steps=FRAMES, custom_encoder=moved).succeed()
    assert "was trained with an --extra_loss, and goes on without one" in resumed.log
