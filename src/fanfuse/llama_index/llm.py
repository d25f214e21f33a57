"""Wraps a LlamaIndex LLM as a fanfuse LLM."""

import asyncio
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from contextlib import suppress
from typing import Any

from llama_index.core.base.llms.base import BaseLLM
from llama_index.core.base.llms.types import ChatMessage, ChatResponse, CompletionResponse
from llama_index.core.callbacks import CBEventType, EventPayload
from llama_index.core.llms import CustomLLM

from fanfuse.adapters.wrapper import FINISH_REASON_KEYS
from fanfuse.errors import ConfigError, LLMError
from fanfuse.generation.finish_reasons import get_truncation_error
from fanfuse.llama_index import compat
from fanfuse.llama_index.concurrency import overrides_method
from fanfuse.runtime.job import get_current_job
from fanfuse.runtime.redaction import describe_error
from fanfuse.types import LLM, Message, Reply, Usage


def as_llm(llm: Any) -> LLM:
    if not isinstance(llm, BaseLLM):
        raise ConfigError(f"A {type(llm).__name__} is not an LLM.")
    if compat.is_openai_llm(llm):
        try:
            llm.metadata  # noqa: B018 - every request reads it, and it raises for an unknown model
        except ValueError as error:
            raise ConfigError(
                f"LlamaIndex refused the model name. Correct it, or use OpenAILike. {describe_error(error)}"
            ) from None
    return _LLMWrapper(llm)


class _LLMWrapper:
    acall: Callable[..., Any]
    """Set only if the model is async. `CustomLLM`'s default async methods block."""

    def __init__(self, llm: BaseLLM) -> None:
        self.wrapped = llm
        is_custom = isinstance(llm, CustomLLM)
        # CustomLLM's default chat methods call the completion methods, and would report each request twice.
        has_chat = not is_custom or any(overrides_method(llm, CustomLLM, n) for n in ("chat", "stream_chat"))
        self._method = "chat" if has_chat else "complete"
        self._is_openai = compat.is_openai_llm(llm)
        self._can_stream = True
        if not is_custom or overrides_method(llm, CustomLLM, f"astream_{self._method}"):
            self.acall = self._acall

    def __call__(self, messages: list[Message]) -> Iterator[str]:
        reply = _ReplyReader()
        if self._can_stream:
            try:
                stream = self._send_request("stream_", messages)
                try:
                    for response in stream:
                        yield reply.extract_delta(response)
                except GeneratorExit:
                    _close_generator(stream)
                    self._report_partial_reply(messages, reply)
                    raise
                return reply.finish(requires_reason=self._is_openai)
            except NotImplementedError:
                if reply.last_response is not None:
                    raise
                self._can_stream = False
        yield reply.extract_text(self._send_request("", messages))
        return reply.finish()

    async def _acall(self, messages: list[Message]) -> Reply:
        with suppress(NotImplementedError):
            return self._read_stream(await self._send_request("astream_", messages), messages)
        if isinstance(self.wrapped, CustomLLM):
            return self(messages)  # the core reads a generator in a thread
        try:
            return await self._request_whole_reply(messages)
        except NotImplementedError:
            return self(messages)

    async def _request_whole_reply(self, messages: list[Message]) -> str:
        reply = _ReplyReader()
        text = reply.extract_text(await self._send_request("a", messages))
        reply.finish()
        return text

    async def _read_stream(self, stream: Any, messages: list[Message]) -> AsyncIterator[str]:
        reply = _ReplyReader()
        try:
            async for response in stream:
                yield reply.extract_delta(response)
        except NotImplementedError:
            if reply.last_response is not None:
                raise
            yield await self._request_whole_reply(messages)
            return
        except asyncio.CancelledError:
            self._report_partial_reply(messages, reply)
            raise
        except GeneratorExit:
            if not await self._close_stream(stream):
                self._report_partial_reply(messages, reply)
            raise
        reply.finish(requires_reason=self._is_openai)

    async def _close_stream(self, stream: Any) -> bool:
        """Close `stream`, and return whether it had been received in full.

        LlamaIndex never closes the SDK's stream, so the server would generate until a garbage collection.
        Cancelling the next network read makes the SDK disconnect.
        """
        if compat.has_async_client(self.wrapped):
            with suppress(Exception):
                async with asyncio.timeout(0):
                    async for _ in stream:
                        pass
                return True
        if hasattr(stream, "aclose"):
            await stream.aclose()
        return False

    def _send_request(self, prefix: str, messages: list[Message]) -> Any:
        llm = self.wrapped
        if not get_current_job().may_retry:
            llm = compat.disable_retries(llm, is_async=prefix.startswith("a"))
        method, chat = getattr(llm, prefix + self._method), _to_chat_messages(messages)
        if compat.can_skip_instrumentation(llm):
            method = compat.strip_span(method)
        if self._method == "chat":
            return method(chat)
        return method(llm.messages_to_prompt(chat), formatted=True)  # type: ignore[attr-defined]

    def _report_partial_reply(self, messages: list[Message], reply: _ReplyReader) -> None:
        """LlamaIndex reports a closed stream to callbacks as an error with no text, so no tokens count."""
        manager, response = self.wrapped.callback_manager, reply.last_response
        if manager.handlers and response is not None:
            if isinstance(response, CompletionResponse):
                response = ChatResponse(message=ChatMessage(response.text, role="assistant"))
            payload: dict[str, Any] = {EventPayload.MESSAGES: _to_chat_messages(messages)}
            with manager.event(CBEventType.LLM, payload | {EventPayload.SERIALIZED: {}}) as event:
                event.on_end(payload | {EventPayload.RESPONSE: response})


def _close_generator(stream: Any) -> None:
    """A handler may keep the exception, whose traceback would keep the connection open."""
    if isinstance(stream, Generator):
        signal = GeneratorExit("fanfuse closed the stream early")
        with suppress(GeneratorExit, StopIteration):
            stream.throw(signal)
        signal.__traceback__ = None


def _to_chat_messages(messages: list[Message]) -> list[ChatMessage]:
    return [ChatMessage(role=message["role"], content=message["content"]) for message in messages]


class _ReplyReader:
    """Collects the text, finish reason and token counts of one reply, in any provider's format."""

    def __init__(self) -> None:
        self.last_response: ChatResponse | CompletionResponse | None = None
        self._length = 0
        self._finish_reason: object = None

    def extract_delta(self, response: ChatResponse | CompletionResponse) -> str:
        """`delta` is optional, and the text accumulates."""
        self._record_response(response)
        delta = _get_text(response)[self._length :] if response.delta is None else response.delta
        self._length += len(delta)
        return delta

    def extract_text(self, response: ChatResponse | CompletionResponse) -> str:
        self._record_response(response)
        return _get_text(response)

    def finish(self, *, requires_reason: bool = False) -> None:
        if self.last_response is not None and (usage := _read_usage(self.last_response)):
            get_current_job().usage = usage
        if error := get_truncation_error(self._finish_reason):
            raise error
        if requires_reason and self._finish_reason is None:
            raise LLMError("The LLM's reply was cut short: its stream ended with no finish_reason.")

    def _record_response(self, response: ChatResponse | CompletionResponse) -> None:
        self.last_response, raw = response, response.raw
        if isinstance(choices := _get_field(raw, "choices"), list) and choices:
            reason = _get_field(choices[0], "finish_reason")
        elif isinstance(raw, dict) and "response" not in raw:
            holders = (raw, raw.get("delta"), raw.get("messageStop"))
            reasons = (_get_field(holder, key) for holder in holders for key in FINISH_REASON_KEYS)
            reason = next(filter(None, reasons), None)
        else:  # an event of the Responses API, or Ollama's completion
            reason = _get_field(_get_field(raw, "response"), "status") or _get_field(raw, "done_reason")
        self._finish_reason = reason or self._finish_reason


def _read_usage(response: ChatResponse | CompletionResponse) -> Usage | None:
    """Gemini and xAI leave reasoning tokens out of the output count, but not out of the total."""
    raw = response.raw
    usages = (_get_field(holder, "usage") for holder in (raw, _get_field(raw, "response")))
    for counts in filter(None, (response.additional_kwargs, *usages, _get_field(raw, "usage_metadata"))):
        input_tokens = _find_count(counts, "prompt_tokens", "input_tokens", "prompt_token_count")
        output_tokens = _find_count(counts, "completion_tokens", "output_tokens", "candidates_token_count")
        total_tokens = _find_count(counts, "total_tokens", "total_token_count")
        if input_tokens and (output_tokens := max(output_tokens, total_tokens - input_tokens)):
            return Usage(1, input_tokens, output_tokens)
    return None


def _find_count(counts: Any, *names: str) -> int:
    return next((value for name in names if type(value := _get_field(counts, name)) is int), 0)


def _get_field(raw: Any, name: str) -> Any:
    """A raw reply is the SDK's object, until an event handler replaces it with a dict."""
    return raw.get(name) if isinstance(raw, dict) else getattr(raw, name, None)


def _get_text(response: ChatResponse | CompletionResponse) -> str:
    return response.text if isinstance(response, CompletionResponse) else response.message.content or ""
