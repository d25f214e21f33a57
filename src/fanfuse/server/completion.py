"""Converts an `Answerer`'s events to a chat completion or its chunks, without I/O."""

import secrets
import time
from typing import Any

from fanfuse.generation.answer import Answer, Context
from fanfuse.generation.answerer import Event
from fanfuse.generation.sources import SourceFormatter
from fanfuse.server.chat_request import MODEL_WITH_SOURCES, ChatRequest
from fanfuse.server.details import describe_answer, describe_context, describe_query
from fanfuse.server.source_list import format_source_list
from fanfuse.types import Query

type JsonObject = dict[str, Any]


class CompletionBuilder:
    def __init__(self, request: ChatRequest, formatter: SourceFormatter) -> None:
        self._request = request
        self._formatter = formatter
        self._identity = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": request.model,
        }
        self._queries: list[JsonObject] = []
        self._role = {"role": "assistant"}

    def build_chunks(self, event: Event) -> list[JsonObject]:
        match event:
            case str():
                return [self._build_chunk(event)]
            case Query():
                return [self._build_chunk("", {"query": query})] if (query := self.add_query(event)) else []
            case Context():
                return [self._build_chunk("", describe_context(event, self._formatter))]
        details, source_list = self._describe(event)
        chunks = [self._build_chunk(source_list)] if source_list else []
        chunks.append(self._build_chunk("", details, finish_reason="stop"))
        if self._request.include_usage:
            chunks.append(self._build_chunk("") | {"choices": [], "usage": _describe_usage(event)})
        return chunks

    def build_completion(self, answer: Answer) -> JsonObject:
        details, source_list = self._describe(answer)
        message = {"role": "assistant", "content": answer.text + source_list, "refusal": None}
        return {
            **self._identity,
            "object": "chat.completion",
            "choices": [{"index": 0, "message": message, "finish_reason": "stop", "logprobs": None}],
            "usage": _describe_usage(answer),
            "fanfuse": details,
        }

    def add_query(self, query: Query) -> JsonObject | None:
        """Record a query, and return its description unless it is hidden or a duplicate."""
        description = describe_query(query)
        if description is None or description in self._queries:
            return None
        self._queries.append(description)
        return description

    def _describe(self, answer: Answer) -> tuple[JsonObject, str]:
        details = {"queries": self._queries, **describe_context(answer, self._formatter)}
        details |= describe_answer(answer)
        return details, format_source_list(details) if self._request.model == MODEL_WITH_SOURCES else ""

    def _build_chunk(
        self, text: str, details: JsonObject | None = None, finish_reason: str | None = None
    ) -> JsonObject:
        """Every chunk has a choice with content, since many clients read it unchecked."""
        choice = {"index": 0, "delta": {**self._role, "content": text}, "finish_reason": finish_reason}
        self._role = {}  # clients concatenate deltas, so only the first names the role
        chunk = {**self._identity, "object": "chat.completion.chunk", "choices": [choice]}
        return chunk if details is None else chunk | {"fanfuse": details}


def _describe_usage(answer: Answer) -> JsonObject:
    usage = answer.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
