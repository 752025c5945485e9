"""What a live view costs a run that is training: its FPS alone, and while one is watched.

python -m benchmarks.live

The watcher is a bare WebSocket client, since a browser would be on the user's own machine.
"""

import argparse
import contextlib
import signal
import tempfile
import threading
import time

import msgspec
import psutil
import viser
from websockets.sync.client import connect

from benchmarks.harness import FRAMES, Command, free_port, hardware, table

_CAMERA = {"type": "ViewerCameraMessage", "wxyz": (1.0, 0.0, 0.0, 0.0), "fov": 1.0, "near": 0.1}
_CAMERA |= {"far": 99.0, "image_height": 600, "image_width": 800, "look_at": (0.0, 0.0, 0.0)}
_CAMERA |= {"position": (1.0, 1.0, 1.0), "up_direction": (0.0, 0.0, 1.0)}


def fps(run: Command, seconds: float) -> float:
    """Between two of its reports."""
    marks, count = [], run.log.count("Total num frames")
    for number in (count + 1, count + 1 + round(seconds / 5)):
        marks.append((int(run.wait_for(FRAMES, number)), time.monotonic()))
    return (marks[1][0] - marks[0][0]) / (marks[1][1] - marks[0][1])


def watch(port: int) -> None:
    options = {"subprotocols": [f"viser-v{viser.__version__}"], "max_size": None}
    with (
        connect(f"ws://127.0.0.1:{port}", proxy=None, **options) as page,
        contextlib.suppress(Exception),
    ):
        page.send(msgspec.msgpack.encode(_CAMERA))  # from then on, it counts as a watcher
        for _ in page:
            pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="velocity:examples/pup.urdf")
    parser.add_argument("--seconds", type=float, default=20)
    args, port = parser.parse_args(), free_port()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as running:
        place = {"env": args.env, "train_dir": folder}
        run = Command("sf_brax.train", place | {"save_every_sec": 5, "train_for_env_steps": 1e9})
        running.callback(run.kill)
        run.wait_for("Saving ")
        view = Command("sf_brax.enjoy", place | {"live": True, "port": port})
        running.callback(view.kill)
        view.wait_for("Open http")
        threading.Thread(target=watch, args=(port,), daemon=True).start()
        process = psutil.Process(view.process.pid)
        process.cpu_percent()
        watched, busy = fps(run, args.seconds), process.cpu_percent()
        view.process.send_signal(signal.SIGINT)
        view.wait()
        alone = fps(run, args.seconds)
    row = [f"{alone:,.0f}", f"{watched:,.0f}", f"{1 - watched / alone:.0%}", f"{busy:.0f}%"]
    print(f"{hardware()}\n\n{table(['Alone', 'Watched', 'Cost', 'Of one core'], [row])}")


if __name__ == "__main__":
    main()
