"""A circuit breaker that limits the abandoned threads of each blocking callable."""

import os
import time
from collections.abc import Hashable
from dataclasses import dataclass, field

from fanfuse.runtime.job import Job

OPEN_THRESHOLD = 32
"""Calls that overran their deadline since the last good one. Above this, only probes get a thread."""
MAX_OVERDUE_THREADS = 512
"""Threads past their deadline in all. Then no call gets a thread until some return."""
MAX_TRACKED_CALLABLES = 32
"""Callables of one class or function that are tracked separately. Further ones share one state."""
_GRACE_SECONDS = 60.0
"""For a job with no deadline: one that was merely not needed any more is not hanging."""


@dataclass
class _BreakerState:
    deadlines: dict[Job, float] = field(default_factory=dict)
    last_success: float = 0.0
    probe_count: int = 0
    next_probe: float = 0.0


# By process and type of callable, then by callable, as Fanouts that are built per request share their
# retrievers. A job keeps its callable alive, so no id is reused. No lock, as a fork could leave it held.
_states: dict[Hashable, dict[int | None, _BreakerState]] = {}


def _get_keys(job: Job) -> tuple[Hashable, int]:
    target = job.target
    if getattr(target, "__name__", None) == "search_many":
        target = getattr(target, "__self__", target)
    target = getattr(target, "wrapped", target)
    function = getattr(target, "func", target)
    type_key = getattr(function, "__code__", type(function))
    return (os.getpid(), id(type_key)), id(getattr(target, "__self__", target))


def _find_state(job: Job) -> _BreakerState | None:
    if not _states:
        return None
    type_key, instance_key = _get_keys(job)
    records = _states.get(type_key, {})
    return records.get(instance_key) or records.get(None)


def record_abandoned(job: Job) -> None:
    if job.holds_thread:
        type_key, instance_key = _get_keys(job)
        records = _states.setdefault(type_key, {})
        key = instance_key if instance_key in records or len(records) < MAX_TRACKED_CALLABLES else None
        deadline = job.deadline or time.monotonic() + _GRACE_SECONDS
        records.setdefault(key, _BreakerState()).deadlines[job] = deadline
        if not job.holds_thread:  # it returned meanwhile
            record_return(job)


def record_return(job: Job) -> None:
    job.holds_thread = False
    if not job.cancelled:
        if record := _find_state(job):
            record.last_success, record.probe_count = time.monotonic(), 0
        return
    type_key, instance_key = _get_keys(job)
    records = _states.get(type_key, {})
    for key in (instance_key, None):
        if record := records.get(key):
            record.deadlines.pop(job, None)
            if not record.deadlines:
                records.pop(key, None)
    if not records:
        _states.pop(type_key, None)


def get_rejection_reason(job: Job) -> str | None:
    """Return the reason why `job` gets no thread, or None if it may run."""
    record = _find_state(job)
    if record is None or len(record.deadlines) < OPEN_THRESHOLD:
        return None
    now = time.monotonic()
    overdue = [deadline for deadline in list(record.deadlines.values()) if deadline <= now]
    if len(overdue) < MAX_OVERDUE_THREADS:
        if sum(deadline > record.last_success for deadline in overdue) < OPEN_THRESHOLD:
            return None
        if now >= record.next_probe:
            record.next_probe = now + min(2.0**record.probe_count, 60.0)
            record.probe_count += 1
            return None
    return f"not called, because {len(overdue)} earlier calls to it are still hanging"
