"""The live view's server, which listens on the loopback alone."""

import contextlib
import dataclasses
import io
import logging
import os
import socket
from typing import Any

from sf_brax.config.env_settings import OWN_TIME_LIMIT
from sf_brax.envs.registry import source_of
from sf_brax.envs.source import PythonSource
from sf_brax.envs.specify import env_spec
from sf_brax.errors import UsageError
from sf_brax.policy.trained import Trained

log = logging.getLogger(__name__)
HOST, _NICENESS = "127.0.0.1", 10


def _taken(port: int, cause: str) -> UsageError:
    return UsageError(f"Cannot serve on port {port}: {cause}. Choose another --port.")


def check_port(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise _taken(port, os.strerror(error.errno or 0)) from None


def _started(port: int) -> Any:
    from sf_brax.tools.viewing.live.guard import GuardedServer

    with contextlib.redirect_stdout(io.StringIO()):
        server = GuardedServer(HOST, port, "sf_brax")
    if server.get_port() != port:  # viser moves on to a free one
        server.stop()
        raise _taken(port, "another program has just taken it")
    return server


def serve(trained: Trained, port: int, seed: int, deterministic: bool, kind: str) -> None:
    """Serve until Ctrl-C. One agent needs no GPU, and it gives way to any training."""
    if isinstance(source_of(trained.config.env.env), PythonSource):
        raise UsageError("--live needs an env with a MuJoCo model. For this one, use --save_video.")
    import torch

    from sf_brax.policy.commands import trained_ranges
    from sf_brax.policy.evaluation import envs_for
    from sf_brax.tools.viewing.env_scene import EnvScene
    from sf_brax.tools.viewing.live.display import Display
    from sf_brax.tools.viewing.live.driving import LivePlayer
    from sf_brax.tools.viewing.live.panel import Panel

    os.nice(_NICENESS)
    torch.set_num_threads(1)
    trained.model(torch.device("cpu"))  # refuses a bad file before the env is compiled
    scene = EnvScene(env_spec(trained.config.env), in_detail=True)
    if scene.extras.arrow:
        endless = trained.config.with_values({"episode_length": OWN_TIME_LIMIT})
        trained = dataclasses.replace(trained, config=endless)
    envs = envs_for(trained, False, 1)
    values = dict(envs.shape.parameters) | trained.found.parameters(envs.shape)
    ranges = trained_ranges(values) if envs.shape.command_seconds or trained.command else []
    server = _started(port)
    try:
        can_push = bool(ranges) or (scene.task is not None and scene.view.follows)
        panel = Panel(server.gui, ranges, trained.command, can_push)
        player = LivePlayer(trained, envs, scene, Display(server, scene), panel, kind)

        def count_watchers(_: Any) -> None:
            player.is_watched = bool(server.get_clients())

        server.on_client_connect(count_watchers)
        server.on_client_disconnect(count_watchers)
        log.info(
            "Open http://%s:%d. From another machine, first run: ssh -L %d:%s:%d %s",
            *(HOST, port, port, HOST, port, socket.gethostname()),
        )
        player.play(seed, deterministic)
    finally:
        with contextlib.redirect_stdout(io.StringIO()):
            server.stop()
