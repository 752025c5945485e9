"""`enjoy --live`, driven in a real browser."""

import io
import signal
import socket

import numpy as np
import psutil
import pytest
from PIL import Image

from benchmarks.harness import free_port
from sf_brax import enjoy
from tests.browser import opened
from tests.sharing.test_drawing import is_robot

pytest.importorskip("viser")
STATUS = "document.querySelector('#status')?.textContent"
SECONDS = f"parseFloat({STATUS}.split(': ').pop())"
COMMANDED = "[...document.querySelectorAll('#velocity td:nth-child(2)')].map(x => x.textContent)"


def press(page, key):
    code, number = ("Space", 32) if key == " " else (f"Key{key.upper()}", ord(key.upper()))
    for kind in ("keyDown", "keyUp"):
        page.call(
            "Input.dispatchKeyEvent", type=kind, key=key, code=code, windowsVirtualKeyCode=number
        )


def click(page, label):
    page.evaluate(
        f"[...document.querySelectorAll('button')].find(x => x.innerText == '{label}').click()"
    )


def test_a_policy_is_driven_pushed_paused_reset_and_renewed(pup, command, train_alone):
    flags = {"train_dir": pup.parent, "experiment": "pup", "port": (port := free_port())}
    viewer = command("sf_brax.enjoy --live --command 0.2 0 0", flags)
    url = viewer.wait_for(r"Open (http://\S+)\. ")
    listening = psutil.Process(viewer.process.pid).net_connections()
    assert [tuple(x.laddr) for x in listening if x.status == "LISTEN"] == [("127.0.0.1", port)]
    with opened(url, 760, 420, webgl=True) as page:
        page.wait_for(f"{STATUS}?.startsWith('pup, after 1,007,616 frames')")
        assert "reward/gait" in page.evaluate("document.querySelector('#terms').textContent")
        for key in "iil":
            press(page, key)
        page.wait_for(f"{COMMANDED}.join() == '0.40,0.00,-0.10'")
        click(page, "Stop")
        page.wait_for(f"{COMMANDED}.join() == '0.00,0.00,0.00'")
        page.wait_for(f"{SECONDS} > 3")
        picture = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"))
        assert is_robot(picture[:, :420]).sum() > 300

        press(page, " ")
        page.wait_for("document.querySelector('input[type=checkbox]:checked') != null")
        later = f"new Promise(done => setTimeout(() => done({SECONDS}), 700))"
        assert page.evaluate(later) == page.evaluate(later)
        click(page, "Reset")
        page.wait_for(f"{SECONDS} == 0")
        click(page, "Push")
        viewer.wait_for("Pushed by")
        assert not [x for x in page.requests if x.startswith("http") and "127.0.0.1" not in x]
    train_alone(small=False, experiment="pup", train_for_env_steps=1_010_000).succeed()
    viewer.wait_for(r"Now playing .*_1019904\.pth")
    viewer.process.send_signal(signal.SIGINT)
    assert viewer.wait(20) == 130 and "Traceback" not in viewer.log


def test_a_taken_port_and_a_missing_checkpoint_are_named(pup, call):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        text = call(enjoy, f"--experiment pup --live --port {port}", 2)
    assert f"port {port}: Address already in use. Choose another --port" in text
    assert "There is no checkpoint" in call(enjoy, f"--experiment new --live --port {port}", 2)
    assert "apart from it" in call(enjoy, "--experiment pup --live --save_video", 2)
