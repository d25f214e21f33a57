"""OpenTelemetry spans, for programs that use it. They hold counts and names, never text."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from fanfuse.runtime.job import Job

_UNTRACED = nullcontext()


def _get_api() -> Any:
    # A program that has set up a tracer has imported the API, so the others pay nothing.
    return sys.modules.get("opentelemetry.trace")


@contextmanager
def start_flow_span(runner: Any, name: str) -> Iterator[dict[str, Any]]:
    """Make a span the parent of the runner's jobs. Attributes put in the dict are set at its end."""
    attributes: dict[str, Any] = {}
    if (api := _get_api()) is None:
        yield attributes
        return
    # The span is never made current: a flow is suspended while its caller runs other code.
    parent = runner.span
    span = _start_span(api, name, parent)
    runner.span = span if span.is_recording() else None
    try:
        with _end_span_on_exit(api, span):
            yield attributes
            span.set_attributes({f"fanfuse.{key}": value for key, value in attributes.items()})
    finally:
        runner.span = parent


def start_job_span(parent: Any, job: Job) -> AbstractContextManager[None]:
    return _UNTRACED if parent is None else _use_span(parent, job.name)


@contextmanager
def _use_span(parent: Any, name: str) -> Iterator[None]:
    api = _get_api()
    span = _start_span(api, name, parent)
    with (
        _end_span_on_exit(api, span),
        api.use_span(span, record_exception=False, set_status_on_exception=False),
    ):
        yield


def _start_span(api: Any, name: str, parent: Any) -> Any:
    context = None if parent is None else api.set_span_in_context(parent)
    return api.get_tracer("fanfuse").start_span(f"fanfuse.{name}", context=context)


@contextmanager
def _end_span_on_exit(api: Any, span: Any) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        span.set_status(api.StatusCode.ERROR, type(error).__name__)  # the message may quote the question
        raise
    finally:
        span.end()
