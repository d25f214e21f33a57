"""Sends requests to one system, and times each."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from typing import Literal

from benchmarks.speed.systems import Retrieve, System
from benchmarks.speed.workload import Request

type Arrival = Literal["overlapping", "burst"]

# Overlapping requests are spaced so that they seldom wait for each other's CPU time.
_TARGET_UTILIZATION = 0.35
_MIN_INTERVAL_SECONDS = 0.01
_INITIAL_INTERVAL_SECONDS = 0.05


async def time_requests(
    retrieve: Retrieve, requests: Sequence[Request], arrival: Arrival, *, is_async: bool
) -> list[float]:
    """Return the latencies in seconds. A sync system gets a thread for each request in flight."""
    burst_start_time = time.perf_counter()

    async def time_request(request: Request) -> float:
        start_time = burst_start_time if arrival == "burst" else time.perf_counter()
        await (retrieve(request) if is_async else asyncio.wrap_future(threads.submit(retrieve, request)))
        return time.perf_counter() - start_time

    with ThreadPoolExecutor(len(requests)) as threads:
        if arrival == "burst":
            return await asyncio.gather(*map(time_request, requests))
        return await _send_at_intervals(time_request, requests)


async def _send_at_intervals(
    send: Callable[[Request], Awaitable[float]], requests: Sequence[Request]
) -> list[float]:
    tasks: list[asyncio.Task[float]] = []
    start_cpu_time, send_time = time.process_time(), time.perf_counter()
    for request in requests:
        tasks.append(asyncio.create_task(send(request)))
        if finished_count := sum(task.done() for task in tasks):
            cpu_per_request = (time.process_time() - start_cpu_time) / ((finished_count + len(tasks)) / 2)
            send_time += max(_MIN_INTERVAL_SECONDS, cpu_per_request / _TARGET_UTILIZATION)
        else:
            send_time += _INITIAL_INTERVAL_SECONDS
        send_time = max(send_time, time.perf_counter())
        await asyncio.sleep(send_time - time.perf_counter())
    return await asyncio.gather(*tasks)


@contextmanager
def raise_on_logged_failure(system: System) -> Iterator[None]:
    """fanfuse and Haystack log a failure and continue, which would be measured as speed."""
    handler = BufferingHandler(capacity=10**9)
    handler.setLevel(logging.WARNING)
    loggers = [logging.getLogger(name) for name in ("fanfuse", "haystack")]
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
    if handler.buffer:
        raise RuntimeError(f"{system.name} ({system.entry_point}) failed: {handler.buffer[0].getMessage()}")
