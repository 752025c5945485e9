"""The files that enjoy writes, decoded or opened as a user would."""

import io
import re
import shutil

import numpy as np
import pytest

from sf_brax import enjoy, export, extras
from tests.browser import opened

av = pytest.importorskip("av")
Image = pytest.importorskip("PIL.Image")

QUICK = "--env walker2d --env_agents 4 --brax_render_res 63"


def decoded(path):
    with av.open(path) as container:
        (stream,) = container.streams
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(stream)]
        return np.array(frames), stream.average_rate, stream.codec_context.name


def test_a_video_of_one_episode_runs_in_real_time(call, run):
    short = "--episode_length 25"  # 0.2 s, too short to fall
    log = call(enjoy, f"{QUICK} {short} --eval_deterministic --save_video --fps 50")
    assert "Avg episode reward: " in log
    frames, rate, codec = decoded(run / "replay.mp4")
    assert (frames.shape, rate, codec) == ((10, 64, 64, 3), 50, "h264")
    assert (frames[..., 0].astype(int) - frames[..., 2] > 40).sum((1, 2)).min() > 20  # the robot


def test_video_frames_sets_the_length_across_episodes(call, run):
    call(enjoy, f"{QUICK} --save_video --video_frames 45 --video_name clips/long")
    frames, rate, _ = decoded(run / "clips" / "long.mp4")
    assert (len(frames), rate) == (45, 30)
    call(enjoy, f"{QUICK} --save_video --video_frames 45 --video_name long.gif")
    with Image.open(run / "long.gif") as gif:
        assert sum(gif.seek(i) or gif.info["duration"] for i in range(gif.n_frames)) == 1500


def test_max_num_frames_cuts_a_video_short(call, run):
    call(enjoy, f"{QUICK} --save_video --video_frames 1e9 --max_num_frames 5 --fps 125")
    assert len(decoded(run / "replay.mp4")[0]) == 5


def test_policy_index_picks_a_policy(call, run):
    (run / "checkpoint_p0").rename(run / "checkpoint_p3")
    assert "--policy_index may be 3" in call(enjoy, QUICK, 2)
    assert "checkpoint_p3" in call(enjoy, f"{QUICK} --policy_index 3")


def test_the_page_plays_offline_and_answers_to_its_controls(call, run, tmp_path):
    name = "<img src=x onerror=alert(1)> $data é"
    shutil.move(run, tmp_path / name)
    log = call(enjoy, f"--experiment '{name}' --max_num_episodes 1 --html r.html")
    with opened(tmp_path / "r.html", 640, 480) as page:

        def picture():
            page.wait_for("!state.stale")
            image = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
            return np.array(image)[70:340].astype(int)

        assert page.evaluate("document.querySelector('h1').textContent") == name
        page.wait_for("document.getElementById('time').value > 0")
        page.click("#play")
        still = picture()
        assert (still[..., 0] - still[..., 2] > 60).sum() > 500  # the robot
        assert np.array_equal(picture(), still)
        for kind, x in (("mousePressed", 300), ("mouseMoved", 420), ("mouseReleased", 420)):
            page.call("Input.dispatchMouseEvent", type=kind, x=x, y=200, button="left", buttons=1)
        assert np.abs(picture() - still).mean() > 1
        page.click("#reset")
        assert np.array_equal(picture(), still)
        for _ in range(page.evaluate("frames")):
            page.call("Input.dispatchKeyEvent", type="keyDown", key="ArrowRight")
        picture()
        shown = page.evaluate("document.getElementById('status').textContent")
        reported = re.search(r"Avg episode reward: (\S+),", log)[1]
        assert float(shown.split("return ")[1]) == pytest.approx(float(reported), abs=0.06)
        assert (page.errors, page.requests) == ([], [(tmp_path / "r.html").as_uri()])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--save_video --video_frames 0", "-1 for one episode"),
        ("--save_video --video_name a.gif --fps 60", "at most 50"),
        ("--save_video --video_name config.json/a", "Not a directory"),
        ("--save_video --brax_render_res 100000", "at most 2,048"),
        ("--html walker2d", "is a folder"),
        ("--html walker2d/config.json", "would replace"),
        ("--push_to_hub", "needs --hf_repository"),
        ("--push_to_hub --hf_repository walker", "OWNER/NAME"),
        ("--push_to_hub --hf_repository a/b --hf_folder ../c", "cannot be a folder"),
        ("--push_to_hub --hf_repository a/b --train_script 'a; b'", "a module's name"),
    ],
)
def test_bad_input(call, run, disk, hub, flags, message):
    before = disk()
    assert message in call(enjoy, f"--env walker2d {flags}", 2)
    assert disk() == before and not hub.requests


@pytest.mark.parametrize(
    ("module", "flag", "extra"),
    [
        (enjoy, "--save_video", "video"),
        (enjoy, "--push_to_hub", "hub"),
        (enjoy, "--load_from_hub a/b", "hub"),
        (export, "", "onnx"),
    ],
)
def test_a_missing_extra_is_named_before_any_work(call, run, monkeypatch, module, flag, extra):
    monkeypatch.setitem(extras._MODULES, extra, ("not_installed",))
    (line,) = call(module, f"--env walker2d {flag}", 2).splitlines()
    assert "pip install" in line and f"[{extra}]" in line
