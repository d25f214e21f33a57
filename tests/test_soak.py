"""A short soak, and proof that each of its checks can fail."""

import math
import subprocess
import sys
from dataclasses import replace

import pytest

from benchmarks.soak import checks
from benchmarks.soak.cases import STORES, Case, Outcome
from benchmarks.soak.interruption import Interruption
from benchmarks.soak.llm_process import RejectedRequest
from benchmarks.soak.resources import Resources
from fanfuse import Failure, Passage, Query, Retrieval
from fanfuse.types import RankedList
from tests.support.samples import ROOT

CASE = Case(1, "core", False, tenant="north")
REWRITE = Query(f"{CASE.label} size", "rewrite")
LISTS = [RankedList(REWRITE, store, {0: Passage("a", metadata={"tenant": "north"})}) for store in STORES]
FOREIGN_LIST = RankedList(REWRITE, "vector", {1: Passage("b", metadata={"tenant": "south"})})
RESOURCES = Resources(megabytes=100, blocks=1000, threads=0, tasks=0, sockets=10)


@pytest.mark.real
def test_a_short_soak_keeps_every_promise():
    command = [sys.executable, "-m", "benchmarks.soak", "--questions=384", "--at-once=48"]
    command += ["--deadline=5", "--busy-machine"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=1200)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    assert "Ctrl-C" in done.stdout


def list_breaches(results):
    return [result.promise for result in results if not result.passed]


def assert_only_breach(results, promise):
    assert [promise in breach for breach in list_breaches(results)] == [True], list_breaches(results)


def make_outcome(**changes):
    return Outcome(replace(Retrieval("q", [], [REWRITE], lists=LISTS), **changes), frozenset({"north"}))


def check_outcome(case, result, expected=1):
    calls = checks.CallStatistics(checks.Bounds(overrun=0.5, min_unaffected_share=0, interruption=2))
    calls.record_outcome(case, result)
    return calls.list_checks(expected)


def test_complete_result_passes_every_check():
    assert not list_breaches(check_outcome(CASE, make_outcome()))


def test_missing_calls_fail_the_count_check():
    assert_only_breach(check_outcome(CASE, make_outcome(), expected=2), "Every question")


@pytest.mark.parametrize(
    ("changes", "result", "promise"),
    [
        ({}, replace(make_outcome(), overrun=0.6), "deadline"),
        ({"fault": "cancel"}, Outcome(was_cancelled=True, overrun=0.6), "cancellation"),
        ({}, Outcome(error=KeyError()), "named error"),
        ({}, replace(make_outcome(), tenants=frozenset()), "named error"),
        ({"fault": "store fails"}, make_outcome(), "says so"),
        ({"fault": "cut"}, make_outcome(), "says so"),
        ({"fault": "cut", "entry": "answerer"}, make_outcome(failures=[Failure("plan", "cut")]), "says so"),
        ({}, make_outcome(lists=LISTS[:1]), "says so"),
        ({}, make_outcome(queries=[]), "says so"),
        ({}, replace(make_outcome(), tenants=frozenset({"north", "south"})), "another's"),
        ({}, make_outcome(lists=[*LISTS, FOREIGN_LIST]), "another's"),
        ({"case_id": 2}, make_outcome(), "another's"),
    ],
)
def test_faulty_outcome_fails_its_check(changes, result, promise):
    assert_only_breach(check_outcome(replace(CASE, **changes), result), promise)


def test_collateral_store_failure_is_detected():
    calls = checks.CallStatistics(checks.Bounds(overrun=0.5, min_unaffected_share=0.99, interruption=2))
    failures = [Failure("search", "no reply in time", store) for store in STORES]
    calls.record_outcome(replace(CASE, fault="store hangs"), make_outcome(failures=failures))
    assert_only_breach(calls.list_checks(1), "costs only what it hits")


@pytest.mark.parametrize(
    ("growth", "promise"),
    [
        ({"megabytes": 130}, "megabytes"),
        ({"blocks": 1100}, "allocations"),
        ({"threads": 1}, "thread"),
        ({"tasks": 1}, "task"),
        ({"sockets": 40}, "Sockets"),
    ],
)
def test_resource_leak_is_detected(growth, promise):
    assert_only_breach(
        checks.check_resources(RESOURCES, replace(RESOURCES, **growth), concurrency=10), promise
    )


def test_unbounded_blocked_threads_are_detected():
    assert not checks.check_blocked_store(first_batch_blocked=200, total_blocked=400, later_calls=200).passed


@pytest.mark.parametrize(
    ("prompts_and_times", "promise"),
    [
        ([(1, 0.0), (1, 0.9)], "Retry-After"),
        ([(prompt, at) for prompt in (1, 2, 3) for at in (0.0, 1.1)], "multiply"),
    ],
)
def test_early_or_multiplied_retries_are_detected(prompts_and_times, promise):
    rejections = [RejectedRequest(1, "plan", prompt, at, retry_after=1) for prompt, at in prompts_and_times]
    assert_only_breach(checks.check_retries(rejections), promise)


def test_retry_checks_fail_without_retries():
    assert len(list_breaches(checks.check_retries([]))) == 2


@pytest.mark.parametrize(("seconds", "promise"), [((3, 0), "Ctrl-C"), ((0, math.inf), "process ends")])
def test_slow_interruption_is_detected(seconds, promise):
    assert_only_breach(checks.check_interruptions([Interruption("core, sync", *seconds)], maximum=2), promise)
