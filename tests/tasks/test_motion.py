"""The task motion:, against C MuJoCo's kinematics and against its own definition."""

import itertools
import json
import logging
import re
import shlex
import shutil
import subprocess
import sys
from os.path import basename

import mujoco
import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from benchmarks.harness import Command
from sf_brax import evaluate, make_trainer
from sf_brax.clips.clip import Clip
from sf_brax.clips.loading import robot_and_clips
from sf_brax.config.told import FAILURES
from sf_brax.envs.arguments import Constants
from sf_brax.envs.kernel_cache import kernel_key
from sf_brax.envs.registry import source_of
from sf_brax.envs.spec import EnvSpec
from sf_brax.envs.velocity import rows_of
from sf_brax.errors import UsageError
from sf_brax.kernel.sources import digests
from sf_brax.kernel.target import host_cpu
from sf_brax.nn.ranks import Ranks
from sf_brax.robots.tracked import tracked_points
from sf_brax.runs.checkpoint_bytes import from_bytes, to_bytes
from sf_brax.tasks.kinds import KINDS
from sf_brax.tasks.playback import Playback
from sf_brax.tasks.scene import Scene
from sf_brax.tasks.tape import AGAIN, NEXT, tape_of
from sf_brax.trainer.failures import BINS, FailureTable
from tests.robots.models import EXAMPLES, PUP
from tests.tasks.test_velocity import QUIET, Agents
from tests.trainer.test_trainer import trained

ENV, DANCE, STEP = f"motion:{PUP}", EXAMPLES / "pup_dance.csv", 0.02
CLIP = {"motion.file": str(DANCE), "motion.fps": 50}


@pytest.fixture(scope="module")
def dance():
    robot, (clip,) = robot_and_clips(str(PUP), CLIP | {"control.seconds": STEP})
    return robot, clip.qpos


def turning(qpos, rate):
    """The frames on an arc, with a somersault in the middle."""
    times, frames = STEP * np.arange(len(qpos)), qpos.copy()
    share = np.clip((times - 2) / 1.5, 0, 1)
    flip = Rotation.from_euler("y", 2 * np.pi * (share**2 * (3 - 2 * share))[:, None])
    turns = Rotation.from_euler("z", (1 + rate * times)[:, None]) * flip
    frames[:, 3:7] = (turns * Rotation.from_quat(qpos[:, [4, 5, 6, 3]])).as_quat()[:, [3, 0, 1, 2]]
    frames[:, :2] += np.column_stack([np.sin(rate * times), 3 - np.cos(rate * times)])
    return frames


def played(robot, tape, rows):
    """The reference in these rows, by the definition of their columns."""
    place, scene, frames = np.zeros(3), Scene(robot, assets=tape.as_assets()), []
    for row in rows:
        ahead, left, turn = tape.split(tape.table[row]).moved
        place += [*Rotation.from_euler("z", place[2]).apply([ahead, left, 0])[:2], turn]
        frames.append(Playback().ghost(scene, np.append(row, place)))
    return np.array(frames)


def from_first(qpos):
    """Each frame's root in the frame of the first, and its joints."""
    turns = Rotation.from_quat(qpos[:, [4, 5, 6, 3]])
    places = turns[0].apply(qpos[:, :3] - qpos[0, :3], inverse=True)
    return np.hstack([places, (turns[0].inv() * turns).as_matrix().reshape(-1, 9), qpos[:, 7:]])


def test_a_tape_plays_each_clip_as_it_is_and_joins_them_by_standing(dance):
    robot, qpos = dance
    clips = [Clip("a", turning(qpos, 0.9), False), Clip("b", turning(qpos[60:], -2), False)]
    tape = tape_of(robot, clips, STEP)
    frames = played(robot, tape, [*range(len(tape.table)), 0, 1])
    for clip, track in zip(clips, tape.tracks, strict=True):
        own = frames[track.first : track.last + 1]
        np.testing.assert_allclose(from_first(own), from_first(clip.qpos), atol=1e-4)
        for standing in frames[[track.start, track.start + 10, track.end]]:
            np.testing.assert_allclose(standing[7:], robot.home()[7:], atol=1e-6)
            np.testing.assert_allclose(standing[[2, 4, 5]], [robot.height, 0, 0], atol=1e-6)
    steps, own = (abs(np.diff(from_first(x), axis=0)).max(0) for x in (frames, clips[1].qpos))
    assert (
        steps[:3].max() < 1.2 * np.linalg.norm(own[:3]) and steps[12:].max() < 1.2 * own[12:].max()
    )


def test_the_tapes_speeds_are_mujocos(dance):
    robot, qpos = dance[0], turning(dance[1], 0.9)
    tape, model = tape_of(robot, [Clip("a", qpos, False)], STEP), robot.simple_spec(None, 0.005)
    model, speeds = model.compile(), np.zeros(len(robot.home()) - 1)
    for k in range(1, len(qpos) - 1, 7):
        mujoco.mj_differentiatePos(model, speeds, 2 * STEP, qpos[k - 1], qpos[k + 1])
        row = tape.split(tape.table[tape.tracks[0].first + k])
        in_world = Rotation.from_quat(qpos[k, [4, 5, 6, 3]]).apply(row.linear_velocity)
        found = np.concatenate([in_world, row.angular_velocity, row.speeds])
        np.testing.assert_allclose(found, speeds, atol=1e-3)


def test_a_loop_goes_on_from_where_it_ended():
    settings = CLIP | {"control.seconds": STEP, "motion.loop": True}
    robot, (clip,) = robot_and_clips(str(PUP), settings)
    clip.qpos[:, 0] += 0.004 * np.arange(len(clip.qpos))
    tape = tape_of(robot, [clip], STEP)
    (track,), links, rows = tape.tracks, tape.split(tape.table).links.astype(int), [0]
    assert np.flatnonzero(links[:, AGAIN] != links[:, NEXT]).tolist() == [track.last]
    while len(rows) < track.first + 2 * len(clip.qpos) - 1:
        rows.append(links[rows[-1], AGAIN])
    second = played(robot, tape, rows)[-len(clip.qpos) :]
    np.testing.assert_allclose(from_first(second), from_first(clip.qpos), atol=1e-3)


def commands(agents):
    return agents.state[rows_of(agents.shape.state_fields, "env.info['command']")].T.numpy()


def test_the_errors_are_those_of_mujocos_kinematics():
    agents, spec = Agents(ENV, **CLIP), EnvSpec(ENV, "own", kwargs_json=json.dumps(CLIP))
    scene = source_of(ENV).task_env(spec, Constants()).scene
    model, points = scene.spec(0.005).compile(), tracked_points(scene.robot)
    data, random = mujoco.MjData(model), np.random.default_rng(0)

    def in_root(qpos):
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        arms = [(k + 1, x - scene.robot.links[k].origin) for k, x, _ in points]
        return np.array([data.xpos[k] + data.xmat[k].reshape(3, 3) @ x for k, x in arms]) - qpos[:3]

    for _ in range(12):
        agents.step(random.normal(0, 0.5, (16, 12)))
    assert len(points) >= 8 and (~agents.fell).sum() > 8
    for k in np.flatnonzero(~agents.fell):
        mine, asked = agents.joints()[0][k], Playback().ghost(scene, commands(agents)[k])
        own, theirs = (Rotation.from_quat(x[[4, 5, 6, 3]]) for x in (mine, asked))
        *_, z, w = (own * theirs.inv()).as_quat()
        turned = Rotation.from_euler("z", 2 * np.arctan2(z, w)).apply(in_root(asked))
        error = np.linalg.norm(in_root(mine) - turned, axis=1).mean()
        assert agents.metrics["body_error"][k] == pytest.approx(error, abs=1e-5) and error > 0.005
        away = np.linalg.norm(mine[:3] - asked[:3])
        assert agents.metrics["root_error"][k] == pytest.approx(away, abs=1e-5)
        seen = agents.entry("privileged_state/orientation_error")[k]
        np.testing.assert_allclose(seen, (own.inv() * theirs).as_matrix().T[:2].ravel(), atol=1e-5)


def test_legs_that_meet_are_charged_and_the_dance_is_not():
    agents, spec = Agents(ENV, 64, **CLIP), EnvSpec(ENV, "own", kwargs_json=json.dumps(CLIP))
    scene = source_of(ENV).task_env(spec, Constants()).scene
    robot, model = scene.robot, scene.spec(0.005).compile()
    data, random = mujoco.MjData(model), np.random.default_rng(0)

    def at(link, shape):
        arm = shape.centre - robot.links[link].origin
        return data.xpos[link + 1] + data.xmat[link + 1].reshape(3, 3) @ arm

    def crowding(qpos):
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        legs = []
        for leg, knee, foot in zip(robot.legs, robot.limbs, robot.feet, strict=False):
            thigh = np.linspace(data.xanchor[leg.joints[0] + 1], at(knee.link, knee), 5)
            legs.append([*thigh[2:4], *np.linspace(thigh[-1], at(leg.foot, foot), 5)])
        gaps = [cdist(a, b).min() for a, b in itertools.combinations(legs, 2)]
        return sum(max(1 - gap / (0.22 * robot.leg_length), 0) for gap in gaps)

    agents.step(np.zeros((64, 12)))
    assert not agents.metrics["reward/legs_apart"].any()
    action, charged = random.normal(0, 3, (64, 12)), 0
    for _ in range(12):
        agents.step(action)
        for k in np.flatnonzero(~agents.fell):
            expected = -6 * crowding(agents.joints()[0][k])
            assert agents.metrics["reward/legs_apart"][k] == pytest.approx(expected, abs=1e-3)
            charged += expected < -0.5
    assert charged > 2


def test_the_actor_sees_the_reference_through_faulty_sensors():
    faulty = Agents(ENV, **CLIP, noise={"level": 0.0})
    exact = Agents(ENV, **CLIP, **QUIET)
    for name, least in [("joint_errors", 0.02), ("orientation_error", 0.02), ("reference", 0)]:
        gaps = [
            abs(x.entry(f"state/{name}") - x.entry(f"privileged_state/{name}")).max()
            for x in (faulty, exact)
        ]
        assert least <= gaps[0] <= 5 * least and gaps[1] < 1e-6


def test_the_actor_sees_the_mean_of_its_actions_over_a_second():
    agents, mean = Agents(ENV, **CLIP, **QUIET), np.zeros((16, 12))
    for action in np.random.default_rng(0).normal(0, 0.1, (5, 16, 12)):
        agents.step(action)
        mean += (action - mean) * STEP
    np.testing.assert_allclose(agents.entry("state/mean_action"), mean, atol=1e-6)


def test_episodes_start_anywhere_and_more_often_before_a_failure():
    agents = Agents(ENV, 512, **CLIP)
    rows = commands(agents)[:, 0]
    assert np.histogram(rows, 8)[0].min() > 40 and rows.max() > 400
    agents.envs.set_parameters({FAILURES: [0.75] * 64})
    agents.envs.reset(seed=1)
    seconds_before = (0.75 * rows.max() - commands(agents)[:, 0]) * STEP
    assert 0.5 < np.mean((seconds_before > 0.2) & (seconds_before < 2.1)) < 0.7


class Twice(Ranks):
    def add_up(self, counts):
        counts[1 + BINS // 4] += counts.sum()  # the other rank's agents all fail there


def test_the_table_draws_places_in_proportion_to_all_ranks_failures():
    table = FailureTable({}, torch.device("cpu"))
    assert (table.places(64, 0) == -1).all()
    for batch in range(1, 200):
        table.add(torch.tensor([0.5, 0.5, 0.9, -1.0]), Twice(), batch)
    places = torch.cat([table.places(64, frames) for frames in range(200, 300)])
    for place, share in [(0.25, 4 / 8), (0.5, 2 / 8), (0.9, 1 / 8), (-1, 0.02)]:
        found = (abs(places - place) < 1 / BINS).double().mean()
        assert found == pytest.approx(share / (7 / 8 + 0.02), abs=0.003)


@pytest.mark.parametrize("async_rl", [False, True])
def test_a_resumed_trainer_has_the_table_and_equals_an_unbroken_one(differences, async_rl):
    settings = {"env": ENV, "env_kwargs": CLIP, "device": "cpu", "seed": 1, "async_rl": async_rl}
    settings |= {"env_agents": 32, "encoder_mlp_layers": "16", "critic_mlp_layers": "16"}
    settings |= {"with_soap": False, "precision": "fp32", "num_threads": 1}
    settings |= {"initial_stddev": 3.0, "max_stddev": 3.0}
    first = make_trainer(settings)
    saved = from_bytes(to_bytes(trained(first, 5)))
    resumed = make_trainer(settings, saved)
    assert not differences(trained(resumed, 4), trained(first, 4))
    envs = resumed.collectors[0].sampler.envs
    assert (envs.parameters[envs.shape.span_of(FAILURES)] > 0).sum() > 16


@pytest.mark.parametrize("kind", KINDS)
def test_a_change_to_a_built_in_task_outdates_its_kernels(kind):
    key = kernel_key(EnvSpec(f"{kind}:{PUP}", "own"), host_cpu())
    assert f"{KINDS[kind].module}.py" in map(basename, digests(key.sources))


@pytest.mark.parametrize(("copies", "frames"), [(1, 12e6), (18, 24e6)])
def test_four_times_the_clips_train_twice_as_long(tmp_path, copies, frames):
    for k in range(copies):
        shutil.copy(DANCE, tmp_path / f"{k}.csv")
    spec = EnvSpec(ENV, "own", kwargs_json=json.dumps(CLIP | {"motion.file": str(tmp_path)}))
    brought = source_of(ENV).brought(spec)
    assert brought.preset["train_for_env_steps"] == pytest.approx(frames, rel=0.01)
    assert brought.preset["anneal_half_life"] == pytest.approx(frames / 4, rel=0.01)


@pytest.fixture
def two_clips(tmp_path):
    (folder := tmp_path / "clips").mkdir()
    rows = DANCE.read_text().splitlines()
    (folder / "bow.csv").write_text("\n".join(rows[:61]))
    (folder / "whole.csv").write_text("\n".join(rows))
    return {"motion.file": str(folder), "motion.fps": 50}


def test_other_clips_compile_nothing(two_clips, caplog):
    Agents(ENV, **CLIP)
    caplog.clear()
    with caplog.at_level(logging.INFO, "sf_brax"):
        agents = Agents(ENV, **two_clips, **{"motion.mirror": True})
    assert "its kernel is reused" in caplog.text and "Compiled" not in caplog.text
    assert len(agents.shape.parts) == 4 and commands(agents)[:, 0].max() > 600


def test_evaluate_plays_each_clip_whole_and_says_where_it_fails(two_clips, tmp_path, capsys):
    run = {"env": ENV, "train_dir": tmp_path, "experiment": "two", "device": "cpu"}
    flags = {"env_kwargs": json.dumps(two_clips), "train_for_env_steps": 1, "episode_length": 30}
    Command("sf_brax.train", run | flags | {"seed": 1, "serial_mode": True}).succeed()
    shutil.rmtree(two_clips["motion.file"])
    copies = [path.name[13:] for path in (tmp_path / "two" / "env_code").glob("*-*")]
    assert copies == ["pup.urdf"]
    words = [f"--train_dir={tmp_path}", "--experiment=two", "--max_num_episodes=6", "--json"]

    def figures(settings, *more):
        assert evaluate.main([*words, f"--env_kwargs={json.dumps(settings)}", *more]) == 0
        return json.loads(capsys.readouterr().out)

    calm = figures(QUIET | {"random.start": 0.0}, f"--save_trajectories={tmp_path / 't.npz'}")
    bow, whole = calm["clips"]
    assert (bow["name"], bow["seconds"], bow["episodes"], bow["success"]) == ("bow", 1.2, 3, 1)
    assert 0 < calm["body_error"] < 0.1 and calm["root_error"] > 0 and bow["failures"] == []
    steps = np.load(tmp_path / "t.npz")["steps"]
    assert (steps[::2] == 60).all() and (steps[1::2] > 60).all()
    shoved = figures({"random.push": 30.0, "random.push_seconds": 0.1})
    assert shoved["success"] == 0 and len(failures := shoved["clips"][1]["failures"]) == 3
    assert 0 < min(failures) <= max(failures) < whole["seconds"]


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (ENV, {}, "motion.file"),
        (ENV, CLIP | {"terrain.kind": "rough"}, "flat ground"),
        (f"velocity:{PUP}", CLIP, "has no setting 'motion.file'"),
        (f"recover:{EXAMPLES / 'pup_dance.toml'}", {}, "for the task motion:"),
    ],
)
def test_a_task_that_cannot_be_is_refused(env, settings, message):
    with pytest.raises(UsageError, match=message):
        source_of(env).brought(EnvSpec(env, "own", kwargs_json=json.dumps(settings)))


def test_a_clip_that_kneels_gets_shapes_for_the_whole_body(dance, tmp_path):
    rows = np.loadtxt(DANCE, delimiter=",")[:1].repeat(150, 0)
    share = np.clip(np.arange(150) / 100, 0, 1)[:, None]
    rows[:, 9::3] -= share  # it kneels
    model = dance[0].original_spec(None, 0.005).compile()
    data, counts = mujoco.MjData(model), []
    for row in rows:
        data.qpos = [*row[:3], 1, 0, 0, 0, *row[7:]]
        mujoco.mj_kinematics(model, data)
        row[2] -= min(
            mujoco.mj_geomDistance(model, data, 0, k, 1, None) for k in range(1, model.ngeom)
        )
    np.savetxt(tmp_path / "down.csv", rows, delimiter=",")
    for file in (DANCE, tmp_path / "down.csv"):
        spec = EnvSpec(ENV, "own", kwargs_json=json.dumps(CLIP | {"motion.file": str(file)}))
        counts.append(source_of(ENV).task_env(spec, Constants()).scene.assets.get("settings"))
    assert counts == [None, {"robot.shapes": "fitted"}]


@pytest.mark.slow
def test_the_tutorial_ends_with_a_pup_that_dances(tmp_path):
    lines = re.search(r"```sh\n(.*?)```", (EXAMPLES.parent / "docs/motion.md").read_text(), re.S)[1]
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    for line in lines.splitlines():
        words = [sys.executable, *shlex.split(line)[1:]]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        if "--json" in words:
            figures = json.loads(done.stdout)
    assert figures["success"] == 1 and figures["body_error"] < 0.02
    assert (tmp_path / "dance_bundle" / "policy.json").exists()
