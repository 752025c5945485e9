"""What lasts between episodes, training's progress, and parameters that follow a schedule."""

import dataclasses
import json
import re

import numpy as np
import pytest
import torch

import sf_brax
from benchmarks.harness import scalars
from sf_brax.envs import own_presets
from sf_brax.envs.schedule import EnvSchedule
from sf_brax.envs.shape import EnvShape, Parameter
from sf_brax.settings.resolve import resolve
from sf_brax.supervisor.shaping import initial_shaping, objective_tag
from tests.conftest import SMALL
from tests.envs import tunable

LADDER = f"{tunable.__file__}:Ladder"
BATCH = SMALL["env_agents"] * SMALL["rollout"]
SCHEDULE = {"pay": [[BATCH, 1], [5 * BATCH, 3]], "span": [[0, [0, 1]], [8 * BATCH, [2, 9]]]}
CLIMB = {"env": LADDER, "env_schedule": json.dumps(SCHEDULE), "async_rl": False}
CLIMB |= {"experiment_summaries_interval": 1e-6, "env_kwargs": '{"top": 99}'}
SHAPE = EnvShape(
    *(1, 1, (), ("height",)),
    parameters=tuple(map(Parameter, ("w.a", "w.b", "span"), ((1.0,), (-2.0,), (0.0, np.inf)))),
    fixed=("dt",),
)


@pytest.mark.parametrize("engine", ["fused", "xla"])
def test_a_level_lasts_and_only_whole_episodes_move_it(engine):
    env = sf_brax.make_env(LADDER, 2, engine=engine, device="cpu", episode_length=3)
    env.reset(seed=0)
    levels = [env.step(torch.zeros(2, 1))[0][0, 0].item() for _ in range(12)]
    assert levels == [1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5]
    assert env.reset(seed=0)[0][:, 0].tolist() == [0, 0]
    obs, *_, info = env.step([[0.0], [1e7]])
    assert info["diverged"].tolist() == [False, True] and obs[:, 0].tolist() == [1, 0]
    assert env.reset()[0][:, 0].tolist() == [1, 0]
    env.set_parameters(training_progress=0.25)
    assert env.step(torch.zeros(2, 1))[4]["final_info"]["progress"].tolist() == [0.25] * 2


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Forgetful", "needs a method after_episode(state, lasting)"),
        ("Renames", "must return a dict of ['level', 'luck'], not the keys ['stage']"),
        ("Halves", "makes 'level' a float"),
        ("Widens", "gives 'level' the shape (3,)"),
        ("Impatient", "reads the value of training_progress in Python"),
        ("Misspelt", "unknown setting 'gama'. Did you mean gamma?"),
        ("Meddling", "may say how to learn, and not train_dir"),
        ("Reckless", "The preset of Reckless: --gamma must be"),
    ],
)
def test_an_envs_faults_are_named(name, message):
    with pytest.raises(sf_brax.UsageError, match=re.escape(message)):
        sf_brax.make_env(f"{tunable.__file__}:{name}", 1, device="cpu")


def test_flags_beat_the_envs_preset_which_beats_ours():
    def settings(**typed):
        config = resolve({"env": f"{tunable.__file__}:Flat", **typed}, None, own_presets.read)
        return config.returns.gamma, config.env.episode_length, config.batch.batch_size

    assert settings(env_agents=48) == (0.9, 30, 96)
    assert settings(gamma=0.5, batch_size=64) == (0.5, 30, 64)
    assert settings(preset="reference")[:2] == (0.99, 30)


def config_of(schedule=(), **typed):
    return resolve({"env": "ant", "env_schedule": json.dumps(dict(schedule)), **typed})


def test_a_schedule_is_linear_between_its_points():
    config = config_of({"w": {"a": [[10, 0], [20, 1], [40, -1]]}, "span": [[5, [2, 3]]]})
    schedule = EnvSchedule.of(config, SHAPE)
    assert [schedule.at(at)["w.a"][0] for at in (0, 15, 20, 35, 99)] == [0, 0.5, 1, -0.5, -1]
    assert schedule.at(0).keys() == {"w.a", "span"} and schedule.at(0)["span"] == (2, 3)


def test_a_factor_is_of_the_value_that_the_env_has():
    shape = dataclasses.replace(SHAPE, parameters=(*SHAPE.parameters, Parameter("v", (1.0, 3.0))))
    config = config_of({"w.b": [[0, "2.5x"], [10, "1x"], [20, 7]], "v": [[0, "-2x"]]})
    schedule = EnvSchedule.of(config, shape)
    assert [schedule.at(at)["w.b"][0] for at in (0, 5, 10, 20)] == [-5, -3.5, -2, 7]
    assert schedule.at(0)["v"] == (-2, -6)


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ({"w.a": 0.5}, "w.a must be a list of [frames, value] pairs"),
        ({"w.a": [0, 0.5]}, "w.a must be a list of [frames, value] pairs"),
        ({"w.a": []}, "w.a must be a list of [frames, value] pairs"),
        ({"w.a": [[-1, 0.5]]}, "w.a must be a list of [frames, value] pairs"),
        ({"w.a": [["1M", 0.5]]}, "w.a must be a list of [frames, value] pairs"),
        ({"w.a": [[0, "2"]]}, 'or [[0, "3x"], [1e7, "1x"]], not'),
        ({"span": [[0, "2x"]]}, "span must be a list of 2 finite numbers"),
        ({"w.a": [[9, 0], [9, 1]]}, "the frames of w.a must rise, and 9 follows 9"),
        ({"w.a": [[0, float("inf")]]}, "w.a must be a finite number"),
        ({"span": [[0, [0, float("inf")]]]}, "span must be a list of 2 finite numbers"),
        ({"span": [[0, 1]]}, "span must be a list of 2 finite numbers"),
        ({"spam": [[0, 1]]}, "no parameter 'spam'. Did you mean span?"),
        ({"dt": [[0, 1]]}, "dt cannot change during a run"),
        ({"training_progress": [[0, 1]]}, "is set by the trainer"),
    ],
)
def test_a_wrong_schedule_is_refused(schedule, message):
    with pytest.raises(sf_brax.UsageError, match=re.escape(message)):
        EnvSchedule.of(config_of(schedule), SHAPE)


def test_a_wrong_name_in_a_schedule_leaves_the_disk_alone(train, tmp_path):
    run = train(env=LADDER, env_schedule='{"pat": [[0, 1]]}')
    assert run.wait() == 2 and "Did you mean pay?" in run.log and not list(tmp_path.iterdir())


def test_a_batch_may_end_before_any_agents_levels_have_arrived(train_alone, tmp_path):
    flags = CLIMB | {"async_rl": True, "batch_size": BATCH // 4, "num_batches_per_epoch": 2}
    train_alone(**flags, train_for_env_steps=BATCH - 1).succeed()
    assert scalars(tmp_path / "Ladder")["curriculum/level"] == [(BATCH, 3)]


def test_a_curriculum_is_summarised_and_resumes_exactly(
    train_alone, train, command, tmp_path, latest, differences
):
    flags = CLIMB | {"train_for_env_steps": 8 * BATCH - 1, "eval_every_steps": 4 * BATCH}
    train(**flags, separate_inference=True, experiment="apart").succeed()
    train_alone(**flags, experiment="whole", save_every_sec=1e-6, keep_checkpoints=99).succeed()
    for experiment in ("apart", "whole"):
        tags = {k: [x for _, x in v] for k, v in scalars(tmp_path / experiment).items()}
        assert tags["env/paid"] == [1, 1, 1.5, 2, 2.5, 3, 3, 3]
        assert tags["env_parameters/pay"] == [1, 1.5, 2, 2.5, 3, 3, 3, 3]
        np.testing.assert_allclose(tags["env/progress"], np.arange(8) / 8, atol=1e-3)
        assert tags["curriculum/level"] == tags["curriculum/luck[1]"] == [3, 5, 6, 7, 8, 9, 10, 10]
        assert tags["curriculum/luck[0]_min"][-1] < tags["curriculum/luck[0]_max"][-1]
        np.testing.assert_allclose(tags["eval/episode_reward"], [2.5, 3], atol=0.05)
    whole, saved = latest("whole"), sorted(tmp_path.glob("whole/checkpoint_p0/checkpoint_*"))
    for path in saved[1:]:
        path.unlink()
    assert latest("whole")["env_steps"] < 7 * BATCH
    train_alone(**flags, experiment="whole").succeed()
    assert not differences(latest("whole"), whole)

    flags = {"experiment": "whole", "train_dir": tmp_path, "max_num_episodes": 1}
    for typed, pay in (({}, 3), ({"env_kwargs": '{"top": 99, "pay": 7}'}, 7)):
        played = command("sf_brax.enjoy", flags | typed | {"eval_deterministic": True}).succeed()
        assert float(played.wait_for(r"Avg episode reward: (\S+),")) == pytest.approx(pay, abs=0.1)

    more = {"env_agents": 24, "train_for_env_steps": 8 * BATCH}
    assert "starts new episodes" in train_alone(**CLIMB | more, experiment="whole").succeed().log
    assert latest("whole")["sf_brax"]["lasting"]["lasting['level']"].tolist() == [10] * 24


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({"pbt_env_parameters": ("w.c",)}, "no parameter 'w.c'. Did you mean w."),
        ({"pbt_env_parameters": ("span",)}, "only single numbers can mutate"),
        ({"pbt_env_parameters": ("w.a",)}, "w.a follows the frames"),
        ({"pbt_target_objective": "env/hight"}, "Did you mean env/height?"),
    ],
)
def test_what_a_population_cannot_mutate_or_rank_by_is_refused(typed, message):
    scheduled = {"w.a": [[0, 1]]}
    group = config_of(scheduled, with_pbt=True, pbt_env_parameters=("w",))
    assert initial_shaping(group, SHAPE) == {"w.b": -2}
    with pytest.raises(sf_brax.UsageError, match=re.escape(message)):
        config = config_of(scheduled, with_pbt=True, **typed)
        initial_shaping(config, SHAPE), objective_tag(config, SHAPE)
