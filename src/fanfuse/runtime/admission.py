"""Admission control: in a burst on one event loop, one call starts its LLM request in each loop iteration.

An idle loop iterates in microseconds. A busy one iterates slowly, so it finishes its current calls before
it admits more. Without this, every call of a burst would have the latency of the last.
"""

import asyncio
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field

from fanfuse.runtime.job import Job
from fanfuse.runtime.runner import Runner

_BURST_THRESHOLD = 8
"""This many calls in one loop iteration are admitted at once."""


@dataclass
class _AdmissionQueue:
    arrival_count: int = 0
    waiting: deque[tuple[Job, Future[None]]] = field(default_factory=deque)


_queues: dict[asyncio.AbstractEventLoop, _AdmissionQueue] = {}


def request_admission(runner: Runner) -> Job | None:
    """Return None if the call is admitted, or else a cancellable job that ends on admission."""
    if not runner.is_async:
        return None
    loop = asyncio.get_running_loop()
    queue = _queues.get(loop) or _create_queue(loop)
    queue.arrival_count += 1
    if queue.arrival_count <= _BURST_THRESHOLD:
        return None
    admitted: Future[None] = Future()
    queue.waiting.append((job := runner.watch(admitted), admitted))
    return job


def _create_queue(loop: asyncio.AbstractEventLoop) -> _AdmissionQueue:
    for other in tuple(_queues):
        if other.is_closed():  # it was closed while calls were queued
            _queues.pop(other, None)
    loop.call_soon(_admit_next, loop)
    return _queues.setdefault(loop, _AdmissionQueue())


def _admit_next(loop: asyncio.AbstractEventLoop) -> None:
    waiting = _queues[loop].waiting
    while waiting:
        job, admitted = waiting.popleft()
        if not job.cancelled:
            admitted.set_result(None)
            loop.call_soon(_admit_next, loop)
            return
    del _queues[loop]
