"""SDK clients for each process and event loop, and interruption of a blocked sync request."""

import asyncio
import os
import socket
import threading
import weakref
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import anyio
import httpx2
import openai

_LIMITS = httpx2.Limits(keepalive_expiry=60)

_get_ssl_context = cache(httpx2.create_ssl_context)  # loading certificates is most of a client's cost


class _SocketTracker:
    """Records the socket of a client that has one connection."""

    connection: socket.socket | None = None
    is_interrupted = False

    def trace(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self.connection = info["return_value"].get_extra_info("socket")
            if self.is_interrupted:
                self.interrupt()

    def interrupt(self) -> None:
        """`close` would not wake a blocked reader. This bypasses the TLS layer, which the reader is using."""
        self.is_interrupted = True
        if self.connection:
            with suppress(OSError):
                socket.socket.shutdown(self.connection, socket.SHUT_RDWR)


class ClientPool:
    def __init__(self, base_url: str) -> None:
        # `Endpoint.headers` decides which key is sent, and `ChatRequest` retries within the deadline.
        self._arguments: dict[str, Any] = {"base_url": base_url, "api_key": "unused", "max_retries": 0}
        self._idle_clients = [self._create_sync_client()]  # now, so no event loop waits for certificates
        self._async_clients: dict[asyncio.AbstractEventLoop, tuple[openai.AsyncOpenAI, object]] = {}
        self._pid = os.getpid()
        _preload_async_backend()
        weakref.finalize(self, _close_sync_clients, self._idle_clients)

    def __reduce__(self) -> tuple[object, ...]:
        return ClientPool, (self._arguments["base_url"],)

    @contextmanager
    def lease_client(self) -> Iterator[tuple[openai.OpenAI, Callable[[], None]]]:
        """Yield an exclusive client, and a function that interrupts its request from any thread."""
        if self._pid != os.getpid():  # after a fork: close this process's copies of the parent's sockets
            _close_sync_clients(self._idle_clients)
            self._pid = os.getpid()
        try:
            client, tracker = self._idle_clients.pop()
        except IndexError:
            client, tracker = self._create_sync_client()
        lock, is_leased = threading.Lock(), True

        def interrupt() -> None:
            with lock:
                if is_leased:  # a late call must not hit the client's next request
                    tracker.interrupt()

        try:
            yield client, interrupt
        finally:
            with lock:
                is_leased = tracker.is_interrupted = False
            self._idle_clients.append((client, tracker))

    async def get_async_client(self) -> openai.AsyncOpenAI:
        """Return the running loop's client. Connections cannot move between loops."""
        loop = asyncio.get_running_loop()
        if loop not in self._async_clients:
            for other in tuple(self._async_clients):
                if other.is_closed():
                    self._async_clients.pop(other, None)
            http_client = httpx2.AsyncClient(verify=_get_ssl_context(), limits=_LIMITS)
            client = openai.AsyncOpenAI(http_client=http_client, **self._arguments)
            closer = _close_with_loop(client)
            # Keep `client` out of the collection that takes `closer`. Otherwise its sockets would close at
            # once, and `closer` would later unregister descriptors that other sockets have reused.
            weakref.finalize(closer, id, client)
            self._async_clients[loop] = (client, closer)
            await anext(closer)
        return self._async_clients[loop][0]

    def _create_sync_client(self) -> tuple[openai.OpenAI, _SocketTracker]:
        tracker = _SocketTracker()
        hooks = {"request": [lambda request: request.extensions.update(trace=tracker.trace)]}
        http_client = httpx2.Client(verify=_get_ssl_context(), limits=_LIMITS, event_hooks=hooks)
        return openai.OpenAI(http_client=http_client, **self._arguments), tracker


@cache
def _preload_async_backend() -> None:
    """Otherwise its import would block the event loop of the first async request for tens of milliseconds."""
    with ThreadPoolExecutor(1) as executor:  # this thread may be running a loop
        executor.submit(anyio.run, anyio.sleep, 0)


async def _close_with_loop(client: openai.AsyncOpenAI) -> AsyncGenerator[None]:
    """An event loop closes a suspended async generator at shutdown, or when it is garbage-collected."""
    try:
        yield
    finally:
        await client.close()


def _close_sync_clients(clients: list[tuple[openai.OpenAI, _SocketTracker]]) -> None:
    with suppress(IndexError):
        while True:
            clients.pop()[0].close()
