"""One retrieval as a flow that both drivers can run: plan and search, fuse, rerank."""

import logging
import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from fanfuse.errors import ConfigError, SearchError
from fanfuse.planning.cache import PlanCache
from fanfuse.planning.plan import Plan
from fanfuse.planning.planner import Planner
from fanfuse.planning.small_talk import may_be_small_talk
from fanfuse.queries.scoped import list_scoped_searches
from fanfuse.queries.skip_rule import get_skip_reason
from fanfuse.ranking.reranking import apply_reranking, may_redact, parse_reranking, prepare_passages
from fanfuse.ranking.top_k import cut_hits, get_protected_ids
from fanfuse.retrieval.result import Retrieval
from fanfuse.retrieval.selection import select_hits
from fanfuse.retrieval.stages import list_query_sources
from fanfuse.runtime.drivers import Wait, run_job
from fanfuse.runtime.job import Job, JobEvent
from fanfuse.runtime.redaction import describe_error
from fanfuse.runtime.runner import Runner
from fanfuse.search.executor import SearchExecutor
from fanfuse.search.scheduler import QueryScheduler
from fanfuse.search.state import Pending, SearchState
from fanfuse.settings import Settings
from fanfuse.types import LLM, Failure, Hit, Message, Query, Retriever

logger = logging.getLogger("fanfuse")

# Fractions of the timeout.
_STEP_FRACTION = 0.8  # for a step that others follow, so that they have time left if it hangs
_SEARCH_FRACTION = 0.95  # fusion is fast, but in a busy process it waits for the CPU
_FIRST_RESULTS_FRACTION = 0.25  # how long the skip rule and scopes wait for the question's own results


class Pipeline:
    def __init__(
        self,
        runner: Runner,
        retrievers: Mapping[str, Retriever],
        llm: LLM | None,
        cache: PlanCache,
        settings: Settings,
        question: str,
        history: Sequence[Message],
        options: Mapping[str, Any],
        start_time: float,
    ) -> None:
        self._runner = runner
        self._settings = settings
        self._start_time = start_time
        self._timings: dict[str, float] = {"plan": 0.0}
        self._failures: list[Failure] = []
        fraction_before_reranking = 1.0 if settings["reranker"] is None else _STEP_FRACTION
        self._search_deadline = self._get_deadline(min(fraction_before_reranking, _SEARCH_FRACTION))
        plan_deadline = self._get_deadline(fraction_before_reranking * _STEP_FRACTION)
        self._executor = SearchExecutor(runner, retrievers, settings, options, self._search_deadline)
        self._state = SearchState(question, history, settings, self._executor)
        self._scheduler = QueryScheduler(self._state, self._executor, list_query_sources(settings))
        self._planner = Planner(runner, llm, cache, settings, question, history, options, plan_deadline)
        self._is_skip_undecided = settings["skip_llm"] and not history and settings["num_queries"] > 0
        # A follow-up's own search gains nothing from an early start, so "Thanks!" need not be searched.
        self._awaits_first_line = bool(history) and may_be_small_talk(question)
        self._skip_reason: str | None = None
        self._may_redact = False

    def run(self) -> Generator[Wait | Query, list[JobEvent], Retrieval]:
        state = self._state
        try:
            self._planner.start()
            queries = yield from self._search()
        finally:
            self._planner.close()
        self._timings["search"] = self._get_elapsed()
        searches = dict.fromkeys(search for query in queries for search in self._executor.get_searches(query))
        self._failures += [*state.plan.failures, *(failure for s in searches for failure in s.failures)]
        try:
            hits = (yield from self._rank(queries)) if queries else []
        finally:
            _log_failures(self._failures)
        self._timings["total"] = self._get_elapsed()
        search_count = self._executor.search_count
        logger.debug("%d hits from %d searches in %.3f s", len(hits), search_count, self._timings["total"])
        recall_notes = [s.results.recall_note for s in searches if s.results and s.where == state.where]
        scoped = list_scoped_searches(state)
        scope_notes = [note for search in scoped for note in search.notes]
        notes = [*state.plan.notes, state.standalone_check.note, *scope_notes, *recall_notes]
        return Retrieval(
            question=state.question,
            hits=hits,
            queries=[query for query in queries if query.kind != "feedback" or not self._may_redact],
            failures=self._failures,
            standalone=state.standalone_check.standalone,
            skipped_llm=self._skip_reason,
            scopes=list(dict.fromkeys(search.scope for search in scoped)),
            notes=list(dict.fromkeys(filter(None, notes))),
            mode=self._settings["mode"],
            rrf_k=self._settings["rrf_k"],
            searches=search_count,
            usage=self._planner.usage,
            timings=self._timings,
            plan=state.plan,
            lists=list(state.fused.lists),
            candidates=state.passages,
        )

    def _search(self) -> Generator[Wait | Query, list[JobEvent], list[Query]]:
        planner = self._planner
        announced: set[Query] = set()
        defer_until = self._get_deadline(_FIRST_RESULTS_FRACTION)
        while True:
            is_overdue = self._state.is_overdue = _has_passed(defer_until)
            is_deferring = self._is_skip_undecided and not is_overdue
            if planner.plan and not planner.plan.needs_search and not is_deferring:
                self._state.update_plan(planner.plan)
                return []
            if self._awaits_first_line and not (planner.plan or planner.partial_plan):
                self._handle_events((yield Wait(min(filter(None, planner.wake_times), default=None))))
                continue
            if not is_deferring:
                self._state.update_plan(planner.plan, planner.partial_plan)
            queries = self._scheduler.submit_ready_queries()
            if _has_passed(self._search_deadline):
                self._executor.cancel_unfinished()
                self._state.update_plan(planner.plan or Plan())
                return queries
            self._executor.start_queued()
            for query in queries:
                if query not in announced:
                    announced.add(query)
                    yield query
            if self._scheduler.is_finished(queries):
                return queries
            wake_times = [self._search_deadline, None if is_overdue else defer_until, *planner.wake_times]
            self._handle_events((yield Wait(min(filter(None, wake_times), default=None))))

    def _handle_events(self, events: Sequence[JobEvent]) -> None:
        for event in events:
            self._executor.handle_event(event)
        if self._planner.plan is None:
            self._planner.advance(events)
            self._timings["plan"] = self._get_elapsed()
        if self._is_skip_undecided:
            with suppress(Pending):
                self._skip_reason = self._state.compute_once(get_skip_reason)
                self._is_skip_undecided = False
            if self._skip_reason:
                self._planner.skip()
                self._scheduler.reset()  # after a slow search, the plan's queries may already be running

    def _rank(self, queries: list[Query]) -> Generator[Wait, list[JobEvent], list[Hit]]:
        if self._settings["llm_requests"] > 1:  # parallel requests deliver their rewrites in any order
            queries = queries[:1] + sorted(
                queries[1:], key=lambda query: (query.kind != "rewrite", query.text)
            )
        lists = [ranked for query in queries for ranked in self._state.get_lists(query)]
        if not lists:
            causes = "; ".join(dict.fromkeys(map(str, self._failures)))
            raise SearchError(f"Every search failed: {causes}", self._failures)
        hits = select_hits(self._state, lists)
        self._timings["fuse"] = self._get_elapsed() - self._timings["search"]
        if self._settings["reranker"] is not None and hits:
            hits = yield from self._rerank(hits)
        return hits

    def _rerank(self, hits: list[Hit]) -> Generator[Wait, list[JobEvent], list[Hit]]:
        start_time, top_k = time.monotonic(), self._settings["top_k"]
        passages = prepare_passages(hits)
        job = Job(
            "rerank",
            self._settings["reranker"],
            (self._state.standalone_question, list(passages)),
            deadline=self._get_deadline(1.0),
            collect=partial(parse_reranking, passages),
        )
        event = yield from run_job(self._runner, job)
        self._timings["rerank"] = time.monotonic() - start_time
        if event.error is None:
            self._may_redact = may_redact(hits, event.value)
            return apply_reranking(hits, event.value, top_k)
        if isinstance(event.error, ConfigError):
            raise event.error
        timed_out = isinstance(event.error, TimeoutError)
        self._failures.append(Failure("rerank", describe_error(event.error), timed_out=timed_out))
        return cut_hits(hits, top_k, get_protected_ids(hits))

    def _get_deadline(self, timeout_fraction: float) -> float | None:
        timeout = self._settings["timeout"]
        return None if timeout is None else self._start_time + timeout_fraction * timeout

    def _get_elapsed(self) -> float:
        return time.monotonic() - self._start_time


def _has_passed(deadline: float | None) -> bool:
    return deadline is not None and time.monotonic() >= deadline


def _log_failures(failures: Sequence[Failure]) -> None:
    # An error message may quote the question, so it goes to the result and not to the log.
    for stage, retriever, timed_out in dict.fromkeys((f.stage, f.retriever, f.timed_out) for f in failures):
        location = f" in {retriever!r}" if retriever else ""
        outcome = "timed out" if timed_out else "failed"
        logger.warning("The %s stage %s%s; the result's `failures` has the cause.", stage, outcome, location)
