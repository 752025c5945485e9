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
PAUSE, BOX = "input[type=checkbox]:not([id^=mantine])", ".mantine-NumberInput-input"


def click(page, label):
    page.evaluate(
        f"[...document.querySelectorAll('button')].find(x => x.innerText == '{label}').click()"
    )


def wait_for_command(page, *command):
    page.wait_for(f"{COMMANDED}.join() == '{','.join(f'{x:.2f}' for x in command)}'")


def wait_for_pause(page, is_paused):
    page.wait_for(f"{STATUS}.endsWith('paused') == {str(is_paused).lower()}")


def type_over(page, keys):
    for _ in range(20):  # a click misses while the panel still slides open
        page.click(BOX)
        if page.evaluate(f"document.activeElement == document.querySelector('{BOX}')"):
            break
    page.evaluate("document.activeElement.select()")
    page.type(keys)


def check_that_the_terms_add_up_to_the_total(page):
    rows = "[...document.querySelectorAll('#terms tr')]"
    header, total, *terms = page.evaluate(f"{rows}.map(x => [...x.cells].map(y => y.textContent))")
    assert header[1:] == ["Per second", "Per step"] and total[0] == "total"
    assert "gait" in [row[0] for row in terms]
    total, terms = np.array(total[1:], float), np.array([row[1:] for row in terms], float)
    np.testing.assert_allclose(terms.sum(0), total, atol=1e-4 * len(terms))  # each is rounded
    assert total[0] > 1 and total[0] == pytest.approx(50 * total[1], abs=0.003)


def check_that_typed_numbers_keep_their_sign_and_their_range(page):
    slider = "document.querySelector('[role=slider]')"
    most = float(page.evaluate(f"{slider}.ariaValueMax"))
    for text, forward in (("-0.4", -0.4), ("5", most), ("-", most), ("7", most), ("0,25", 0.25)):
        type_over(page, [*text, "Enter"])
        wait_for_command(page, forward, 0, -0.1)
        page.wait_for(f"document.querySelector('{BOX}').value == {forward}")


def check_that_the_keys_work_wherever_the_focus_is(page):
    type_over(page, "0.3x")  # which stops, and drops what was typed
    wait_for_command(page, 0, 0, 0)
    page.click(PAUSE)
    wait_for_pause(page, True)
    page.type("u")
    wait_for_command(page, 0, 0.1, 0)
    page.click(PAUSE)
    wait_for_pause(page, False)
    page.type(" ")
    wait_for_pause(page, True)
    page.click("[role=slider]")
    page.type("x ")
    wait_for_command(page, 0, 0, 0)
    wait_for_pause(page, False)


def check_that_a_phone_shows_the_robot_and_the_keys(page):
    size = {"width": 360, "height": 640, "deviceScaleFactor": 1, "mobile": False}
    page.call("Emulation.setDeviceMetricsOverride", **size)
    view, panel, keys = (
        f"document.querySelector('{x}')?.getBoundingClientRect()"
        for x in ("canvas[data-engine]", ".mantine-Paper-root:has(#keys)", "#keys")
    )
    page.wait_for(f"{view}?.bottom <= {panel}?.top + 1 && {view}.height > 300")
    assert page.evaluate(f"{keys}.bottom") < 640


def test_a_policy_is_driven_pushed_paused_reset_and_renewed(pup, command, train_alone):
    flags = {"train_dir": pup.parent, "experiment": "pup", "port": (port := free_port())}
    viewer = command("sf_brax.enjoy --live --command 0.2 0 0", flags)
    url = viewer.wait_for(r"Open (http://\S+)\. ")
    listening = psutil.Process(viewer.process.pid).net_connections()
    assert [tuple(x.laddr) for x in listening if x.status == "LISTEN"] == [("127.0.0.1", port)]
    with opened(url, 760, 420, webgl=True) as page:
        page.wait_for(f"{STATUS}?.startsWith('pup, after 2,506,752 frames')")
        assert "_2506752.pth" in page.evaluate("document.querySelector('#checkpoint').textContent")
        page.type("iil")
        wait_for_command(page, 0.4, 0, -0.1)
        check_that_typed_numbers_keep_their_sign_and_their_range(page)
        check_that_the_keys_work_wherever_the_focus_is(page)
        page.type("j")
        wait_for_command(page, 0, 0, 0.1)
        click(page, "Stop")
        wait_for_command(page, 0, 0, 0)
        page.wait_for(f"{SECONDS} > 3")
        check_that_the_terms_add_up_to_the_total(page)
        picture = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"))
        assert is_robot(picture[:, :420]).sum() > 300

        page.type(" ")
        wait_for_pause(page, True)
        later = f"new Promise(done => setTimeout(() => done({SECONDS}), 700))"
        assert page.evaluate(later) == page.evaluate(later)
        click(page, "Reset")
        page.wait_for(f"{SECONDS} == 0")
        click(page, "Push")
        viewer.wait_for("Pushed by")
        check_that_a_phone_shows_the_robot_and_the_keys(page)
        assert not [x for x in page.requests if x.startswith("http") and "127.0.0.1" not in x]
    train_alone(small=False, experiment="pup", train_for_env_steps=2_510_000).succeed()
    viewer.wait_for(r"Now playing .*_2519040\.pth")
    viewer.process.send_signal(signal.SIGINT)
    assert viewer.wait(20) == 130 and "Traceback" not in viewer.log


def test_a_taken_port_and_a_missing_checkpoint_are_named(pup, call):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        text = call(enjoy, f"--experiment pup --live --port {port}", 2)
    assert f"port {port}: Address already in use. Choose another --port" in text
    assert "There is no checkpoint" in call(enjoy, f"--experiment new --live --port {port}", 2)
    assert "apart from it" in call(enjoy, "--experiment pup --live --save_video", 2)
