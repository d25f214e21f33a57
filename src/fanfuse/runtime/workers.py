"""Daemon threads that are reused if another job arrives within `_IDLE_SECONDS`.

A job never waits for a busy thread, so a hung one starves no other. Idle threads end quickly, exit does
not wait for busy ones, and a forked child starts afresh.
"""

import os
import threading
from _thread import start_new_thread
from collections.abc import Callable
from queue import Empty, SimpleQueue

_IDLE_SECONDS = 0.05


class _WorkerPool:
    """The threads share one queue, so one runs consecutive short jobs before the others wake."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()
        # An item for each idle thread that no queued job has claimed. Each step on a list is atomic.
        self._idle_tokens: list[None] = []

    def run(self, work: Callable[[], object]) -> None:
        if not self._claim_idle_thread():
            thread = threading.Thread(target=self._serve, name="fanfuse-job", daemon=True)
            # Thread.start waits for the new thread's first time slice, which on a busy machine stalls a loop.
            start_new_thread(_start, (thread,))
        self._jobs.put(work)

    def _claim_idle_thread(self) -> bool:
        try:
            self._idle_tokens.pop()
        except IndexError:
            return False
        return True

    def _serve(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=_IDLE_SECONDS)()
            except Empty:
                if self._claim_idle_thread():
                    return
            else:
                self._idle_tokens.append(None)


_pools_by_process: dict[int, _WorkerPool] = {}


def run_in_thread(work: Callable[[], object]) -> None:
    process = os.getpid()
    (_pools_by_process.get(process) or _pools_by_process.setdefault(process, _WorkerPool())).run(work)


def _start(thread: threading.Thread) -> None:
    try:
        thread.start()
    except RuntimeError:  # the system has no more threads, so this one does the work
        thread.run()
