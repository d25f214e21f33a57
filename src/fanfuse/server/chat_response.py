"""Sends a chat completion, and cancels the work behind it when the client disconnects."""

import asyncio
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from fanfuse.generation.answer import Answer
from fanfuse.generation.answerer import Event
from fanfuse.server.completion import CompletionBuilder
from fanfuse.server.errors import to_api_error
from fanfuse.types import Query

_KEEP_ALIVE_SECONDS = 15  # proxies close an idle connection, commonly after 60 s
# A write for each token is most of the server's CPU time, so text after the first piece is batched.
_FLUSH_INTERVAL_SECONDS = 0.05
_HEADERS = {"cache-control": "no-store", "x-accel-buffering": "no"}  # the second is for nginx


class ChatResponse(Response):
    """Starlette's own responses notice a disconnect only while streaming, and leave the generator open."""

    def __init__(self, events: AsyncGenerator[Event], builder: CompletionBuilder, *, stream: bool) -> None:
        self.media_type = "text/event-stream" if stream else "application/json"
        self.init_headers(_HEADERS)
        self._events = events
        self._builder = builder
        self._stream = stream
        self._is_stream_open = False
        self._buffered_text = ""
        self._send_lock = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        self._work = work = asyncio.create_task(
            self._send_stream() if self._stream else self._send_completion()
        )
        tasks = [work, asyncio.create_task(_wait_for_disconnect(receive))]
        try:
            while not any(task.done() for task in tasks):
                if self._is_stream_open:
                    await self._send_body(": keep-alive\n\n")
                await asyncio.wait(tasks, timeout=_KEEP_ALIVE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        if not work.cancelled():
            work.result()

    async def _send_completion(self) -> None:
        try:
            async with aclosing(self._events) as events:
                async for event in events:
                    if isinstance(event, Query):
                        self._builder.add_query(event)
                    elif isinstance(event, Answer):
                        body = json.dumps(self._builder.build_completion(event))
        except Exception as error:
            raise to_api_error(error) from None
        await self._send_body(body, more_body=False)

    async def _send_stream(self) -> None:
        """The status waits for the first chunk, so that an earlier error gets its own status."""
        flusher = None
        try:
            async with aclosing(self._events) as events:
                async for event in events:
                    if isinstance(event, str) and flusher:
                        self._buffered_text += event
                        continue
                    await self._flush(event)
                    if isinstance(event, str):
                        flusher = asyncio.create_task(self._flush_periodically())
            last_data = "[DONE]"
        except Exception as error:
            if not self._is_stream_open:
                raise to_api_error(error) from None
            await self._flush()
            last_data = json.dumps(to_api_error(error).to_dict())
        finally:
            if flusher:
                flusher.cancel()
        await self._send_body(f"data: {last_data}\n\n", more_body=False)

    async def _flush_periodically(self) -> None:
        while True:
            await asyncio.sleep(_FLUSH_INTERVAL_SECONDS)
            await self._flush()

    async def _flush(self, *events: Event) -> None:
        """Send the buffered text, then `events`. The lock keeps the order if the client reads slowly."""
        async with self._send_lock:
            text, self._buffered_text = self._buffered_text, ""
            pending = (text, *events) if text else events
            if chunks := [chunk for event in pending for chunk in self._builder.build_chunks(event)]:
                await self._send_body("".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks))

    async def _send_body(self, text: str, *, more_body: bool = True) -> None:
        try:
            if not self._is_stream_open:
                await self._send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            self._is_stream_open = more_body
            await self._send({"type": "http.response.body", "body": text.encode(), "more_body": more_body})
        except OSError:  # how some ASGI servers report a disconnect
            self._work.cancel()


async def _wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
