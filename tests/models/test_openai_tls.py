"""OpenAIChat as it reaches a hosted endpoint: over TLS, directly or through a proxy."""

import asyncio
import math
import socket
import socketserver
import ssl
import threading
from contextlib import suppress

import pytest
import trustme

from fanfuse import Fanout, LLMError, OpenAIChat
from fanfuse.models import openai_clients
from tests.support.endpoint import Endpoint, Reply
from tests.support.fakes import Store, list_rewrites, wait_until

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def authority(monkeypatch, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    for name in ("https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    openai_clients._get_ssl_context.cache_clear()
    yield authority
    openai_clients._get_ssl_context.cache_clear()


def create_tls_endpoint(authority, name="127.0.0.1"):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    return Endpoint("alpha\nbeta\n", tls=context)


@pytest.fixture
def endpoint(authority):
    with create_tls_endpoint(authority) as server:
        yield server


def relay_bytes(source, sink):
    with suppress(OSError):
        while data := source.recv(65_536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture(params=["direct", "proxy"])
def route(request, endpoint, monkeypatch):
    if request.param == "direct":
        yield
        return
    tunnels = []

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            tunnels.append(self.request.recv(65_536))
            with suppress(OSError), socket.create_connection(("127.0.0.1", endpoint.port)) as upstream:
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                threading.Thread(target=relay_bytes, args=(upstream, self.request), daemon=True).start()
                relay_bytes(self.request, upstream)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.server_address[1]}")
        yield
        proxy.shutdown()
    assert tunnels[0].startswith(b"CONNECT 127.0.0.1:%d" % endpoint.port)
    assert b"sk-secret" not in b"".join(tunnels)


def test_a_plan_arrives(endpoint, route, retrieve):
    result = retrieve(Fanout(Store("a"), OpenAIChat("mock", endpoint.url, "sk-secret"), mode="classic"), "q")
    assert (list_rewrites(result), result.failures) == (["alpha", "beta"], [])


def test_the_connection_is_reused(endpoint, route, long_drain_timeout):
    llm = OpenAIChat("mock", endpoint.url)

    async def call_twice():
        return [[piece async for piece in llm.acall(HELLO)] for _ in range(2)]

    assert [list(llm(HELLO)) for _ in range(2)] == asyncio.run(call_twice())
    assert [request.connection for request in endpoint.requests] == [0, 0, 1, 1]


@pytest.mark.parametrize("reply", [Reply(first_token=math.inf), Reply("alpha", ending="hang")])
def test_skipped_request_is_disconnected(endpoint, route, retrieve, reply):
    def search(query, k):
        assert wait_until(lambda: endpoint.requests)
        return [f"brass desk lamp {n}" for n in range(k)]

    endpoint.script = reply
    fanout = Fanout(search, OpenAIChat("mock", endpoint.url), timeout=60)
    assert retrieve(fanout, "brass desk lamp").skipped_llm
    assert endpoint.requests[0].disconnected.wait(10)


@pytest.mark.parametrize("fault", ["another authority", "another name"])
def test_invalid_certificate_raises_before_any_request(authority, fault):
    arguments = [trustme.CA()] if fault == "another authority" else [authority, "lamps.invalid"]
    with (
        create_tls_endpoint(*arguments) as endpoint,
        pytest.raises(LLMError, match="CERTIFICATE_VERIFY_FAILED"),
    ):
        list(OpenAIChat("mock", endpoint.url, max_retries=0)(HELLO))
    assert not endpoint.requests
