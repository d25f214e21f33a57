"""What the process holds."""

import asyncio
import gc
import sys
import threading
import time
from dataclasses import dataclass

import psutil

from tests.support import asgi_server

_server_loops: list[asyncio.AbstractEventLoop] = []


@dataclass(frozen=True)
class Resources:
    megabytes: int
    blocks: int
    """Python's allocations. They show a small leak long before the resident size does."""
    threads: int
    tasks: int
    sockets: int


def create_monitored_loop() -> asyncio.AbstractEventLoop:
    """Return a loop for a server. Tasks other than its main one count as leaked."""
    _server_loops.append(loop := asyncio.new_event_loop())
    return loop


async def measure_idle_resources(grace_seconds: float) -> Resources:
    """Measure after abandoned work has had `grace_seconds` to end."""
    deadline = time.monotonic() + grace_seconds
    while (_count_other_threads() or _count_other_tasks()) and time.monotonic() < deadline:
        await asyncio.sleep(0.1)
    process = psutil.Process()
    sockets = len(process.net_connections("tcp"))  # before a collection can close forgotten ones
    gc.collect()
    megabytes = process.memory_info().rss // 2**20
    return Resources(
        megabytes, sys.getallocatedblocks(), _count_other_threads(), _count_other_tasks(), sockets
    )


def _count_other_threads() -> int:
    # The loop's own executor, which resolves addresses, is small and keeps its threads.
    return (
        sum(
            not thread.name.startswith(("asyncio_", asgi_server.THREAD_NAME))
            for thread in threading.enumerate()
        )
        - 1
    )


def _count_other_tasks() -> int:
    return sum(len(asyncio.all_tasks(loop)) - 1 for loop in (asyncio.get_running_loop(), *_server_loops))
