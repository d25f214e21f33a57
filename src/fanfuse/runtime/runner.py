"""Starts jobs: blocking ones in daemon threads, async ones as tasks. It never waits for them.

There is no executor or lasting background loop, because both hang after a fork and delay exit.
"""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from fanfuse.runtime import circuit_breaker, tracing
from fanfuse.runtime.job import Job, JobEvent, Reader, running_job
from fanfuse.runtime.workers import run_in_thread

# A stream that never waits must not hold the loop. Nor is `sleep(0)` enough: a spinning loop takes
# the GIL back before a waiting thread has woken, which can starve that thread for seconds.
_CHUNKS_PER_SLEEP = 64
_SLEEP_SECONDS = 0.001
_NOT_CALLED = object()
_MATERIALIZED_TYPES = (list, str, tuple)


class Runner:
    """The jobs of one call. `post` receives their events, on any thread."""

    def __init__(
        self, post: Callable[[JobEvent], None], loop: asyncio.AbstractEventLoop | None = None
    ) -> None:
        self.is_async = loop is not None
        self.span: Any = None
        self._tasks: list[asyncio.Task[None]] = []
        self._post = post
        self._loop = loop
        self._closed = False
        self._lock = threading.Lock()
        self._context = contextvars.copy_context()
        self._running: set[Job] = set()

    def start(self, job: Job) -> Job:
        function = getattr(job.target, "acall", job.target) if self.is_async else job.target
        context = self._context.copy()
        context.run(running_job.set, job)
        self._running.add(job)
        if _is_async(function):
            self._start_task(job, function, _NOT_CALLED, context)
        else:
            self._start_thread(job, function, context)
        return job

    def watch(self, future: Future[Any]) -> Job:
        """Return a job that ends when another call resolves the future."""
        job = Job("watch")
        self._running.add(job)
        future.add_done_callback(lambda _: self._finish(job, future.result()))
        return job

    def cancel(self, job: Job) -> None:
        """Stop a job. Events that it posted earlier may still arrive."""
        if job in self._running:
            self._running.discard(job)
            job.cancel()
            circuit_breaker.record_abandoned(job)

    def close(self) -> list[asyncio.Task[None]]:
        """Cancel what is running, and return the tasks that have not ended."""
        for job in self._running.copy():
            self.cancel(job)
        with self._lock:
            self._closed = True
            if self._loop is not None and not self.is_async:
                self._loop.call_soon_threadsafe(self._loop.stop)
        # A task leads back here through its job, and that cycle would keep every passage alive.
        tasks, self._tasks = self._tasks, []
        return [task for task in tasks if not task.done()]

    def _finish(self, job: Job, value: Any = None, error: BaseException | None = None) -> None:
        self._running.discard(job)
        if not job.cancelled:
            self._post(JobEvent(job, done=True, value=value, error=error))

    def _start_thread(self, job: Job, function: Callable[..., Any], context: contextvars.Context) -> None:
        try:
            if reason := circuit_breaker.get_rejection_reason(job):
                raise TimeoutError(reason)
            job.holds_thread = True
            run_in_thread(partial(context.run, self._run_sync, job, function))
        except (TimeoutError, RuntimeError) as error:
            self._finish(job, error=error)

    def _run_sync(self, job: Job, function: Callable[..., Any]) -> None:
        try:
            with tracing.start_job_span(self.span, job):
                result = function(*job.args, **job.kwargs)
                if not isinstance(result, _MATERIALIZED_TYPES) and isinstance(
                    result, Awaitable | AsyncIterable
                ):
                    self._start_task(job, function, result, contextvars.copy_context())
                    return
                value = self._consume(job, result)
        except BaseException as error:
            self._finish(job, error=error)
        else:
            self._finish(job, value)
        finally:
            circuit_breaker.record_return(job)

    def _consume(self, job: Job, result: Any) -> Any:
        if job.reader is None:
            return job.collect(result) if job.collect else result
        if not isinstance(result, Iterable):
            raise TypeError(f"an LLM must return text or an iterator of text, not {type(result).__name__}")
        chunks = iter([result] if isinstance(result, str) else result)
        try:
            for chunk in chunks:
                if not self._feed_reader(job, job.reader, chunk):
                    return None
        finally:
            for stream in (chunks, result):
                if hasattr(stream, "close"):
                    stream.close()
        return self._post(JobEvent(job, job.reader.finish()))

    async def _aconsume(self, job: Job, result: AsyncIterable[Any]) -> Any:
        if job.reader is None:
            return self._consume(job, [item async for item in result])
        try:
            count = 0
            async for chunk in result:
                if not self._feed_reader(job, job.reader, chunk):
                    return None
                if (count := count + 1) % _CHUNKS_PER_SLEEP == 0:
                    await asyncio.sleep(_SLEEP_SECONDS)
                elif "\n" in chunk:  # the flow may want only one line
                    await asyncio.sleep(0)
        finally:
            if hasattr(result, "aclose"):
                await result.aclose()
        return self._post(JobEvent(job, job.reader.finish()))

    def _feed_reader(self, job: Job, reader: Reader, chunk: object) -> bool:
        """Pass one chunk to the reader, and return whether to continue."""
        if job.cancelled:
            return False
        if not isinstance(chunk, str):
            raise TypeError(f"an LLM must stream str, not {type(chunk).__name__}")
        if chunk:
            is_first = job.chars_read == 0
            job.chars_read += len(chunk)
            if (items := reader.feed(chunk)) or is_first:
                self._post(JobEvent(job, items))
        return not reader.done

    def _start_task(
        self, job: Job, function: Callable[..., Any], result: Any, context: contextvars.Context
    ) -> None:
        def create() -> None:
            self._tasks.append(asyncio.create_task(self._run_async(job, function, result), context=context))

        if self.is_async and result is _NOT_CALLED:
            create()
            return
        with self._lock:
            if self._closed:
                _close_coroutine(result)
                return
            if self._loop is None:
                self._loop = _start_loop_thread()
            self._loop.call_soon_threadsafe(create)

    async def _run_async(self, job: Job, function: Callable[..., Any], result: Any) -> None:
        if job.cancelled:
            return _close_coroutine(result)
        try:
            with job.on_cancel(_make_task_canceller()), tracing.start_job_span(self.span, job):
                if result is _NOT_CALLED:
                    result = function(*job.args, **job.kwargs)
                while not isinstance(result, _MATERIALIZED_TYPES) and isinstance(result, Awaitable):
                    result = await result
                if isinstance(result, _MATERIALIZED_TYPES):
                    value = self._consume(job, result)
                elif isinstance(result, AsyncIterable):
                    value = await self._aconsume(job, result)
                else:  # a lazy iterator may block
                    return self._start_thread(job, lambda *args, **kwargs: result, contextvars.copy_context())
        except (Exception, asyncio.CancelledError) as error:
            return self._finish(job, error=error)
        return self._finish(job, value)


def _is_async(function: Any) -> bool:
    if inspect.ismethod(function) and inspect.isfunction(function.__func__):
        return _is_async_method(function.__func__)
    if not inspect.isroutine(function) and not hasattr(function, "func"):
        return _is_async_method(type(function).__call__)
    return _is_async_function(function)


def _is_async_function(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


# Only a class's functions are cached, as a closure or a partial may hold a request's data.
_is_async_method = lru_cache(256)(_is_async_function)


def _close_coroutine(result: Any) -> None:
    if inspect.iscoroutine(result):
        result.close()


def _make_task_canceller() -> Callable[[], None]:
    """Return a function that cancels the current task from any thread."""
    task, loop, loop_thread = asyncio.current_task(), asyncio.get_running_loop(), threading.get_ident()
    assert task is not None

    def interrupt() -> None:
        if threading.get_ident() == loop_thread:
            task.cancel()
        else:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(task.cancel)

    return interrupt


def _start_loop_thread() -> asyncio.AbstractEventLoop:
    """Start a loop for the async jobs of one sync call. Stopping it cancels them and ends its thread."""
    loop = asyncio.new_event_loop()

    def serve() -> None:
        loop.run_forever()
        if tasks := asyncio.all_tasks(loop):
            for task in tasks:
                if not task.cancelling():
                    task.cancel()
            loop.run_until_complete(asyncio.wait(tasks))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()

    threading.Thread(target=serve, name="fanfuse-loop", daemon=True).start()
    return loop
