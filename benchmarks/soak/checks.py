"""Checks the recorded outcomes against each promise."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from benchmarks.soak.cases import STORES, Case, Outcome
from benchmarks.soak.interruption import Interruption
from benchmarks.soak.llm_process import RejectedRequest
from benchmarks.soak.load import MAX_RETRIES, PARALLEL_REQUESTS
from benchmarks.soak.resources import Resources
from fanfuse import LLMError, Retrieval, SearchError

_EXAMPLES_KEPT = 3


@dataclass(frozen=True)
class Check:
    promise: str
    passed: bool
    measured: str
    examples: Sequence[str] = ()

    def __str__(self) -> str:
        line = f"{'ok' if self.passed else 'BREACH':7}{self.promise}: {self.measured}"
        return "\n".join([line, *(f"         {example}" for example in self.examples)])


@dataclass(frozen=True)
class Bounds:
    overrun: float
    """Seconds that a call may take past its deadline or its cancellation."""
    min_unaffected_share: float
    """The share of calls that must lose nothing but what their own fault hit."""
    interruption: float
    """Seconds for Ctrl-C to raise, and again for the process to end."""


@dataclass
class CallStatistics:
    """Keeps counts only, so that the soak itself does not grow."""

    bounds: Bounds
    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    worst_overrun: float = 0.0

    def record_outcome(self, case: Case, outcome: Outcome) -> None:
        self.counts["calls"] += 1
        self.counts["cancelled"] += outcome.was_cancelled
        self.worst_overrun = max(self.worst_overrun, outcome.overrun)
        if outcome.overrun > self.bounds.overrun:
            self._record_breach("late", case, f"{outcome.overrun:.2f} s over")
        if outcome.was_cancelled:
            return
        retrieval = outcome.retrieval
        if retrieval is None:
            self.counts["errors"] += 1
            if not isinstance(outcome.error, SearchError | LLMError):
                self._record_breach("unnamed", case, repr(outcome.error))
        else:
            self.counts["results"] += 1
            self.counts["degraded"] += bool(retrieval.failures)
            if not outcome.tenants:
                self._record_breach("unnamed", case, "no hits and no error")
            if foreign := _find_tenant_leak(case, outcome, retrieval):
                self._record_breach("leak", case, foreign)
            if unreported := _find_unreported_failure(case, retrieval):
                self._record_breach("silent", case, unreported)
        if not _is_expected_to_fail(case):
            self.counts["served"] += 1
            if lost := _find_collateral_failure(case, outcome):
                self._record_breach("collateral", case, lost)

    def list_checks(self, expected: int) -> list[Check]:
        counts = self.counts
        unaffected_share = 1 - counts["collateral"] / max(counts["served"], 1)
        return [
            Check(
                "Every question is asked in time", counts["calls"] == expected, f"{counts['calls']:,} calls"
            ),
            self._check_zero_count(
                "late",
                f"Every call ends within {self.bounds.overrun:g} s of its deadline or cancellation",
                f"the latest was {self.worst_overrun:.3f} s over",
            ),
            self._check_zero_count(
                "unnamed",
                "Every call gives hits or a named error",
                ", ".join(f"{counts[kind]:,} {kind}" for kind in ("results", "errors", "cancelled")),
            ),
            self._check_zero_count(
                "silent", "Every degraded result says so", f"{counts['degraded']:,} said so"
            ),
            self._check_zero_count(
                "leak", "No call gets another's passages or queries", f"{counts['results']:,} results"
            ),
            Check(
                "A fault costs only what it hits, "
                f"in {self.bounds.min_unaffected_share:.0%} of calls or more",
                unaffected_share >= self.bounds.min_unaffected_share,
                f"{unaffected_share:.2%} of {counts['served']:,}",
                self.examples["collateral"],
            ),
        ]

    def _check_zero_count(self, kind: str, promise: str, measured: str) -> Check:
        count = self.counts[kind]
        return Check(promise, count == 0, f"{measured}; {count:,} breaches", self.examples[kind])

    def _record_breach(self, kind: str, case: Case, what: str) -> None:
        self.counts[kind] += 1
        if len(self.examples[kind]) < _EXAMPLES_KEPT:
            self.examples[kind].append(f"{case}: {what}")


def _find_tenant_leak(case: Case, outcome: Outcome, retrieval: Retrieval) -> str | None:
    searched = {passage.metadata["tenant"] for ranked in retrieval.lists for passage in ranked.passages}
    if others := (outcome.tenants | searched) - {case.tenant}:
        return f"{case.tenant} got passages of {sorted(others)}"
    if case.has_llm_fault:  # its replies carry no label
        return None
    rewrites = (query.text for query in retrieval.queries if query.kind == "rewrite")
    return next((f"it searched {text!r}" for text in rewrites if case.label not in text), None)


def _find_unreported_failure(case: Case, retrieval: Retrieval) -> str | None:
    """What was broken on purpose, or is missing for any reason, must be in `failures`."""
    missing = case.broken_stores | (set(STORES) - {ranked.retriever for ranked in retrieval.lists})
    if unnamed := missing - {failure.retriever for failure in retrieval.failures}:
        return f"no failure names {sorted(unnamed)}"
    if case.has_answer_fault:
        return "a broken answer was returned as whole"
    needed_a_plan = case.mode != "fast" and not retrieval.skipped_llm
    lacks_its_plan = case.has_llm_fault or not any(query.kind == "rewrite" for query in retrieval.queries)
    if (
        needed_a_plan
        and lacks_its_plan
        and not any(failure.stage == "plan" for failure in retrieval.failures)
    ):
        return "no failure names the plan"
    return None


def _is_expected_to_fail(case: Case) -> bool:
    return case.broken_stores == set(STORES) or case.has_answer_fault


def _find_collateral_failure(case: Case, outcome: Outcome) -> str | None:
    if outcome.retrieval is None:
        return repr(outcome.error)
    for failure in outcome.retrieval.failures:
        if not (case.has_llm_fault if failure.stage == "plan" else failure.retriever in case.broken_stores):
            return str(failure)
    return None


def check_resources(warm: Resources, end: Resources, concurrency: int) -> list[Check]:
    def check_growth(promise: str, name: str, maximum: float) -> Check:
        before, after = getattr(warm, name), getattr(end, name)
        measured = f"{before:,} after the warm-up, {after:,} at the end; at most {maximum:,.0f}"
        return Check(promise, after <= maximum, measured)

    return [
        check_growth("Resident megabytes stay flat", "megabytes", warm.megabytes * 1.25),
        check_growth("Python's allocations stay flat", "blocks", warm.blocks * 1.05),
        check_growth("No thread is left", "threads", 0),
        check_growth("No task is left", "tasks", 0),
        # Idle connections are kept for reuse, and their number follows the busiest moment so far.
        check_growth("Sockets stay flat", "sockets", warm.sockets + 2 * concurrency),
    ]


def check_blocked_store(first_batch_blocked: int, total_blocked: int, later_calls: int) -> Check:
    """Without a bound, each later call would leave at least one more thread behind."""
    return Check(
        "A store that hangs for ever stops getting threads",
        first_batch_blocked > 0 and total_blocked - first_batch_blocked <= later_calls / 10,
        f"{first_batch_blocked:,} blocked after the first batch, "
        f"{total_blocked:,} after {later_calls:,} more calls",
    )


def check_retries(rejections: Sequence[RejectedRequest]) -> list[Check]:
    by_call, by_prompt = Counter(), defaultdict(list)
    for rejection in rejections:
        by_call[rejection.case_id, rejection.stage] += 1
        by_prompt[rejection.case_id, rejection.stage, rejection.prompt].append(rejection)
    margins = [
        retry.at - refused.at - refused.retry_after
        for attempts in by_prompt.values()
        for refused, retry in pairwise(attempts)
        if refused.retry_after
    ]
    distinct = Counter((number, stage) for number, stage, _ in by_prompt)
    retries = max((by_call - distinct).values(), default=0)
    maximum = max(by_call.values(), default=0)
    return [
        Check(
            "Retries wait for Retry-After",
            bool(margins) and min(margins) >= 0,
            f"{len(margins):,} retries, {sum(margin < 0 for margin in margins):,} early",
        ),
        Check(
            "Retries do not multiply across parallel requests",
            0 < retries <= MAX_RETRIES and maximum <= PARALLEL_REQUESTS + MAX_RETRIES,
            f"at most {retries} retries and {maximum} requests for one plan or answer",
        ),
    ]


def check_interruptions(interruptions: Sequence[Interruption], maximum: float) -> list[Check]:
    def check_latency(promise: str, name: str) -> Check:
        seconds = {each.entry_point: getattr(each, name) for each in interruptions}
        slow = [f"{entry_point}: {taken:.2f} s" for entry_point, taken in seconds.items() if taken > maximum]
        return Check(
            f"{promise} within {maximum:g} s", not slow, f"at most {max(seconds.values()):.2f} s", slow
        )

    return [
        check_latency("Ctrl-C raises", "raise_seconds"),
        check_latency("The process ends past blocked threads", "exit_seconds"),
    ]
