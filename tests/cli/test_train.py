"""What a user of the commands sees."""

import json
import re
import subprocess
import sys

import pytest
import torch

from benchmarks.harness import last_scalar, scalars

COMPONENTS = ["Batcher_0", "LearnerWorker_p0", "InferenceWorker_p0-w0", "RolloutWorker_w0"]
RATE = r"(?:\d+\.\d|nan)"
FPS_LINE = (
    rf"Fps is \(10 sec: {RATE}, 60 sec: {RATE}, 300 sec: {RATE}\)\. Total num frames: \d+\. "
    rf"Throughput: 0: {RATE}\. Samples: \d+\. Policy #0 lag: \(min: 4.0, avg: 4.0, max: 4.0\)\n"
)
TAGS = """reward/reward reward/reward_min len/len len/len_max policy_stats/avg_min_raw_reward
perf/_fps perf/_sample_throughput stats/master_process_memory_mb stats/memory_learner
stats/memory_policy_worker stats/avg_request_count stats/wait_policy stats/step_policy"""
TRAIN_TAGS = """env_steps lr actual_lr loss policy_loss value_loss kl_loss exploration_loss entropy
value grad_norm valids_fraction same_policy_fraction act_min act_max max_abs_logprob
adam_max_second_moment version_diff_avg version_diff_min version_diff_max obs_running_mean
obs_running_std returns_running_mean returns_running_std action_mean action_mean_min action_mean_max
action_log_std_mean action_stddev_max kl_divergence kl_divergence_max value_delta value_delta_max
fraction_clipped ratio_mean ratio_min ratio_max num_sgd_steps"""


def test_a_run_leaves_sample_factorys_log_files_and_tags(train, tmp_path):
    flags = {"save_every_sec": 1, "save_milestones_sec": 2, "save_best_after": "1e3"}
    run = train(train_for_seconds=6, train_for_env_steps="1_000_000_000", **flags).succeed()
    folder = tmp_path / "walker2d"
    assert (folder / "sf_log.txt").read_text() == run.log
    prefix = r"\[\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3}\]\[\d{5,}\] "
    for line in run.log.splitlines():
        assert re.match(rf"{prefix}|\s*\w+: \d+\.\d{{4}}", line), "noise from elsewhere"
    wanted = [FPS_LINE, r"Avg episode reward: \[\(0, '-?\d+\.\d{3}'\)\]", "Engine: fused"]
    wanted += [r"Collected \{0: \d+\}, FPS: \d+\.\d\n", r"Saving new best policy, reward=-?\d"]
    wanted += ["walker2d on positional gains speed in mid-air.*--pipeline=mjx"]
    wanted += [f"{title} profile tree view:" for title in ("Batcher 0", "Learner 0", "Runner")]
    for name in COMPONENTS:
        wanted += [
            f"Heartbeat connected on {name}",
            f"Stopping {name}...",
            f"Component {name} stopped!",
        ]
    assert [pattern for pattern in wanted if not re.search(pattern, run.log)] == []

    names = sorted(path.name for path in (folder / "checkpoint_p0").iterdir())
    patterns = [r"best_\d{9}_\d+_reward_-?\d+\.\d{3}\.pth", *[r"checkpoint_\d{9}_\d+\.pth"] * 2]
    assert all(re.fullmatch(*pair) for pair in zip([*patterns, "milestones"], names, strict=True))
    for path in folder.glob("checkpoint_p0/**/*.pth"):
        assert str(torch.load(path, weights_only=True)["env_steps"]) in path.name
    config = json.loads((folder / "config.json").read_text())
    assert config["cli_args"]["train_for_env_steps"] == config["train_for_env_steps"] == 10**9
    assert "gamma" in config.keys() - config["cli_args"].keys()
    tags = {*TAGS.split(), *(f"train/{tag}" for tag in TRAIN_TAGS.split())}
    assert tags - scalars(folder).keys() == set()


@pytest.mark.parametrize(
    ("flags", "lag"),
    [
        ({"async_rl": False, "num_workers": 2, "batch_size": 768}, 0),
        ({"num_batches_to_accumulate": 1, "batch_size": 384}, 0),
        ({"num_batches_to_accumulate": 3, "learner_engine": "autograd"}, 8),
        ({"serial_mode": True, "precision": "bf16"}, 4),
        ({"env_agents": 37, "batch_size": 100}, None),
        ({"env_agents": 1, "rollout": 3, "num_batches_per_epoch": None}, None),
        ({"num_workers": 3, "separate_inference": True, "policy_workers_per_policy": 2}, None),
    ],
)
def test_every_placement_and_batch_shape_trains(train, latest, flags, lag):
    run = train(train_for_env_steps=3000, **flags).succeed()
    assert latest()["train_step"] > 0
    assert run.log.count("Heartbeat connected") == run.log.count("stopped!")
    if lag is not None:
        assert f"max: {lag:.1f})" in run.log


def test_separate_inference_computes_the_same_as_local_inference(train, latest):
    flags = {
        "num_workers": 2,
        "async_rl": False,
        "num_batches_per_epoch": 1,
        "train_for_env_steps": 0,
    }
    runs = [train(experiment=str(s), separate_inference=s, **flags) for s in (False, True)]
    assert all(run.succeed() for run in runs)
    torch.testing.assert_close(latest("False")["model"], latest("True")["model"], rtol=0, atol=1e-3)


def test_the_default_learner_makes_walker2d_better_and_enjoy_agrees(train, command, tmp_path):
    flags = {"env": "walker2d", "device": "cpu", "seed": 0}
    sizes = {"train_for_env_steps": 1e6, "env_agents": 256, "eval_every_steps": 10**9}
    run = train(small=False, **sizes, **flags).succeed()
    assert max(reward for _, _, reward in run.curve()) > 200  # an untrained policy scores about 20
    flags |= {"train_dir": tmp_path, "no_render": True, "env_agents": 128, "max_num_episodes": 128}
    plays = [command("sf_brax.enjoy", flags | {"eval_deterministic": x}) for x in (False, True)]
    sampled, mean = (float(x.succeed().wait_for(r"Avg episode reward: (\S+), avg")) for x in plays)
    # No two asynchronous runs are alike. This early, one in ten falls at once without its noise.
    assert sampled > 100
    assert mean == pytest.approx(float(run.wait_for(r"Eval at step \d+: reward (\S+),")), rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "goal"), [("inverted_pendulum", 950), ("inverted_double_pendulum", 8000)]
)
def test_a_pole_that_is_up_stays_up_and_keeps_its_noise(train, tmp_path, env, goal):
    flags = {"env": env, "device": "cpu", "train_for_env_steps": 1e7, "eval_every_steps": 10**9}
    train(small=False, seed=3, async_rl=False, **flags).succeed()  # so that it is repeatable
    assert last_scalar(tmp_path / env, "eval/episode_reward") > goal
    assert last_scalar(tmp_path / env, "train/action_stddev_mean") > 0.05


@pytest.mark.slow
def test_the_xla_engine_trains_with_the_envs_arguments(train, tmp_path):
    flags = {"env": "inverted_pendulum", "pipeline": "spring", "env_engine": "xla"}
    flags |= {"env_kwargs": '{"n_frames": 1}', "episode_length": 6, "action_repeat": 2}
    run = train(train_for_env_steps=2000, **flags).succeed()
    assert "Compiling inverted_pendulum on spring with XLA" in run.log
    assert "Engine: XLA" in run.log
    assert all(
        line.startswith("[") or re.match(r"\s*\w+: \d", line) for line in run.log.splitlines()
    )
    assert scalars(tmp_path / "inverted_pendulum")["reward/reward"][-1][1] == 6


def test_a_kernel_that_fails_its_check_is_replaced_by_xla(train_alone, tmp_path):
    from sf_brax.envs.prepare import kernel_key, prepare
    from sf_brax.envs.spec import EnvSpec
    from sf_brax.kernel.target import host_cpu

    spec = EnvSpec("inverted_pendulum", "spring")
    entry = prepare(spec, "fused", host_cpu()).kernel
    entry.arrays["obs"] = entry.arrays["obs"] + 0.1
    (tmp_path / kernel_key(spec, host_cpu()).bundle_name()).write_bytes(entry.to_bytes())
    flags = {"env": spec.name, "pipeline": spec.pipeline, "train_for_env_steps": 0}
    run = train_alone({"SF_BRAX_BUNDLE": str(tmp_path)}, **flags).succeed()
    assert re.search(r"differs from Brax.*Using the slower XLA.*Engine: XLA", run.log, re.DOTALL)


def test_the_supervisor_imports_neither_torch_nor_jax():
    code = "import sys, sf_brax.train, sf_brax.runs.summaries"
    code += "; print({'torch', 'jax'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
