"""Gets the plan for one question: injected, cached, shared with an identical question, or from the LLM."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fanfuse.planning.cache import Lease, PlanCache, build_cache_key
from fanfuse.planning.plan import Plan, PlannedQuery
from fanfuse.planning.prompts import build_requests
from fanfuse.planning.requests import PlanRequests
from fanfuse.runtime.admission import request_admission
from fanfuse.runtime.job import Job, JobEvent
from fanfuse.runtime.runner import Runner
from fanfuse.settings import Settings
from fanfuse.types import LLM, Failure, Message, Usage

# The longest wait before a call sends its own request: a fraction of its time, or seconds with no deadline.
_SHARED_PLAN_TIMEOUT = 0.4, 10.0  # the call that holds the lease may be suspended by its consumer
_ADMISSION_TIMEOUT = 0.1, 3.0  # the event loop may be slow for other reasons


class Planner:
    def __init__(
        self,
        runner: Runner,
        llm: LLM | None,
        cache: PlanCache,
        settings: Settings,
        question: str,
        history: Sequence[Message],
        options: Mapping[str, Any],
        deadline: float | None,
    ) -> None:
        self.plan = settings["plan"] or (None if llm is not None and settings["num_queries"] else Plan())
        self._runner = runner
        self._llm = llm
        self._cache = cache
        self._settings = settings
        self._question = question
        self._history = history
        self._deadline = deadline
        self._requests: PlanRequests | None = None
        self._lease: Lease | None = None
        self._shared_plan_job: Job | None = None
        self._admission_job: Job | None = None
        self._send_time = math.inf
        self._cache_key: bytes | None = None
        if self.plan is None:
            count = settings["num_queries"]
            self._messages = build_requests(
                settings, question, history, getattr(llm, "max_parallel_requests", count)
            )
            if settings["plan_cache_size"]:
                # With the filters in the key, a fast reply cannot reveal what another tenant has asked.
                self._cache_key = build_cache_key(self._messages, count, dict(options), settings["where"])

    @property
    def partial_plan(self) -> Sequence[PlannedQuery]:
        return self._requests.queries if self._requests and not self.plan else ()

    @property
    def usage(self) -> Usage:
        return self._requests.usage if self._requests else Usage()

    @property
    def wake_times(self) -> list[float | None]:
        if self.plan:
            return []
        return [self._deadline, self._requests.end_time if self._requests else self._send_time]

    def start(self) -> None:
        if self.plan:
            return
        if self._cache_key:
            if plan := self._cache.get(self._cache_key):
                self.plan = replace(plan, notes=[*plan.notes, "The plan came from the cache."])
                return
            self._lease = Lease(self._deadline)
            active = self._cache.acquire_lease(self._cache_key, self._lease)
            if active is not self._lease and active.can_be_awaited(blocking=not self._runner.is_async):
                self._lease, self._shared_plan_job = None, self._runner.watch(active.future)
                self._schedule_requests(*_SHARED_PLAN_TIMEOUT)
                return
        self._admission_job = request_admission(self._runner)
        if self._admission_job:
            self._schedule_requests(*_ADMISSION_TIMEOUT)
        else:
            self._send_requests()

    def advance(self, events: Sequence[JobEvent]) -> None:
        is_overdue = self._deadline is not None and time.monotonic() >= self._deadline
        for event in events:
            if self._requests:
                self._requests.handle_event(event)
            elif event.job is self._shared_plan_job and event.value:
                notes = [*event.value.notes, "The plan was shared with an identical question."]
                self.plan = replace(event.value, notes=notes)
            elif event.job is self._shared_plan_job and not is_overdue:
                self.start()
            elif event.job is self._admission_job:
                self._send_time = -math.inf
        if not (self.plan or self._requests or is_overdue) and time.monotonic() >= self._send_time:
            self._send_requests()
        if self._requests and time.monotonic() >= self._requests.end_time:
            self.plan = self._requests.build_plan()
            self.close(self.plan)
        elif is_overdue and self.plan is None:
            timeout = Failure("plan", "the LLM did not finish in time", timed_out=True)
            self.plan = self._requests.build_plan(timeout) if self._requests else Plan(failures=[timeout])
            self.close()

    def skip(self) -> None:
        """Continue without rewrites. A failure that has already occurred is still reported."""
        self.plan = Plan(failures=self._requests.failures if self._requests else ())
        self.close()

    def close(self, completed_plan: Plan | None = None) -> None:
        self._cancel_admission()
        if self._requests:
            self._requests.close()
        if self._lease and self._cache_key:
            lease, self._lease = self._lease, None
            self._cache.release_lease(
                self._cache_key, lease, completed_plan, self._settings["plan_cache_size"]
            )

    def _schedule_requests(self, fraction: float, seconds: float) -> None:
        now = time.monotonic()
        delay = fraction * (self._deadline - now) if self._deadline else seconds
        self._send_time = min(self._send_time, now + delay)

    def _cancel_admission(self) -> None:
        if self._admission_job:
            self._runner.cancel(self._admission_job)

    def _send_requests(self) -> None:
        assert self._llm is not None
        self._cancel_admission()
        count = self._settings["num_queries"]
        self._requests = PlanRequests(
            self._runner, self._llm, self._messages, self._question, self._history, count, self._deadline
        )
