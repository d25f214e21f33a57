"""Serialises inference on a torch model, and aborts it between two layers on cancellation.

Parallel calls would only compete for the cores. A daemon thread that is inside torch when the interpreter
exits aborts the process, so exit cancels every model and waits for its current layer.
"""

import atexit
import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import cache
from typing import Any
from weakref import WeakSet

from fanfuse.runtime.job import get_current_job

_POLL_SECONDS = 0.05
_exiting = threading.Event()


class InferenceLock:
    def __init__(self, model: Any) -> None:
        self._lock = threading.Lock()
        self._is_cancelled: Callable[[], bool] = lambda: False
        for module in model.modules():
            if next(module.children(), None) is None:
                module.register_forward_pre_hook(self._raise_if_cancelled)
        _get_live_locks().add(self)

    def run_inference[T](self, infer: Callable[[], T], is_cancelled: Callable[[], bool] | None = None) -> T:
        """Return `infer()`, which must hold no tensor. `is_cancelled` defaults to the current job's flag."""
        job = get_current_job()
        is_cancelled = is_cancelled or (lambda: job.cancelled)
        while not self._lock.acquire(timeout=_POLL_SECONDS):
            if is_cancelled():
                raise CancelledError
        try:
            self._is_cancelled = is_cancelled
            self._raise_if_cancelled()
            return infer()
        except CancelledError:
            pass  # its traceback holds tensors, which must be freed before the lock is released
        finally:
            self._lock.release()
        raise CancelledError

    def _raise_if_cancelled(self, *_: object) -> None:
        if _exiting.is_set() or self._is_cancelled():
            raise CancelledError


@cache
def _get_live_locks() -> WeakSet[InferenceLock]:
    instances: WeakSet[InferenceLock] = WeakSet()

    @atexit.register
    def cancel_inference() -> None:
        _exiting.set()
        for instance in list(instances):
            with instance._lock:
                pass

    def reset_after_fork() -> None:  # the thread that holds a lock does not exist in the child
        for instance in list(instances):
            instance._lock = threading.Lock()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset_after_fork)
    return instances
