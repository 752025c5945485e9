"""Every format, as people save it, gives the same clip."""

import collections
import io
import os
import pickle

import numpy as np
import pytest

from sf_brax.clips.files import read_takes
from sf_brax.clips.loading import files_named
from sf_brax.clips.pickles import read_pickle
from sf_brax.clips.settings import clip_settings
from sf_brax.errors import UsageError
from tests.clips.made import (
    BREADTH_FIRST,
    JOINTS,
    XYZW,
    as_csv,
    as_npz,
    bodies,
    dance,
    loaded,
    own_model,
)
from tests.robots.models import PUP


def takes(file, fps=50):
    given = {"motion.file": str(file)} | ({"motion.fps": fps} if fps else {})
    return read_takes(clip_settings(given), [])


def gmr(qpos):
    root = {"root_pos": qpos[:, :3], "root_rot": qpos[:, XYZW[3:]]}
    return root | {"fps": np.float64(50), "dof_pos": qpos[:, 7:], "local_body_pos": None}


def test_every_format_gives_the_same_clip(tmp_path):
    qpos, rng = dance(), np.random.default_rng(0)
    poses = np.stack(list(bodies(own_model(PUP), qpos).values()), axis=1)
    shuffled, order = poses[:, rng.permutation(poses.shape[1])], rng.permutation(12)

    def with_bodies(name, poses, angles, **more):
        arrays = {"body_pos_w": poses[..., :3], "body_quat_w": poses[..., 3:], "joint_pos": angles}
        np.savez(tmp_path / name, fps=[50], **arrays, **more)

    as_csv(tmp_path / "unitree.csv", qpos)
    with_bodies("mjlab", poses, qpos[:, 7:])
    with_bodies("isaac", shuffled, qpos[:, 7:][:, BREADTH_FIRST])
    names = np.array([f"{JOINTS[k]}_joint" for k in order], object)
    with_bodies("holosoma", 0 * poses, qpos[:, [*range(7), *7 + order]], joint_names=names)
    signs = rng.choice([-1, 1], (len(qpos), 1))
    flipped = np.hstack([qpos[:, :3], signs * qpos[:, 3:7], qpos[:, 7:]])
    np.savez(tmp_path / "mujoco", qpos=flipped, times=np.arange(len(qpos)) / 50)
    (tmp_path / "gmr.pkl").write_bytes(pickle.dumps(gmr(qpos)))
    episodes = np.pad([0 * qpos, qpos], ((0, 0), (0, 9), (0, 0)))
    ends = {"steps": [40, len(qpos)], "fell": [True, False]}
    np.savez_compressed(tmp_path / "ours", version=1, qpos=episodes, **ends)
    np.savez(tmp_path / "ours2", version=2, qpos=episodes, fps=50, joint_names=JOINTS, **ends)
    (tmp_path / "notes.txt").write_text("no clip")
    (tmp_path / "._gmr.pkl").write_text("macOS leaves these")

    _, clips = loaded(tmp_path)
    names = ["gmr", "holosoma", "isaac", "mjlab", "mujoco", "ours, episode 1"]
    names += ["ours2, episode 1", "unitree"]
    assert [x.name for x in clips] == names
    assert len(files_named({"motion.file": str(tmp_path)})) == len(names)
    for clip in clips:
        np.testing.assert_allclose(clip.qpos, qpos, atol=1e-6, err_msg=clip.name)

    with_bodies("isaac", shuffled, qpos[:, 7:][:, order])
    with pytest.raises(UsageError, match=r"isaac has bodies that are .* motion\.joints"):
        loaded(tmp_path / "isaac.npz")
    _, (clip,) = loaded(tmp_path / "isaac.npz", motion__joints=[JOINTS[k] for k in order])
    np.testing.assert_allclose(clip.qpos, qpos, atol=1e-6)


def _numbered(text, first, scale=1):
    return "".join(f"{k * scale:g},{x}\n" for k, x in enumerate(text.splitlines(), first))


HEADER = f"x,y,z,qx,qy,qz,qw,{','.join(JOINTS)}\n"
SAVED = {
    "bom and crlf": lambda x: x.replace("\n", "\r\n").encode("utf-8-sig"),
    "semicolons and decimal commas": lambda x: x.replace(",", ";").replace(".", ",").encode(),
    "unicode text": lambda x: x.replace(",", "\t").encode("utf-16"),
    "spaces": lambda x: x.replace(",", "  ").encode(),
    "trailing commas and blank lines": lambda x: f"\n{x}".replace("\n", ",\n\n").encode(),
    "quotes": lambda x: f'"{x}"'.replace(",", '","').replace("\n", '"\n"').encode(),
    "title and header": lambda x: f"A dance,,,\n{HEADER}{x}".encode(),
    "savetxt": lambda x: f"# {HEADER}{x}".encode(),
    "pandas": lambda x: f",{','.join(map(str, range(19)))}\n{_numbered(x, 0)}".encode(),
    "times": lambda x: f"Time (s),{HEADER}{_numbered(x, 5, 0.02)}".encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_csv_file_reads_as_people_save_it(way, tmp_path):
    path = as_csv(tmp_path / "a.csv", qpos := dance()[::20])
    path.write_bytes(SAVED[way](path.read_text()))
    take = takes(path, None if way == "times" else 50)["a"]
    np.testing.assert_allclose(np.hstack([take.poses[:, 0], take.angles]), qpos, atol=1e-8)
    assert take.fps == 50 and take.names in ((), tuple(JOINTS))


def test_a_header_may_name_the_columns_in_any_order_and_spelling(tmp_path):
    root = [*(f"root_pos_{x}" for x in "xyz"), *(f"Quat {x}" for x in "WXYZ")]
    names = np.array([*root, *(x.replace("_", " ").title() for x in JOINTS)])
    order, path = np.random.default_rng(0).permutation(19), tmp_path / "a.csv"
    np.savetxt(path, dance()[:, order], delimiter=",", header=",".join(names[order]), comments="")
    np.testing.assert_allclose(loaded(path)[1][0].qpos, dance(), atol=1e-9)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickles_arrays_are_those_that_numpy_reads(protocol):
    values = np.random.default_rng(protocol).normal(size=(5, 3))
    kinds = {"c": values, "f": values.T, "big": values.astype(">f4"), "text": np.array(["a", "bc"])}
    kinds |= {"strided": values[::2], "scalar": np.int32(7), "objects": np.array(["a", 1], object)}
    found = read_pickle(io.BytesIO(pickle.dumps(collections.OrderedDict(kinds), protocol)))
    assert list(found) == list(kinds)
    for name, value in kinds.items():
        assert np.array_equal(np.array(found[name], value.dtype), value)


def test_no_code_of_a_file_runs(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (path := tmp_path / "a.pkl").write_bytes(pickle.dumps(gmr(dance()) | {"x": MakesFolder()}))
    assert len(takes(path)["a"].angles) == len(dance())
    path.write_bytes(pickle.dumps(gmr(dance()) | {"dof_pos": MakesFolder()}))
    with pytest.raises(UsageError, match="no array of numbers in dof_pos"):
        takes(path)
    with pytest.raises(UsageError, match="no array of numbers in qpos"):
        takes(as_npz(tmp_path / "a.npz", np.array([MakesFolder()])))
    assert not (tmp_path / "ran").exists()


def test_a_folder_mixes_rates_and_a_files_own_counts(tmp_path):
    for name in ("walk.csv", "dance_60hz.csv"):
        as_csv(tmp_path / name, dance())
    as_npz(tmp_path / "walk.npz", dance(), 25)
    given = {"motion.file": str(tmp_path), "motion.fps.*": 30, "motion.fps.*_60hz": 60}
    found = read_takes(clip_settings(given), changes := [])
    rates = {"dance_60hz": 60, "walk.csv": 30, "walk.npz": 25}
    assert {name: x.fps for name, x in found.items()} == rates
    assert changes == ["A file's own rate counts, and not motion.fps: walk.npz (25 Hz)"]
    with pytest.raises(UsageError, match=r"dance_60hz\.csv does not state its rate"):
        takes(tmp_path, None)


ROW = b"0,0,0.2,0,0,0,1,0.5\n"


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.csv", b"", "no rows of numbers"),
        ("a.csv", ROW * 2 + ROW[4:], "6 columns in frame 3, and 8 in the first"),
        ("a.csv", ROW + ROW.replace(b"0.5", b"#REF!"), "'#REF!' for a number in frame 2, column 8"),
        ("a.csv", b"1,2,3\n", "has 3 columns"),
        ("a.csv", b"x\n" * 200_000, "minutes, and they may last 60"),
        ("a.npz", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("a.npz", b"PK\x03\x04 cut short", "cannot be read"),
        ("a.pkl", pickle.dumps({"poses": 1})[:-3], "is damaged"),
        ("a.pkl", pickle.dumps({"poses": 1}), "must first be retargeted"),
        ("a.bvh", b"HIERARCHY", "is no .csv, .npz"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_file_that_is_no_clip_is_refused(name, data, message, tmp_path):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(UsageError, match=message):
        takes(tmp_path / name)


def test_the_hour_is_that_of_all_files(tmp_path):
    for name in "ab":
        as_npz(tmp_path / f"{name}.npz", np.zeros((10_000, 8)), 5)
    assert len(takes(tmp_path / "a.npz")) == 1
    with pytest.raises(UsageError, match=r"b\.npz brings the clips to 66\.7 minutes"):
        takes(tmp_path)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"motion.file": ""}, """--env_kwargs '{"motion.file": "dance.csv", """),
        ({"motion.file": str(PUP.with_name("pup_danse.csv"))}, "Did you mean pup_dance.csv"),
        ({"motion.file": ["a.csv"]}, "motion.file must be the name of a file or of a folder"),
        ({"motion.fps": "60"}, "motion.fps must be from 5 to 2000"),
        ({"motion.fps.a": 0.02}, "motion.fps must be from 5 to 2000"),
        ({"motion.loop": 1}, "motion.loop must be true or false"),
        ({"motion.joints": "bfs"}, "motion.joints must be a list of names"),
    ],
)
def test_a_wrong_setting_is_refused(given, message):
    with pytest.raises(UsageError, match=message):
        read_takes(clip_settings(given), [])
