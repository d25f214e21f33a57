"""Asks cases through every entry, a fixed number at a time. Each sync call has a thread of its own."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

from benchmarks.soak.cases import ENTRIES, LONG_429, Case, Outcome
from benchmarks.soak.entries import make_entry
from benchmarks.soak.llm_process import LLMProcess
from benchmarks.soak.stores import current_case, make_stores
from fanfuse import OpenAIChat

MAX_RETRIES = 2
PARALLEL_REQUESTS = 4


class Load:
    def __init__(self, llm: LLMProcess, deadline: float, grace_seconds: float, stop_at: float) -> None:
        """A call is abandoned `grace_seconds` after its deadline, and none starts after `stop_at`."""
        self._deadline, self._grace_seconds, self._stop_at = deadline, grace_seconds, stop_at
        self.stores = stores = make_stores(deadline)
        # A Retry-After pauses a whole client. With clients of their own, the 429s spare the other cases.
        self._entries = {}
        for account in ("429", LONG_429, None):
            planner, writer = (
                OpenAIChat("mock", url, max_retries=MAX_RETRIES, max_parallel_requests=PARALLEL_REQUESTS)
                for url in (llm.planner_url, llm.writer_url)
            )
            # The retries after a 429 must not multiply even if a plan has parallel requests.
            settings = {"llm_requests": PARALLEL_REQUESTS} if account == "429" else {}
            for name in ENTRIES:
                self._entries[name, account] = make_entry(name, stores, planner, writer, deadline, **settings)

    async def run(
        self, cases: Iterable[Case], concurrency: int, record_outcome: Callable[[Case, Outcome], None]
    ) -> None:
        waiting = iter(cases)

        async def run_worker() -> None:
            while time.monotonic() < self._stop_at and (case := next(waiting, None)):
                record_outcome(case, await self._ask(case))

        async with asyncio.TaskGroup() as workers:
            for _ in range(concurrency):
                workers.create_task(run_worker())
                await asyncio.sleep(
                    self._deadline / 2 / concurrency
                )  # users do not all arrive in one instant

    async def _ask(self, case: Case) -> Outcome:
        entry = self._entries.get((case.entry, case.fault)) or self._entries[case.entry, None]
        allowed = self._deadline * entry.stages
        call = asyncio.create_task(
            (_call_in_task if case.is_async else _call_in_thread)(entry, case, allowed)
        )
        cancelled_at = None
        if case.is_async and case.fault == "cancel":
            await asyncio.wait([call], timeout=case.cancel_after * self._deadline)
            cancelled_at = time.monotonic()
            call.cancel()
        await asyncio.wait([call], timeout=allowed + self._grace_seconds)
        if not call.done():
            call.cancel()
            return Outcome(error=TimeoutError("the call never ended"), overrun=self._grace_seconds)
        if call.cancelled():
            if cancelled_at is None:
                return Outcome(error=asyncio.CancelledError("nobody cancelled this call"))
            return Outcome(was_cancelled=True, overrun=time.monotonic() - cancelled_at)
        return call.result()


async def _call_in_task(entry: Any, case: Case, allowed: float) -> Outcome:
    current_case.set(case)
    due = time.monotonic() + allowed
    try:
        outcome = await entry.aask(case)
    except Exception as error:
        outcome = Outcome(error=error)
    outcome.overrun = time.monotonic() - due
    return outcome


async def _call_in_thread(entry: Any, case: Case, allowed: float) -> Outcome:
    done: Future[Outcome] = Future()
    done.set_running_or_notify_cancel()

    def ask() -> None:
        current_case.set(case)
        due = time.monotonic() + allowed
        try:
            outcome = entry.ask(case)
        except Exception as error:
            outcome = Outcome(error=error)
        outcome.overrun = time.monotonic() - due
        done.set_result(outcome)

    # Starting a thread blocks, and that must not count against the async calls.
    await asyncio.to_thread(threading.Thread(target=ask, name="soak-caller", daemon=True).start)
    return await asyncio.wrap_future(done)
