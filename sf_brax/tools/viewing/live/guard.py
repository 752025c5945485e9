"""A viser server that answers only its own page, and never opens a public tunnel.

Any site that the user visits can have the browser connect to the loopback, so listening there
alone is not enough.
"""

import re
from collections.abc import Callable, Sequence
from http import HTTPStatus
from typing import Any
from unittest import mock

import viser
import websockets.asyncio.server
from websockets.asyncio.server import ServerConnection
from websockets.http11 import Request, Response

from sf_brax.errors import Failed

# A forwarded port may differ from the server's, so any is accepted.
_LOOPBACK = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d{1,5})?", re.ASCII | re.I)
_Answer = Callable[[ServerConnection, Request], Response | None]


def _is_from_own_page(hosts: Sequence[str], origins: Sequence[str]) -> bool:
    """A browser leaves the origin out when it opens a page, and never for a WebSocket."""
    if len(hosts) != 1 or not _LOOPBACK.fullmatch(hosts[0]):  # as after DNS rebinding
        return False
    return all(origin.lower() == f"http://{hosts[0].lower()}" for origin in origins)


def _guarded(answer: _Answer) -> _Answer:
    def process_request(connection: ServerConnection, request: Request) -> Response | None:
        headers = request.headers
        if not _is_from_own_page(headers.get_all("Host"), headers.get_all("Origin")):
            text = "The live view answers only its own page, at localhost or 127.0.0.1.\n"
            return connection.respond(HTTPStatus.FORBIDDEN, text)
        if "?" in request.path:  # a query can point the page at a server whose scripts it runs
            response = connection.respond(HTTPStatus.SEE_OTHER, "")
            response.headers["Location"] = "/"
            return response
        return answer(connection, request)

    return process_request


class GuardedServer(viser.ViserServer):
    def __init__(self, host: str, port: int, label: str) -> None:
        """viser has no hook for requests, so its call to `serve` is wrapped while it starts."""
        serve, is_guarded = websockets.asyncio.server.serve, False

        def guarded_serve(*args: Any, process_request: _Answer, **kwargs: Any) -> Any:
            nonlocal is_guarded
            is_guarded = True
            return serve(*args, process_request=_guarded(process_request), **kwargs)

        with mock.patch.object(websockets.asyncio.server, "serve", guarded_serve):
            super().__init__(host, port, label, verbose=False)
        if not is_guarded:
            self.stop()
            raise Failed(
                f"The server of viser {viser.__version__} cannot be closed to other sites. "
                "Run: pip install 'viser==1.1.*'"
            )

    def request_share_url(self, verbose: bool = True) -> None:
        """Any client can ask for a public address, and none gets one."""

    def disconnect_share_url(self) -> None:
        """There is never a tunnel to close."""
