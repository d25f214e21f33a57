"""Extracts text, usage and the finish reason from the chunks that the SDK's SSE parser yields."""

import json
from typing import Any

from fanfuse.errors import LLMError
from fanfuse.runtime.job import Job
from fanfuse.types import Usage

MAX_EVENT_BYTES = 8_000_000


class Reply:
    """A malformed reply raises one of `PARSE_ERRORS`."""

    PARSE_ERRORS = (AttributeError, RecursionError, TypeError, ValueError)

    def __init__(self, job: Job) -> None:
        self.finish_reason: str | None = None
        self.has_text = False
        self._job = job
        self._has_chunks = False
        self._unparsed = bytearray()

    def record_bytes(self, data: bytes) -> None:
        self._unparsed += data
        if len(self._unparsed) > MAX_EVENT_BYTES:  # the SDK's parser has no limit
            raise LLMError(f"One event of the LLM's reply is over {MAX_EVENT_BYTES:,} bytes.")

    def read_chunk(self, chunk: Any, field: str = "delta") -> str:
        self._has_chunks = True
        self._unparsed.clear()
        if chunk.get("error") or chunk.get("object") == "error":
            raise ErrorReply(extract_error_message(chunk))
        usage = chunk.get("usage") or {}
        input_tokens, output_tokens = usage.get("prompt_tokens"), usage.get("completion_tokens")
        if isinstance(input_tokens, int) and isinstance(output_tokens, int) and input_tokens + output_tokens:
            # Some providers count reasoning tokens in total_tokens only.
            output_tokens = max(output_tokens, (usage.get("total_tokens") or 0) - input_tokens)
            self._job.usage = Usage(1, input_tokens, output_tokens)
        choice: Any = next((choice for choice in chunk.get("choices") or () if not choice.get("index")), {})
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        message = choice.get(field) or {}
        # For the estimate that stands in when no usage is reported.
        self._job.chars_read += len(message.get("reasoning_content") or message.get("reasoning") or "")
        text = message.get("content") or message.get("refusal") or ""
        if not isinstance(text, str):
            text = "".join(part.get("text") for part in text if part.get("type") == "text")
        self.has_text |= bool(text)
        return text

    def read_unstreamed_body(self) -> str:
        """Return the text of a body without events, from a server that ignores `stream`."""
        if self._unparsed.startswith(b"error:"):  # from older llama-servers; the SDK skips this field
            raise ErrorReply(self._unparsed[6:].decode(errors="replace"))
        if self._has_chunks:
            return ""
        completion = json.loads(self._unparsed)
        text = self.read_chunk(completion, "message")
        if completion.get("choices"):  # valid JSON was not truncated in transit
            self.finish_reason = self.finish_reason or "stop"
        return text


class ErrorReply(Exception):
    """The server sent an error with status 200. The message may echo a key."""


def extract_error_message(body: Any) -> str:
    for key in ("error", "message"):
        if isinstance(body, dict) and body.get(key):
            body = body[key]
    return body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)
