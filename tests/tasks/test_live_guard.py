"""The live view's server answers only its own page, and opens no tunnel."""

import contextlib
import http.client
import queue
import socket
from unittest import mock

import pytest

from benchmarks.harness import free_port
from sf_brax.tools.viewing.live.server import HOST, _started

viser = pytest.importorskip("viser")
msgpack = pytest.importorskip("msgspec.msgpack")
websockets = pytest.importorskip("websockets")
client = pytest.importorskip("websockets.sync.client")


@pytest.fixture(scope="module")
def tunnel():
    """It takes the place of viser's, so that nothing can reach the share host."""
    with mock.patch("viser._viser.ViserTunnel") as replaced:
        replaced.return_value.get_status.return_value = "failed"
        yield replaced


@pytest.fixture(scope="module")
def server(tunnel):
    started = _started(free_port())
    yield started
    started.stop()


def get(server, host, origin, path="/"):
    with contextlib.closing(http.client.HTTPConnection(HOST, server.get_port())) as connection:
        connection.request(
            "GET", path, headers={"Host": host} | ({"Origin": origin} if origin else {})
        )
        response = connection.getresponse()
        response.read()
        return response.status, response.getheader("Location")


@contextlib.contextmanager
def connected(server, host, origin):
    """`host` goes only into the header. The socket is always the test server's."""
    with socket.create_connection((HOST, server.get_port())) as sock:
        protocols = [f"viser-v{viser.__version__}"]
        with client.connect(f"ws://{host}", sock=sock, origin=origin, subprotocols=protocols) as ws:
            yield ws


@pytest.mark.parametrize("host", ["127.0.0.1:{}", "localhost:{}", "localhost:9000", "[::1]:9000"])
def test_its_own_page_is_answered_also_through_a_forwarded_port(server, host):
    host = host.format(server.get_port())
    assert get(server, host, None) == get(server, host, f"http://{host}") == (200, None)
    with connected(server, host, f"http://{host}") as connection:
        assert connection.recv(60)


@pytest.mark.parametrize(
    ("host", "origin"),
    [
        ("127.0.0.1:8080", "https://site.invalid"),
        ("127.0.0.1:8080", "http://127.0.0.1:8888"),
        ("127.0.0.1:8080", "null"),
        ("site.invalid:8080", "http://site.invalid:8080"),
        ("site.invalid:8080", None),
        ("localhost.site.invalid", None),
        ("127.0.0.1.site.invalid", None),
    ],
)
def test_another_origin_or_host_is_refused(server, host, origin):
    assert get(server, host, origin) == (403, None)
    with pytest.raises(websockets.InvalidStatus, match="403"), connected(server, host, origin):
        pass


def test_a_link_cannot_point_the_page_at_another_server(server):
    assert get(server, "localhost", None, "/?websocket=ws://site.invalid") == (303, "/")


def test_a_request_for_a_share_url_does_nothing(server, tunnel, monkeypatch):
    handled, request = queue.SimpleQueue(), server.request_share_url
    monkeypatch.setattr(server, "request_share_url", lambda: handled.put(request()))
    with connected(server, "localhost", "http://localhost") as connection:
        connection.send(msgpack.encode({"type": "ShareUrlRequest"}))
        url = handled.get(timeout=60)
    assert url is None and not tunnel.called
