"""LLMs of each library's own type that return a preset reply at once, in one chunk."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from llama_index.core.llms import CompletionResponse, CustomLLM, LLMMetadata
from llama_index.core.llms.callbacks import llm_completion_callback

from benchmarks.speed.systems import LANGCHAIN, LLAMA_INDEX


class InstantLLM:
    def __init__(self) -> None:
        self.reply = ""

    def create_model(self, library: str) -> Any:
        if model_class := {LANGCHAIN: _LangChainModel, LLAMA_INDEX: _LlamaIndexModel}.get(library):
            return model_class(get_reply=lambda: self.reply)
        return self._complete

    async def _complete(self, messages: Any) -> str:
        return self.reply


class _LangChainModel(BaseChatModel):
    get_reply: Callable[[], str]

    @property
    def _llm_type(self) -> str:
        return "instant"

    def _generate(self, *args: Any, **kwargs: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=AIMessage(self.get_reply()))])

    async def _agenerate(self, *args: Any, **kwargs: Any) -> ChatResult:
        await asyncio.sleep(0)
        return ChatResult(generations=[ChatGeneration(message=AIMessage(self.get_reply()))])

    def _stream(self, *args: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        yield ChatGenerationChunk(message=AIMessageChunk(self.get_reply()))

    async def _astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        await asyncio.sleep(0)
        yield ChatGenerationChunk(message=AIMessageChunk(self.get_reply()))


class _LlamaIndexModel(CustomLLM):
    get_reply: Callable[[], str]

    @property
    def metadata(self) -> LLMMetadata:
        return LLMMetadata()

    def _build_response(self) -> CompletionResponse:
        return CompletionResponse(text=self.get_reply(), delta=self.get_reply())

    @llm_completion_callback()
    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        return self._build_response()

    @llm_completion_callback()
    async def acomplete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        await asyncio.sleep(0)
        return self._build_response()

    @llm_completion_callback()
    def stream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        return (response for response in [self._build_response()])

    @llm_completion_callback()
    async def astream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        async def stream() -> AsyncIterator[CompletionResponse]:
            yield self._build_response()

        await asyncio.sleep(0)
        return stream()
