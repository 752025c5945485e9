"""A Hub that is busy slows the uploads down, and never ends them."""

import logging
import shutil
import time

import pytest

from sf_brax.tools.hub import training
from sf_brax.tools.hub.download import fetch
from sf_brax.tools.hub.rate_limits import wait_asked
from sf_brax.tools.hub.training import Uploader, uploader
from tests.sharing.hub_server import Stored
from tests.sharing.test_upload import CHECKPOINT, NAME, config_for


@pytest.fixture
def started(run, monkeypatch, caplog):
    """Starts an uploader, and tells it of a checkpoint. It plays no episodes at the end."""
    caplog.set_level(logging.INFO, "sf_brax")
    monkeypatch.setattr(Uploader, "_showcase", lambda self, scratch: (None, None))
    monkeypatch.setattr(training, "_LAST_PAUSE", 0.0)

    def start(**typed):
        listener = uploader(config_for(run, hf_upload_every_sec=0.001, **typed))
        listener.begin()
        listener.checkpoint_saved(None)
        return listener

    return start


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("headers", "message", "seconds"),
    [
        ({"ratelimit": '"api";r=0;t=55'}, "", 55),
        ({"ratelimit": '"api";r=400;t=55', "retry-after": "700"}, "", 700),
        ({"ratelimit": '"api";r=40;t=55'}, "(128 per hour). You can retry in 34 minutes.", 2040),
        ({}, "You can retry this action in about 1 hour", 3600),
        ({"retry-after": "999999"}, "", 3600),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, "Slow down", 60),
    ],
)
def test_the_wait_is_the_one_that_the_hub_names(headers, message, seconds):
    assert wait_asked(headers, message) == seconds


def test_uploads_outlast_a_busy_start_and_many_failures_and_the_last_one_waits(
    started, hub, caplog
):
    hub.limits = {"auth-check": [1], "whoami": [300], "/commit/": [1]}
    hub.commit_statuses = [500, 503, 408, 500, 500]
    listener = started()
    until(lambda: "Uploaded the checkpoints" in caplog.text)
    hub.limits["/commit/"] = [2]
    listener.close(lambda: False)
    assert {CHECKPOINT, "README.md"} <= hub.repositories[NAME].files.keys()
    assert "Waiting 2 s, as it asks" in caplog.text and "are off" not in caplog.text
    assert (hub.count("/commit/"), hub.count("whoami")) == (9, 1)


def test_no_request_goes_out_before_the_limit_is_over_and_a_stop_ends_the_wait(
    started, hub, caplog
):
    hub.limits = {"/commit/": [3000]}
    listener = started(hf_folder="one")
    until(lambda: "will be tried again" in caplog.text)
    requests = len(hub.requests)
    listener.checkpoint_saved(None)
    listener.close(lambda: "as it asks" in caplog.text)
    assert len(hub.requests) == requests and hub.count("whoami") == 0
    assert "is incomplete. The run is stopping" in caplog.text


def test_a_check_that_comes_late_still_protects_another_run(started, hub, caplog):
    ant = {"checkpoint_p0/checkpoint_1_8.pth": b"x", "config.json": b'{"env": "ant"}'}
    stored = hub.repositories[NAME] = Stored(files=ant)
    hub.limits = {"auth-check": [1]}
    started().close(lambda: False)
    assert "are off. It holds another run" in caplog.text and not stored.commits


def test_the_last_upload_gives_up_on_a_hub_that_stays_down(started, hub, caplog):
    hub.commit_statuses = [500] * 999
    started().close(lambda: False)
    assert "The checkpoints stay in" in caplog.text and not hub.repositories[NAME].commits


def test_a_download_waits_unless_the_run_is_here_already(run, hub, caplog):
    files = {name: (run / name).read_bytes() for name in ("config.json", CHECKPOINT)}
    hub.repositories[NAME] = Stored(files=files)
    typed = {"load_from_hub": NAME, "train_dir": str(run.parent), "experiment": run.name}
    hub.limits = {"/api/models": [3000, 1]}
    fetch(typed)
    assert "Going on with the run in" in caplog.text
    shutil.rmtree(run)
    fetch(typed)
    assert (run / CHECKPOINT).read_bytes() == files[CHECKPOINT]
