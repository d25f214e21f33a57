"""One call to an LLM, retriever or reranker, and its events."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from fanfuse.types import Usage


class Reader(Protocol):
    """Turns a reply into items. It runs in the job, so the stream is closed as soon as it is `done`."""

    done: bool
    """Set it to have the stream closed."""

    def feed(self, chunk: str) -> Sequence[Any]: ...

    def finish(self) -> Sequence[Any]: ...


@dataclass(eq=False, slots=True, repr=False)
class Job:
    """A call of `target(*args, **kwargs)`. Async callers use `target.acall` where it exists."""

    name: str
    target: Any = None
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    deadline: float | None = None
    """On the `time.monotonic` clock."""
    reader: Reader | None = None
    """Set for an LLM: the result is then read as a stream of text."""
    collect: Callable[[Any], Any] | None = None
    """Applied to the result where it was made, as a lazy result may block or fail."""
    may_retry: bool = True

    cancelled: bool = False
    holds_thread: bool = False
    chars_read: int = 0
    usage: Usage | None = None
    """An LLM that knows its token counts puts them here."""
    attempts: int | None = None
    """An LLM that retries, or may hold a request back, counts here those that it sent."""
    problems: list[str] = field(default_factory=list)
    """A retriever that returns only part of its results says why here."""
    _interrupts: list[Callable[[], object]] = field(default_factory=list)

    def get_remaining_seconds(self) -> float | None:
        return None if self.deadline is None else max(0.0, self.deadline - time.monotonic())

    def cancel(self) -> None:
        self.cancelled = True
        for interrupt in tuple(self._interrupts):
            interrupt()

    @contextmanager
    def on_cancel(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """Inside the block, a cancellation calls `interrupt`, perhaps twice and from another thread."""
        self._interrupts.append(interrupt)
        try:
            if self.cancelled:
                interrupt()
            yield
        finally:
            self._interrupts.remove(interrupt)

    def get_llm_usage(self) -> Usage:
        """Return the reported usage, or an estimate from the size of the request and of what was read."""
        requests = 1 if self.attempts is None else self.attempts
        if self.usage is not None:
            return replace(self.usage, requests=requests)
        if not requests:
            return Usage()
        sent = sum(len(message["content"].encode(errors="replace")) + 16 for message in self.args[0])
        return Usage(requests, -(-sent // 4), -(-self.chars_read // 4), estimated=True)


@dataclass(slots=True)
class JobEvent:
    """A message from a job: a reader's `items` while it runs, then `done` with a `value` or an `error`."""

    job: Job
    items: Sequence[Any] = ()
    done: bool = False
    value: Any = None
    error: BaseException | None = None


running_job: ContextVar[Job | None] = ContextVar("fanfuse_job", default=None)


def get_current_job() -> Job:
    """Return the calling job or, in a direct call, a new one with no deadline."""
    return running_job.get() or Job("direct")
