"""How the algorithm is chosen, what SAC refuses, and its replay buffer's file."""

import json
import logging
from pathlib import Path

import numpy as np
import pytest

from sf_brax.config.settings import OPTIONS
from sf_brax.envs.registry import built_in_names
from sf_brax.envs.source import Brought
from sf_brax.errors import UsageError
from sf_brax.runs import config_file, replay_file
from sf_brax.runs.replay import Replay
from sf_brax.settings.resolve import resolve
from sf_brax.settings.validate import validate, warn_of_idle_flags
from sf_brax.supervisor.plan import planned
from tests.learning.batches import DISCRETE, SHAPE

SAC = {"env": "walker2d", "algo": "SAC"}


@pytest.mark.parametrize("preset", ["tuned", "reference"])
def test_every_preset_is_valid_and_keeps_the_task(preset):
    for env in [*built_in_names(), "gymnasium:Pendulum-v1"]:
        ppo, sac = (resolve({"env": env, "preset": preset, "algo": x}) for x in ("APPO", "SAC"))
        validate(sac)
        for name in ("episode_length", "action_repeat", "domain_randomization", "env_kwargs"):
            assert getattr(sac.env, name) == getattr(ppo.env, name)


def test_auto_chooses_once_and_the_default_stays(tmp_path):
    assert resolve({"env": "WalkerWalk"}).loss.algo == "APPO"
    assert resolve({"env": "ant", "algo": "auto"}).loss.algo == "APPO"
    assert resolve({"env": "gymnasium:CartPole-v1", "algo": "auto"}).loss.algo == "APPO"
    assert resolve({"env": "WalkerWalk", "algo": "auto"}).loss.algo == "SAC"
    for was, other in [("APPO", "SAC"), ("SAC", "APPO")]:
        document = config_file.document(resolve({"env": "WalkerWalk", "algo": was}), "", ["algo"])
        (tmp_path / "config.json").write_text(json.dumps(document))
        saved = config_file.read(tmp_path)
        config = resolve({"env": "WalkerWalk", "algo": "auto", "env_agents": 32}, saved)
        assert (config.loss.algo, config.batch.samples) == (was, 32 * config.batch.rollout)
        with pytest.raises(UsageError, match=f"trained with --algo={was}"):
            resolve({"env": "WalkerWalk", "algo": other}, saved)


def test_an_envs_own_preset_is_for_the_algorithm_that_it_names():
    env = f"{Path(__file__).parents[2]}/examples/inchworm.py:Inchworm"
    for_sac, for_ppo = {"algo": "SAC", "gamma": 0.5}, {"use_rnn": True, "episode_length": 77}
    config = resolve({"env": env}, bring=lambda spec: Brought(for_sac))
    assert (config.loss.algo, config.returns.gamma, config.model.tanh_actions) == ("SAC", 0.5, True)
    config = resolve({"env": env, "algo": "APPO"}, bring=lambda spec: Brought(for_sac))
    assert config.returns.gamma != 0.5
    config = resolve({"env": env, "algo": "SAC"}, bring=lambda spec: Brought(for_ppo))
    assert (config.model.use_rnn, config.env.episode_length) == (False, 77)


def test_each_flag_of_ppos_is_refused_by_name():
    names = [name for name, option in OPTIONS.items() if option.only_for == "APPO"]
    assert {"num_epochs", "gae_lambda", "ppo_clip_ratio", "use_rnn", "with_pbt"} <= set(names)
    for name in names:
        with pytest.raises(UsageError, match=f"Only APPO has --{name}, and SAC does not"):
            resolve(SAC | {name: OPTIONS[name].default})
    with pytest.raises(UsageError, match="which --algo=auto takes here"):
        resolve({"env": "WalkerWalk", "algo": "auto", "num_epochs": 3})


def test_a_flag_of_sacs_is_not_ignored_in_silence(caplog):
    warn_of_idle_flags(resolve(SAC | {"replay_size": 9000}))
    assert not caplog.text
    warn_of_idle_flags(resolve({"env": "ant", "replay_size": 9000}))
    assert "--replay_size has no effect: it belongs to --algo=SAC" in caplog.text


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (SAC | {"replay_size": 10**12}, r"GB is available\. Lower --replay_size"),
        (SAC | {"replay_size": 10}, "--replay_size .* must be at least"),
        (SAC | {"updates_per_frame": 1e-6}, "--updates_per_frame=1e-06 gives .* 0 SGD steps"),
        (SAC | {"updates_per_frame": 1e6}, "to 10,000"),
        (SAC | {"return_steps": 64}, "may not exceed --rollout"),
        (SAC | {"update_frames": 1001}, "--update_frames is 1,001"),
        (SAC | {"tanh_actions": False}, "needs --tanh_actions=True"),
        ({"env": "ant", "tanh_actions": True}, "--tanh_actions needs --algo=SAC"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(typed, message, tmp_path):
    with (
        pytest.raises(UsageError, match=message),
        planned(typed | {"train_dir": str(tmp_path)}, "", None),
    ):
        pass
    assert not any(tmp_path.iterdir())


def test_discrete_actions_are_refused(tmp_path):
    with planned(SAC | {"train_dir": str(tmp_path)}, "", None) as (plan, _):
        plan.check_sizes(SHAPE)
        with pytest.raises(UsageError, match="--algo=SAC needs continuous actions"):
            plan.check_sizes(DISCRETE)


@pytest.fixture
def replay():
    made = []

    def make(size, frames=0, **typed):
        """Every number of a frame is that frame's count."""
        flags = SAC | {"preset": "reference", "replay_size": size} | typed
        made.append(Replay(resolve(flags), SHAPE))
        count, rows = made[-1].map()
        for count[0] in range(1, frames + 1):
            rows[(count[0] - 1) % size] = count[0]
        return made[-1]

    yield make
    for each in made:
        each.close()


def loaded(replay, folder, is_edited=False):
    replay_file.load(replay, folder, 0, is_edited)
    (count,), rows = replay.map()
    assert (rows == rows[:, :1]).all()
    return count, rows[:, 0].tolist()


@pytest.mark.parametrize(
    ("frames", "size", "wanted"),
    [
        (7, 5, (7, [6, 7, 3, 4, 5])),
        (3, 5, (3, [1, 2, 3, 0, 0])),
        (7, 3, (3, [5, 6, 7])),
        (3, 3, (3, [1, 2, 3])),
        (7, 6, (5, [3, 4, 5, 6, 7, 0])),
    ],
)
def test_a_saved_buffer_keeps_its_newest_frames_at_any_size(replay, tmp_path, frames, size, wanted):
    replay_file.save(replay(5, frames), tmp_path, 0)
    assert loaded(replay(size), tmp_path) == wanted


def test_version_1_opens(replay):
    stored = Path(__file__).parents[1] / "data/replay_1"
    assert loaded(replay(5), stored) == (7, [6, 7, 3, 4, 5])
    assert loaded(replay(5), stored, is_edited=True) == (0, [0] * 5)


@pytest.mark.parametrize(
    ("harm", "typed", "message"),
    [
        (lambda path: path.unlink(), {}, "There is no"),
        (lambda path: path.write_bytes(b""), {}, "Cannot use"),
        (lambda path: path.write_bytes(path.read_bytes()[:-200]), {}, "Cannot use"),
        (lambda path: np.savez(path, version=2), {}, "version 2, needs a newer"),
        (lambda path: None, {"gamma": 0.5}, "filled with another gamma"),
    ],
)
def test_a_file_that_cannot_serve_costs_only_the_buffer(
    replay, tmp_path, caplog, harm, typed, message
):
    replay_file.save(replay(5, 7), tmp_path, 0)
    harm(tmp_path / "checkpoint_p0/replay.npz")
    with caplog.at_level(logging.WARNING):
        assert loaded(replay(5, **typed), tmp_path) == (0, [0] * 5)
    assert message in caplog.text
