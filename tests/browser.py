"""Opens a local page in headless Chromium, and drives it over the DevTools pipe."""

import base64
import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = (
    "--headless",
    "--remote-debugging-pipe",
    "--no-first-run",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
_SOFTWARE_WEBGL = ("--use-angle=swiftshader", "--enable-unsafe-swiftshader")
_KEYS = {" ": ("Space", 32), "-": ("Minus", 189), ".": ("Period", 190), ",": ("Comma", 188)}
_KEYS |= {"Enter": ("Enter", 13), "Escape": ("Escape", 27)}
# Chromium reads commands from descriptor 3 and answers on 4.
_ON_PIPES = 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null'


class Navigated(Exception):
    """The page was left before it answered."""


class Page:
    """`errors` has what the console shows in red, and `requests` every URL asked for, so far."""

    def __init__(self, process):
        self.errors, self.requests = [], []
        self._process, self._unread, self._ids, self._session = process, b"", itertools.count(1), {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        """Any command of the DevTools protocol."""
        command = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(command).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._receive()).get("id") != command["id"]:
            self._note(message.get("method"), message.get("params"))
        if "navigated" in message.get("error", {}).get("message", ""):
            raise Navigated(message)
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            more = self._process.stdout.read1(1 << 20)
            assert more, "Chromium exited"
            self._unread += more
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)

    def _note(self, event, params):
        if event == "Runtime.exceptionThrown":
            self.errors.append(json.dumps(params["exceptionDetails"]))
        elif event == "Runtime.consoleAPICalled" and params["type"] in ("error", "assert"):
            self.errors.append(json.dumps(params["args"]))
        elif event == "Log.entryAdded" and params["entry"]["level"] == "error":
            self.errors.append(params["entry"]["text"])
        elif event == "Network.requestWillBeSent":
            self.requests.append(params["request"]["url"])

    def evaluate(self, expression):
        """The value of a JavaScript expression. A promise is awaited."""
        answer = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def wait_for(self, expression, timeout=60):
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            with contextlib.suppress(Navigated):
                if value := self.evaluate(expression):
                    return value
            time.sleep(0.05)
        pytest.fail(f"Never true: {expression}. Errors: {self.errors}")

    def leave(self, script):
        """Run a script that goes to another page."""
        with contextlib.suppress(Navigated):
            self.evaluate(script)

    @property
    def dom(self):
        return self.evaluate("document.documentElement.outerHTML")

    def hover(self, selector):
        """Move the mouse to the middle of an element, and return where that is."""
        x, y = self.evaluate(
            f"{{ const element = document.querySelector({json.dumps(selector)});"
            "element.scrollIntoView({block: 'center'});"
            "const box = element.getBoundingClientRect();"
            "[box.x + box.width / 2, box.y + box.height / 2] }"
        )
        self.call("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)
        return x, y

    def click(self, selector):
        x, y = self.hover(selector)
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def type(self, keys):
        """Press each of these characters, or named keys, as a keyboard does."""
        for key in keys:
            code, number = _KEYS.get(key) or (f"Key{key.upper()}", ord(key.upper()))
            event = {"key": key, "code": code, "windowsVirtualKeyCode": number}
            text = {"Enter": "\r"}.get(key, key if len(key) == 1 else "")
            self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
            self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def screenshot(self):
        """The window, as the bytes of a PNG file."""
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])


@contextlib.contextmanager
def opened(path, width=1280, height=900, webgl=False):
    """The loaded `Page` of a file, with no network. Skips the test if there is no Chromium."""
    program = next(filter(None, map(shutil.which, _NAMES)), None)
    if not program:
        pytest.skip("there is no Chromium on PATH; .ci/install-browser installs Debian's")
    flags = [*_FLAGS, *(_SOFTWARE_WEBGL if webgl else ["--disable-gpu"])]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium refuses to run as root otherwise
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile,
        subprocess.Popen(
            ["sh", "-c", _ON_PIPES, "sh", program, *flags, f"--user-data-dir={profile}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        ) as process,
    ):
        try:
            page = Page(process)
            size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
            page.call("Emulation.setDeviceMetricsOverride", **size)
            page.call(
                "Page.navigate", url=path if "://" in str(path) else Path(path).resolve().as_uri()
            )
            page.wait_for("location.protocol != 'about:' && document.readyState == 'complete'")
            yield page
        finally:
            os.killpg(process.pid, signal.SIGKILL)
