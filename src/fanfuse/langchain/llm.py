"""Wraps a LangChain chat model, completion model or Runnable as a fanfuse LLM."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing, suppress
from typing import Any

from langchain_core.language_models import BaseLanguageModel, BaseLLM
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.base import RunnableBindingBase

from fanfuse.adapters.wrapper import FINISH_REASON_KEYS, ComponentWrapper
from fanfuse.errors import ConfigError
from fanfuse.generation.finish_reasons import get_truncation_error
from fanfuse.langchain.callbacks import close_cancelled_runs, create_planner_views, hide_plan_tokens
from fanfuse.langchain.graph_stream import get_answer_config, open_graph_stream
from fanfuse.langchain.runnables import has_fallbacks, is_async, is_async_only, iter_leaves
from fanfuse.runtime.job import Job, get_current_job
from fanfuse.types import LLM, Message, Usage

_MESSAGE_TYPES: dict[str, type[BaseMessage]] = {"system": SystemMessage, "assistant": AIMessage}


def as_llm(llm: Any) -> LLM:
    if not isinstance(llm, Runnable):
        raise ConfigError(f"A {type(llm).__name__} is not a chat model, an LLM or a Runnable.")
    return _ModelWrapper(llm)


class _ModelWrapper(ComponentWrapper):
    open_text_stream = staticmethod(open_graph_stream)

    def __init__(self, llm: Runnable[Any, Any]) -> None:
        super().__init__(llm, is_async=is_async(llm), is_async_only=is_async_only(llm))
        self._completes_text = isinstance(next(iter_leaves(llm)), BaseLLM)
        # A stream with fallbacks never ends its run if it is closed at its first chunk, so it is advanced.
        self._has_fallbacks = has_fallbacks(llm)

    def __call__(self, messages: list[Message]) -> Iterator[str] | AsyncIterator[str]:
        return self._acall(messages) if self._is_async_only else self._stream(messages)

    def _stream(self, messages: list[Message]) -> Iterator[str]:
        llm, request, config = self._prepare(messages)
        reader = _ReplyReader()
        with closing(llm.stream(request, config)) as chunks:
            try:
                for chunk in chunks:
                    yield reader.read_chunk(chunk)
            except GeneratorExit:
                if self._has_fallbacks and reader.chunk_count == 1:
                    with suppress(Exception):
                        next(chunks)
                raise
        reader.finish()

    async def _acall(self, messages: list[Message]) -> AsyncIterator[str]:
        llm, request, config = self._prepare(messages)
        reader = _ReplyReader()
        async with (
            close_cancelled_runs(config) as tracked_config,
            aclosing(llm.astream(request, tracked_config)) as chunks,
        ):
            try:
                async for chunk in chunks:
                    yield reader.read_chunk(chunk)
            except GeneratorExit:
                if self._has_fallbacks:  # at any chunk, as only this closes the model's stream at once
                    with suppress(Exception):
                        async with asyncio.timeout(0):
                            await anext(chunks)
                raise
        reader.finish()

    def _prepare(self, messages: list[Message]) -> tuple[Any, list[BaseMessage], RunnableConfig | None]:
        request = [_MESSAGE_TYPES.get(m["role"], HumanMessage)(content=m["content"]) for m in messages]
        if self._completes_text:
            request.append(AIMessage(""))  # the prompt then ends in "AI: "
        job = get_current_job()
        llm = _configure_for_job(self.wrapped, job)
        if job.name == "plan":
            hide_plan_tokens()
            return llm, request, {"run_name": "fanfuse.plan"}
        return llm, request, get_answer_config() if job.name == "answer" else None


def _configure_for_job(llm: Runnable[Any, Any], job: Job) -> Runnable[Any, Any]:
    """Return `llm`, or a copy with the retries and callbacks that `job` needs."""
    if isinstance(llm, RunnableBindingBase):
        return llm.model_copy(update={"bound": _configure_for_job(llm.bound, job)})
    if not isinstance(llm, BaseLanguageModel):
        return llm
    changes: dict[str, Any] = {} if job.may_retry else _copy_clients_without_retries(llm)
    # Handlers that the model was built with would print or forward the plan's tokens, too.
    if job.name == "plan" and isinstance(llm.callbacks, list) and llm.callbacks:
        changes["callbacks"] = create_planner_views(llm.callbacks)
    # By default, ChatOpenAI detects a truncated stream only at OpenAI's own base URL.
    if hasattr(llm, "root_client") and getattr(llm, "require_finish_signal", False) is None:
        changes["require_finish_signal"] = True
    return llm.model_copy(update=changes) if changes else llm


def _copy_clients_without_retries(llm: BaseLanguageModel[Any]) -> dict[str, Any]:
    """For ChatOpenAI and the models built on it. The copies share the originals' connections."""
    clients = {}
    for name in ("client", "async_client"):
        root = getattr(llm, f"root_{name}", None)
        completions = getattr(getattr(root, "chat", None), "completions", None)
        if root and completions is getattr(llm, name, ()) and getattr(root, "max_retries", 0):
            clients[f"root_{name}"] = client_copy = root.with_options(max_retries=0)
            clients[name] = client_copy.chat.completions
    return clients


class _ReplyReader:
    """Extracts the text of each chunk, and reports the usage and the finish reason to the current job."""

    def __init__(self) -> None:
        self.chunk_count = self._input_tokens = self._output_tokens = 0
        self._finish_reason: str | None = None
        self._job = get_current_job()

    def read_chunk(self, chunk: Any) -> Any:
        self.chunk_count += 1
        if usage := getattr(chunk, "usage_metadata", None):
            self._input_tokens += usage["input_tokens"]
            # Some providers count reasoning tokens in total_tokens only.
            self._output_tokens += max(usage["output_tokens"], usage["total_tokens"] - usage["input_tokens"])
        if not isinstance(chunk, BaseMessage):
            return chunk
        reasons = filter(None, map(chunk.response_metadata.get, FINISH_REASON_KEYS))
        self._finish_reason = next(reasons, self._finish_reason)
        self._job.chars_read += _count_reasoning_chars(chunk)  # for the estimate, if no usage arrives
        return str(chunk.text)

    def finish(self) -> None:
        if self._input_tokens or self._output_tokens:
            self._job.usage = Usage(1, self._input_tokens, self._output_tokens)
        if error := get_truncation_error(self._finish_reason):
            raise error


def _count_reasoning_chars(chunk: BaseMessage) -> int:
    if isinstance(chunk.content, str) and not chunk.additional_kwargs:
        return 0
    return sum(
        len(block.get("reasoning") or "") for block in chunk.content_blocks if block["type"] == "reasoning"
    )
