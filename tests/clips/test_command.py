"""`sf-brax robot` checks clips and plays them, and takes each kind of task."""

import base64
import json
import re
import runpy
import tomllib

import numpy as np
import pytest
from PIL import Image

from sf_brax.robot import main
from tests.clips.made import as_csv, as_npz, dance
from tests.robots.models import BIPED, EXAMPLES, PICKER, PUP, written
from tests.robots.test_command import facts

DANCE = EXAMPLES / "pup_dance.csv"


def test_the_pups_dance_is_what_its_script_makes():
    made = runpy.run_path(str(EXAMPLES / "pup_dance.py"))["dance"]()
    np.testing.assert_allclose(np.loadtxt(DANCE, delimiter=","), made, atol=6e-5)


def test_a_clip_is_named_by_a_flag_or_a_task_file(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    task = tmp_path / "tasks/a.toml"
    (clip,) = facts(capsys, PUP, "--clip", DANCE.name, "--fps", 50, "--toml", task)["clips"]
    assert (clip["name"], clip["seconds"], clip["longest_flight"]) == ("pup_dance", 6.6, 0)
    assert clip["most_tilt"] == pytest.approx(np.degrees(0.28), abs=0.1)
    assert facts(capsys, task)["clips"] == [clip]
    assert main(["pup_dance.toml"]) == 0
    assert re.search(r"pup_dance +6\.60", capsys.readouterr().out)


def test_a_clip_is_played(tmp_path):
    qpos, page, video = dance()[:16], tmp_path / "a.html", tmp_path / "a.gif"
    qpos[:, 0] = np.linspace(0, 0.3, len(qpos))
    clip = as_npz(tmp_path / "<b>.npz", qpos)
    assert main([str(PUP), f"--clip={clip}", f"--html={page}", f"--video={video}"]) == 0
    text = page.read_text()
    assert "&lt;b&gt;" in text and Image.open(video).n_frames == 10
    poses = json.loads(re.search(r'"poses": ("[^"]*")', text)[1])
    places = np.frombuffer(base64.b64decode(poses), "<f4").reshape(16, -1, 3).mean(1)
    np.testing.assert_allclose(np.diff(places[:, 0]), 0.02, atol=3e-3)


def test_each_kind_of_task_has_its_own_robot(tmp_path, capsys):
    file, task = written(tmp_path / "a.xml", BIPED), tmp_path / "a.toml"
    assert facts(capsys, f"velocity:{file}")["held"] == ["l_shoulder", "r_shoulder"]
    assert facts(capsys, f"recover:{file}")["held"] == []
    assert facts(capsys, f"lift:{PICKER}", "--toml", task)["floating"] is False
    assert (
        facts(capsys, task)["floating"] is False
        and "shapes" not in tomllib.loads(task.read_text())["robot"]
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([f"motion:{PUP}"], "Name a clip"),
        ([str(PUP), "--html", "a.html"], "Name a clip"),
        ([f"recover:{PUP}", "--clip", str(DANCE)], "Only motion: has clips"),
        ([str(PUP), "--clip", str(DANCE)], "does not state its rate"),
        ([str(PUP), "--clip", "short.csv", "--fps", "50"], "has 3 frames"),
    ],
)
def test_a_refusal_exits_with_2(words, message, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    as_csv(tmp_path / "short.csv", dance()[:3])
    assert main(words) == 2 and message in capsys.readouterr().err
