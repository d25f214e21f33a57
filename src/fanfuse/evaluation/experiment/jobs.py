"""Calls a retriever or an LLM outside a retrieval."""

import time
from collections.abc import Generator

from fanfuse.errors import LLMError
from fanfuse.runtime.drivers import Wait, drive, get_last_event, run_job
from fanfuse.runtime.job import Job, JobEvent, Reader
from fanfuse.runtime.llm_errors import raise_if_llm_misconfigured
from fanfuse.runtime.redaction import describe_error
from fanfuse.runtime.runner import Runner
from fanfuse.types import LLM, Message, Usage


def run_blocking(job: Job, timeout: float | None) -> JobEvent:
    """Run `job` on the runtime, so that async callables and timeouts work as they do in a retrieval."""

    def run_flow(runner: Runner) -> Generator[Wait | JobEvent, list[JobEvent]]:
        yield (yield from run_job(runner, job))

    job.deadline = None if timeout is None else time.monotonic() + timeout
    event: JobEvent = get_last_event(drive(run_flow))
    return event


def call_llm(llm: LLM, messages: list[Message], reader: Reader, timeout: float | None) -> Usage:
    """Stream one reply into `reader`, or raise `LLMError`."""
    event = run_blocking(Job("evaluate", llm, (messages,), reader=reader), timeout)
    if event.error is not None:
        raise_if_llm_misconfigured(event.error)
        raise LLMError(describe_error(event.error))
    return event.job.get_llm_usage()
