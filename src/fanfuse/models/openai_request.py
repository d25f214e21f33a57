"""The deadline, retries and error classification of one chat request, without I/O."""

import json
import math
import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2
import openai

from fanfuse.errors import ConfigError, FanfuseError, LLMError
from fanfuse.generation.finish_reasons import get_truncation_error
from fanfuse.models.openai_endpoint import Endpoint
from fanfuse.models.openai_reply import ErrorReply, Reply, extract_error_message
from fanfuse.runtime.job import get_current_job
from fanfuse.runtime.llm_errors import get_rejected_setting
from fanfuse.types import Message

ATTEMPT_ERRORS = (openai.APIError, httpx2.RequestError, ErrorReply, *Reply.PARSE_ERRORS)

_INITIAL_BACKOFF_SECONDS = 0.25
_CONNECT_TIMEOUT_SECONDS = 10.0
_MAX_DELAY_SECONDS = 120.0
_RETRYABLE_STATUSES = {408, 409, 429, *range(500, 600)} - {501}
_STREAM_OPTIONS = re.compile("stream_options|include_usage")
_UNSUPPORTED = re.compile(r"unsupported|unrecognized|unknown|not (supported|permitted|allowed)", re.I)


class _LLMTimeoutError(LLMError, TimeoutError):
    pass


@dataclass(repr=False)
class SharedState:
    """What all requests of one `OpenAIChat` share."""

    endpoint: Endpoint
    model: str
    parameters: Mapping[str, Any]
    timeout: float
    max_retries: int
    accepts_stream_options: bool = True
    rate_limited_until: float = 0.0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"rate_limited_until": 0.0}  # another machine has another monotonic clock


class ChatRequest:
    def __init__(self, shared: SharedState, messages: list[Message]) -> None:
        self.job = job = get_current_job()
        job.attempts = job.attempts or 0
        self.reply = Reply(job)
        self.is_complete = False
        self._shared = shared
        self._url = shared.endpoint.base_url
        self._body: dict[str, Any] = {"model": shared.model, "messages": messages, "stream": True}
        self._deadline = min(job.deadline or math.inf, time.monotonic() + shared.timeout)
        self._max_retries = shared.max_retries if job.may_retry else 0
        self._retry_count = 0
        self._retry_at = 0.0
        self._sent_stream_options = False
        self._error: FanfuseError | None = None

    def get_delay(self) -> float:
        """Return the seconds until the next attempt, or raise if none is left.

        Errors are raised here, outside any `except` block, so none is chained to one that holds a key.
        """
        self._check_deadline()
        if self._error is not None:
            raise self._error
        now = time.monotonic()
        if (delay := self._shared.rate_limited_until - now) <= 0:
            return max(self._retry_at - now, 0.0)
        if not self.job.may_retry or now + delay >= self._deadline:
            raise LLMError(
                f"The request was not sent: {self._url} is rate-limited or overloaded, "
                f"and its Retry-After lasts another {delay:.1f} s."
            )
        return delay + random.uniform(0, min(delay, self._deadline - now - delay) / 4)

    def check_data(self, data: bytes) -> bytes:
        self._check_deadline()  # the HTTP timeout restarts with each read, so a slow stream would outlast it
        self.reply.record_bytes(data)
        return data

    def _check_deadline(self) -> None:
        if self.job.cancelled:
            raise LLMError("The request was cancelled.")
        if time.monotonic() >= self._deadline:
            raise _LLMTimeoutError(f"{self._url} did not finish its reply in time.")

    def start_attempt(self) -> dict[str, Any]:
        """Return the arguments of the SDK's `post`, which skips the typed method's costly body transform."""
        self.job.attempts = (self.job.attempts or 0) + 1
        self.reply = Reply(self.job)
        self._sent_stream_options = self._shared.accepts_stream_options
        options = {"stream_options": {"include_usage": True}} if self._sent_stream_options else {}
        seconds = max(self._deadline - time.monotonic(), 0.001)
        timeout = httpx2.Timeout(seconds, connect=min(seconds, _CONNECT_TIMEOUT_SECONDS))
        return {
            "path": self._shared.endpoint.url,
            # As ASCII, because UTF-8 cannot encode the lone surrogates of badly decoded text.
            "content": json.dumps({**self._body, **options, **self._shared.parameters}).encode(),
            "options": {"headers": self._shared.endpoint.headers, "timeout": timeout},
            "cast_to": object,  # chunks stay dicts
            "stream": True,
        }

    def finish_attempt(self) -> None:
        if self.reply.finish_reason is None:
            self._error = LLMError("The LLM's reply ended before it was finished.")
        else:
            self._error = get_truncation_error(self.reply.finish_reason)
        self.is_complete = self._error is None

    def fail_attempt(self, error: Exception) -> None:
        """Schedule a retry, or record the error that `get_delay` raises."""
        redact = self._shared.endpoint.redact_message
        match error:
            case openai.APIStatusError():
                self._handle_http_error(error)
            case httpx2.RequestError() | openai.APIConnectionError() if self.reply.finish_reason:
                self.finish_attempt()  # only the usage or the end of the body is missing
            case httpx2.RequestError() | openai.APIConnectionError():
                cause = (error.__cause__ or error) if isinstance(error, openai.APIError) else error
                detail = redact(f"{type(cause).__name__}: {cause}".rstrip(": "))
                verb = "broke off" if self.reply.has_text else "failed"
                self._schedule_retry(LLMError(f"The connection to {self._url} {verb} ({detail})."))
            case openai.APIError() | ErrorReply():
                detail = extract_error_message(getattr(error, "body", str(error)))
                self._error = LLMError(f"{self._url} sent an error: {redact(detail)}")
            case _:
                self._error = LLMError(f"The reply of {self._url} is not a chat completion, or is truncated.")

    def _handle_http_error(self, error: openai.APIStatusError) -> None:
        shared, status = self._shared, error.status_code
        body = json.dumps(error.body)[:4000]
        message = shared.endpoint.redact_message(extract_error_message(error.body or ""))
        detail = f"HTTP {status}: {message}".rstrip(": ")
        if status in (400, 422) and self._sent_stream_options and _STREAM_OPTIONS.search(body):
            shared.accepts_stream_options = False  # the next attempt differs, so it is not a retry
        elif setting := self._describe_rejected_setting(status, body):
            self._error = ConfigError(f"{self._url} refused {setting}. {detail}")
        elif status in _RETRYABLE_STATUSES and "insufficient_quota" not in body:
            delay = _parse_retry_after(error.response.headers)
            until = time.monotonic() + min(delay, _MAX_DELAY_SECONDS)
            shared.rate_limited_until = max(shared.rate_limited_until, until)
            self._schedule_retry(LLMError(f"{self._url} answered {detail}"), delay)
        else:
            self._error = LLMError(f"{self._url} answered {detail}")

    def _describe_rejected_setting(self, status: int, body: str) -> str | None:
        endpoint, model = self._shared.endpoint, f"the model {self._shared.model!r}"
        match get_rejected_setting(status, body):
            case "key" if not endpoint.key:
                return "a request without an API key; pass api_key (OPENAI_API_KEY is for OPENAI_BASE_URL)"
            case "key" if status == 403:
                return f"the API key in {endpoint.key_source}, or its access to {model}"
            case "key":
                return f"the API key in {endpoint.key_source}"
            case "model":
                return model
            case "model or address":
                return f"{model}, or the base URL is wrong (most end in /v1)"
        if status in (400, 422) and _UNSUPPORTED.search(body):
            return next((f"the parameter {name}" for name in self._shared.parameters if name in body), None)
        return "the base URL; redirects are not followed" if 300 <= status < 400 else None

    def _schedule_retry(self, error: LLMError, delay: float = 0.0) -> None:
        delay = delay or _INITIAL_BACKOFF_SECONDS * 2**self._retry_count * random.uniform(0.75, 1.25)
        self._retry_at = time.monotonic() + delay
        self._retry_count += 1
        is_late = self._retry_at >= self._deadline or delay > _MAX_DELAY_SECONDS
        if is_late or self._retry_count > self._max_retries or self.reply.has_text:
            self._error = error


def _parse_retry_after(headers: Mapping[str, str]) -> float:
    """Return the delay in seconds, or 0 if the server requests none."""
    for name, seconds_per_unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) * seconds_per_unit)
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0.0
