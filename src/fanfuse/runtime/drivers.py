"""The sync and async drivers. All decisions live in flows, which are written once.

A flow is a generator that starts jobs on a `Runner` and never blocks. It yields `Wait` and is sent the
job events that have arrived. Anything else it yields is an event for the caller.
"""

import asyncio
import math
import threading
import time
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

from fanfuse.runtime.job import Job, JobEvent
from fanfuse.runtime.runner import Runner

# Long enough for a cancelled task to close its connection, too short to overrun a deadline.
_CLEANUP_SECONDS = 0.02
# A Ctrl-C that lands on another thread, or just before the wait, is only seen when the wait ends.
_MAX_WAIT_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Wait:
    """Resume with the job events so far, or with none at the deadline or before it."""

    deadline: float | None

    def get_timeout(self) -> float:
        remaining = math.inf if self.deadline is None else max(0.0, self.deadline - time.monotonic())
        return min(remaining, _MAX_WAIT_SECONDS)


type Flow[Event] = Generator[Wait | Event, list[JobEvent], Any]


def run_job(runner: Runner, job: Job) -> Generator[Wait, list[JobEvent], JobEvent]:
    """Run one job to its end, or to a TimeoutError at its deadline."""
    runner.start(job)
    while True:
        for event in (yield Wait(job.deadline)):
            if event.job is job and event.done:
                return event
        if job.get_remaining_seconds() == 0:
            runner.cancel(job)
            return JobEvent(job, done=True, error=TimeoutError("no reply in time"))


def drive[Event](make_flow: Callable[[Runner], Flow[Event]]) -> Generator[Event]:
    queue: SimpleQueue[JobEvent] = SimpleQueue()
    runner = Runner(queue.put)
    flow = make_flow(runner)
    try:
        step = next(flow)
        while True:
            job_events = []
            if isinstance(step, Wait):
                with suppress(Empty):
                    job_events.append(queue.get(timeout=step.get_timeout()))
                    job_events += (queue.get() for _ in range(queue.qsize()))
            else:
                yield step
            step = flow.send(job_events)
    except StopIteration:
        return
    finally:
        flow.close()
        runner.close()


class _EventQueue:
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._events: list[JobEvent] = []
        self._wakeup: asyncio.Future[None] | None = None

    def post(self, event: JobEvent) -> None:
        if threading.get_ident() == self._loop_thread:
            self._events.append(event)
            self._wake()
        else:
            with suppress(RuntimeError):  # an abandoned thread has outlived the loop
                self.loop.call_soon_threadsafe(self.post, event)

    async def receive(self, seconds: float) -> list[JobEvent]:
        if not self._events:
            self._wakeup = self.loop.create_future()
            timer = self.loop.call_later(seconds, self._wake)
            try:
                await self._wakeup
            finally:
                timer.cancel()
        job_events, self._events = self._events, []
        return job_events

    def _wake(self) -> None:
        if self._wakeup and not self._wakeup.done():
            self._wakeup.set_result(None)


async def adrive[Event](make_flow: Callable[[Runner], Flow[Event]]) -> AsyncGenerator[Event]:
    queue = _EventQueue()
    runner = Runner(queue.post, queue.loop)
    flow = make_flow(runner)
    try:
        step = next(flow)
        while True:
            job_events = []
            if isinstance(step, Wait):
                job_events = await queue.receive(step.get_timeout())
            else:
                yield step
            step = flow.send(job_events)
    except StopIteration:
        return
    finally:
        flow.close()
        if tasks := runner.close():
            await _await_cancelled_tasks(tasks)


async def _await_cancelled_tasks(tasks: list[asyncio.Task[None]]) -> None:
    deadline = time.monotonic() + _CLEANUP_SECONDS
    await asyncio.sleep(0)  # most need only this; `wait` takes three turns, which on a busy loop is long
    if (seconds := deadline - time.monotonic()) > 0 and not all(task.done() for task in tasks):
        await asyncio.wait(tasks, timeout=seconds)


def get_last_event(events: Generator[Any]) -> Any:
    """Run a flow to its end and return its result, which is its last event."""
    *_, result = events
    return result


async def aget_last_event(events: AsyncGenerator[Any]) -> Any:
    async with aclosing(events):
        return [event async for event in events][-1]
