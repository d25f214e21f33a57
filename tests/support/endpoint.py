"""A scriptable OpenAI-compatible server on a loopback port.

    with Endpoint(lambda messages: "Hello [1]", first_token=0.4, tokens_per_second=60) as endpoint:
        llm = OpenAIChat("mock", base_url=endpoint.url)

The script is a str, a `Reply`, a function from the messages to either, or a list of them that is used up
in order, with the last one repeating. One thread serves any number of connections.
"""

import asyncio
import itertools
import json
import math
import threading
import time
from dataclasses import dataclass, field
from typing import Literal

CHARS_PER_TOKEN = 5


@dataclass
class Reply:
    text: str = ""
    """With an error status, the error's message."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    first_token: float | None = None
    """Seconds before anything is sent, headers included. None takes the endpoint's; `math.inf` hangs."""
    tokens_per_second: float | None = None
    finish_reason: str = "stop"
    ending: Literal["whole", "cut", "unfinished", "error", "hang", "drip"] = "whole"
    """After the text: drop the connection, end with no finish_reason, send an error event, go silent,
    or send a space every 50 ms for ever."""
    streams: bool = True
    """False ignores `stream=True`."""
    reports_usage: bool = True
    raw: bytes | None = None
    """Sent as the whole body, in place of all the above."""


@dataclass
class Request:
    path: str
    headers: dict
    """With lower-case names."""
    body: dict
    connection: int
    received_at: float = field(default_factory=time.monotonic)
    tokens_sent: int = 0
    finished: threading.Event = field(default_factory=threading.Event)
    disconnected: threading.Event = field(default_factory=threading.Event)
    """Set when the client left before the reply was whole."""

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def prompt_tokens(self):
        return sum(math.ceil(len(str(message["content"])) / CHARS_PER_TOKEN) for message in self.messages)


class Endpoint:
    """`slots` is how many requests are served at once. `requests` is the log, unless `keep_log` is off."""

    def __init__(
        self,
        script="Hello.",
        *,
        first_token=0.0,
        tokens_per_second=math.inf,
        slots=None,
        keep_log=True,
        tls=None,
    ):
        self.script = script
        self.first_token = first_token
        self.tokens_per_second = tokens_per_second
        self.requests = []
        self._keep_log = keep_log
        self._tls = tls
        self._slots = asyncio.Semaphore(slots or 10**9)
        self._served = itertools.count()
        self._numbers = itertools.count()
        self._connections = set()

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="endpoint", daemon=True)
        self._thread.start()
        listening = self._loop.create_server(
            lambda: _Connection(self), "127.0.0.1", 0, backlog=4096, ssl=self._tls
        )
        self._server = asyncio.run_coroutine_threadsafe(listening, self._loop).result()
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}/v1"
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def open_connections(self):
        return len(self._connections)

    async def _shut_down(self):
        self._server.close()
        while self._connections or len(asyncio.all_tasks()) > 1:
            for connection in tuple(self._connections):
                connection.transport.abort()
            await asyncio.sleep(0.001)

    def _reply_to(self, request):
        if self._keep_log:
            self.requests.append(request)
        reply = self.script
        if isinstance(reply, list):
            reply = reply[min(next(self._served), len(reply) - 1)]
        if callable(reply):
            try:
                reply = reply(request.messages)
            except Exception as error:
                reply = Reply(f"The script raised {error!r}", status=500)
        return Reply(reply) if isinstance(reply, str) else reply

    async def _serve(self, request, reply, transport):
        async with self._slots:
            await asyncio.sleep(self.first_token if reply.first_token is None else reply.first_token)
            starts = range(0, len(reply.text), CHARS_PER_TOKEN)
            tokens = [reply.text[start : start + CHARS_PER_TOKEN] for start in starts]
            pause = 1 / (reply.tokens_per_second or self.tokens_per_second)
            if reply.raw is not None:
                _send_whole(transport, reply, reply.raw)
            elif reply.status != 200:
                _send_whole(transport, reply, json.dumps({"error": {"message": reply.text}}).encode())
            elif reply.streams and request.body.get("stream"):
                await _stream(request, reply, tokens, pause, transport)
            else:
                await asyncio.sleep(pause * max(len(tokens) - 1, 0))
                request.tokens_sent = len(tokens)
                message = {"role": "assistant", "content": reply.text}
                choice = {"index": 0, "message": message, "finish_reason": reply.finish_reason}
                usage = _usage(request) if reply.reports_usage else None
                _send_whole(transport, reply, _completion(request, "chat.completion", [choice], usage))
            request.finished.set()


class _Connection(asyncio.Protocol):
    def __init__(self, endpoint):
        self._endpoint = endpoint
        self._number = next(endpoint._numbers)
        self._received = b""
        self._request = self._task = None

    def connection_made(self, transport):
        self.transport = transport
        self._endpoint._connections.add(self)

    def data_received(self, data):
        self._received += data
        head, has_ended, body = self._received.partition(b"\r\n\r\n")
        if not has_ended:
            return
        first, *lines = head.decode("latin-1").split("\r\n")
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        if len(body) >= int(headers.get("content-length", 0)):
            self._received = b""
            self._request = Request(first.split()[1], headers, json.loads(body or "{}"), self._number)
            reply = self._endpoint._reply_to(self._request)
            self._task = asyncio.create_task(self._endpoint._serve(self._request, reply, self.transport))

    def connection_lost(self, error):
        self._endpoint._connections.discard(self)
        if self._task and self._task.cancel():
            self._request.disconnected.set()


async def _stream(request, reply, tokens, pause, transport):
    def send(data):
        if not transport.is_closing():
            transport.write(b"%x\r\ndata: %b\n\n\r\n" % (len(data) + 8, data))

    def send_delta(delta, finish_reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        send(_completion(request, "chat.completion.chunk", [choice]))

    transport.write(_head(reply, {"content-type": "text/event-stream", "transfer-encoding": "chunked"}))
    send_delta({"role": "assistant", "content": ""})
    started = time.monotonic()
    for position, token in enumerate(tokens):
        if pause and position:
            await asyncio.sleep(started + position * pause - time.monotonic())
        send_delta({"content": token})
        request.tokens_sent += 1
    while reply.ending in ("hang", "drip"):
        await asyncio.sleep(0.05)
        if reply.ending == "drip":
            send_delta({"content": " "})
    if reply.ending == "cut":
        transport.close()
        return
    if reply.ending == "error":
        send(b'{"error": {"message": "The model broke down."}}')
    elif reply.ending == "whole":
        send_delta({}, reply.finish_reason)
        if reply.reports_usage and (request.body.get("stream_options") or {}).get("include_usage"):
            send(_completion(request, "chat.completion.chunk", [], _usage(request)))
        send(b"[DONE]")
    if not transport.is_closing():
        transport.write(b"0\r\n\r\n")


def _completion(request, kind, choices, usage=None):
    fields = {"id": "mock", "object": kind, "created": 0, "model": request.body.get("model")}
    return json.dumps({**fields, "choices": choices, "usage": usage}).encode()


def _usage(request):
    read, written = request.prompt_tokens, request.tokens_sent
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _send_whole(transport, reply, body):
    transport.write(_head(reply, {"content-type": "application/json", "content-length": len(body)}) + body)


def _head(reply, headers):
    headers = headers | {name.lower(): value for name, value in reply.headers.items()}
    lines = [f"HTTP/1.1 {reply.status} Mock", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode()
