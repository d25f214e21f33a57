"""An LLM behind any OpenAI-compatible Chat Completions endpoint."""

import asyncio
import hashlib
import json
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator, Mapping
from contextlib import suppress
from typing import Any

import httpx2
import openai

from fanfuse.arguments import check_count, check_seconds
from fanfuse.errors import ConfigError
from fanfuse.models.openai_clients import ClientPool
from fanfuse.models.openai_endpoint import Endpoint
from fanfuse.models.openai_request import ATTEMPT_ERRORS, ChatRequest, SharedState
from fanfuse.runtime.workers import run_in_thread
from fanfuse.types import Message

_DRAIN_TIMEOUT_SECONDS = 0.1
_EVENT_TERMINATOR = b"\n\n"  # some servers omit the last one
_RESERVED_PARAMETERS = {"messages", "stream", "stream_options"}
_SDK_ARGUMENTS = {
    "api_base": "base_url",
    "default_headers": "headers",
    "extra_headers": "headers",
    "key": "api_key",
    "openai_api_key": "api_key",
    "url": "base_url",
}


class OpenAIChat:
    """Streams replies from an endpoint. One instance serves any threads, event loops and forks.

    `OPENAI_API_KEY` is sent only to OpenAI and to `OPENAI_BASE_URL`; another `base_url` gets `api_key` or
    no key. Further keyword arguments, such as `temperature`, go into each request as they are.
    """

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        timeout: float = 600,
        max_retries: int = 2,
        max_parallel_requests: int = 4,
        **parameters: Any,
    ) -> None:
        if not isinstance(model, str) or not model.strip():
            raise ConfigError("model must be the name of a model.")
        check_seconds("timeout", timeout)
        check_count("max_retries", max_retries, 0, 100)
        check_count("max_parallel_requests", max_parallel_requests, 1, 1_000)
        self.model = model
        self.max_parallel_requests = max_parallel_requests
        """How many requests the plan for one question may send at once."""
        endpoint = Endpoint(base_url, api_key, headers or {})
        parameters = _validate_parameters(parameters)
        self._shared = SharedState(endpoint, model, parameters, timeout, max_retries)
        self._clients = ClientPool(endpoint.base_url)
        # A digest, since the URL's query and the parameters may hold secrets.
        identity = json.dumps([model, endpoint.url, sorted(parameters.items())])
        self.cache_key = f"openai:{hashlib.sha256(identity.encode()).hexdigest()}"
        """Differs wherever the model, the URL or a parameter does."""

    def __repr__(self) -> str:
        return f"OpenAIChat({self.model!r}, base_url={self._shared.endpoint.base_url!r})"

    def __deepcopy__(self, memo: object) -> OpenAIChat:
        """Frameworks copy their components. A copy shares the connections and the rate limit."""
        return self

    def __call__(self, messages: list[Message]) -> Generator[str]:
        """Stream the reply. Closing the generator ends the request."""
        request = ChatRequest(self._shared, messages)
        while not request.is_complete:
            if delay := request.get_delay():
                with request.job.on_cancel((cancelled := threading.Event()).set):
                    cancelled.wait(delay)
                continue
            try:
                with self._clients.lease_client() as (client, interrupt), request.job.on_cancel(interrupt):
                    chunks = client.post(**request.start_attempt(), stream_cls=openai.Stream[object])
                    chunks.response.stream = _MonitoredBody(chunks.response.stream, request, interrupt)
                    with chunks:
                        yield from filter(None, map(request.reply.read_chunk, chunks))
                if text := request.reply.read_unstreamed_body():
                    yield text
                request.finish_attempt()
            except ATTEMPT_ERRORS as error:
                request.fail_attempt(error)

    async def acall(self, messages: list[Message]) -> AsyncGenerator[str]:
        """Stream the reply. Closing the generator or cancelling its task ends the request."""
        request = ChatRequest(self._shared, messages)
        while not request.is_complete:
            if delay := request.get_delay():
                await asyncio.sleep(delay)
                continue
            client = await self._clients.get_async_client()
            try:
                chunks = await client.post(**request.start_attempt(), stream_cls=openai.AsyncStream[object])
                chunks.response.stream = _MonitoredBody(chunks.response.stream, request)
                async with chunks:
                    async for chunk in chunks:
                        if text := request.reply.read_chunk(chunk):
                            yield text
                if text := request.reply.read_unstreamed_body():
                    yield text
                request.finish_attempt()
            except ATTEMPT_ERRORS as error:
                request.fail_attempt(error)


class _MonitoredBody(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """Applies the deadline and the size limit to a response body, below the SDK's SSE parser."""

    def __init__(
        self, stream: Any, request: ChatRequest, interrupt: Callable[[], None] | None = None
    ) -> None:
        self._stream, self._request, self._interrupt = stream, request, interrupt
        self._iterator = iter(stream) if interrupt else aiter(stream)  # only a sync read needs `interrupt`

    def __iter__(self) -> Iterator[bytes]:
        yield from map(self._request.check_data, self._iterator)
        yield _EVENT_TERMINATOR

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for data in self._iterator:
            yield self._request.check_data(data)
        yield _EVENT_TERMINATOR

    def close(self) -> None:
        """Drain a finished reply, so that its connection is reused. The SDK does that only when async."""
        if self._request.reply.finish_reason and (interrupt := self._interrupt):
            drained = threading.Event()
            run_in_thread(lambda: drained.wait(_DRAIN_TIMEOUT_SECONDS) or interrupt())
            with suppress(Exception):
                next(self._iterator, None)
            drained.set()
        self._stream.close()

    async def aclose(self) -> None:
        await self._stream.aclose()


def _validate_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    parameters |= parameters.pop("extra_body", None) or {}
    for name, value in parameters.items():
        if name in _RESERVED_PARAMETERS:
            raise ConfigError(f"OpenAIChat sets {name} itself.")
        if name in _SDK_ARGUMENTS:  # it would be sent in the body, perhaps to the wrong server
            raise ConfigError(f"OpenAIChat has no argument {name}. Did you mean {_SDK_ARGUMENTS[name]}?")
        try:
            json.dumps(value, allow_nan=False)
        except TypeError, ValueError:
            raise ConfigError(f"{name} goes into the request, so it must be a JSON value.") from None
    return parameters
