import asyncio
import gc
import itertools
import logging
import threading
import time
import traceback
import weakref
from functools import partial

import pytest

from fanfuse import ConfigError, Fanout, Passage, SearchError
from fanfuse.runtime import circuit_breaker
from fanfuse.runtime.job import Job, get_current_job
from fanfuse.runtime.llm_errors import get_rejected_setting
from fanfuse.runtime.redaction import describe_error
from tests.support.fakes import ScriptedLLM, Store, list_rewrites, list_texts, wait_until


class StatusError(Exception):
    def __init__(self, status_code, message):
        super().__init__(message)
        self.status_code = status_code


def make_raiser(error):
    def call(*args, **kwargs):
        raise error

    return call


def stream_then_fail(messages):
    yield "alpha\nbe"
    raise ConnectionError("cut")


def stream_slowly(messages):
    yield "alpha\n"
    while True:
        time.sleep(0.02)
        yield "x"


async def stream_without_waiting(messages):
    yield "alpha\n"
    while True:
        yield ""


@pytest.mark.parametrize("mode", ["classic", "auto"])
@pytest.mark.parametrize(
    ("llm", "kept"),
    [
        (make_raiser(RuntimeError("down")), []),
        (make_raiser(StatusError(429, "slow down")), []),
        (lambda messages: None, []),
        (stream_then_fail, ["alpha"]),
        (stream_slowly, ["alpha"]),
        (stream_without_waiting, ["alpha"]),
        ("hangs", []),
    ],
)
def test_llm_fault_leaves_results_and_is_reported(llm, kept, mode, retrieve, hang, caplog):
    result = retrieve(Fanout(Store("a"), hang if llm == "hangs" else llm, mode=mode, timeout=1), "q")
    assert (list_texts(result), list_rewrites(result)) == (["a"], kept)
    assert "plan" in {failure.stage for failure in result.failures}
    assert "The plan stage" in caplog.text


@pytest.mark.parametrize("chunk", ["", "\n"])
def test_non_blocking_stream_does_not_starve_threads(chunk, retrieve):
    async def llm(messages):
        rested = asyncio.Event()
        asyncio.get_running_loop().call_later(0.005, rested.set)
        for _ in range(640):
            yield chunk
        yield "rested" if rested.is_set() else "spun"

    assert list_rewrites(retrieve(Fanout(Store("a"), llm, mode="classic"), "q")) == ["rested"]


@pytest.mark.parametrize(
    ("status", "message", "cause"),
    [
        (401, "Bad key abcdef123456", "API key"),
        (404, "no such thing", "model name"),
        (400, "Invalid model", "model"),
    ],
)
def test_wrong_key_or_model_is_an_error(status, message, cause, retrieve):
    with pytest.raises(ConfigError, match=cause) as raised:
        retrieve(Fanout(Store("a"), make_raiser(StatusError(status, message))), "q")
    assert "abcdef" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("mode", ["classic", "auto"])
@pytest.mark.parametrize("fault", ["raises", "hangs", "returns nonsense"])
def test_one_bad_retriever_leaves_the_others(fault, mode, retrieve, hang):
    bad = {"raises": make_raiser(OSError("down")), "hangs": hang, "returns nonsense": lambda query, k: [3]}[
        fault
    ]
    stores = {"bad": bad, "good": Store("a", by_query={"alpha": ["b"]})}
    result = retrieve(Fanout(stores, ScriptedLLM("alpha"), mode=mode, timeout=1.5, max_concurrency=1), "q")
    assert sorted(list_texts(result)) == ["a", "b"]
    assert {(f.retriever, f.timed_out) for f in result.failures} == {("bad", fault == "hangs")}


def test_partial_list_counts_and_is_reported(retrieve):
    def search(query, k):
        get_current_job().problems.append("a shard failed")
        return ["a"]

    result = retrieve(Fanout(search, mode="classic", num_queries=0), "q")
    assert (list_texts(result), [failure.message for failure in result.failures]) == (
        ["a"],
        ["a shard failed"],
    )


def test_when_every_search_fails_the_error_has_the_causes(retrieve, hang):
    with pytest.raises(SearchError, match=r"OSError: disk.*no reply in time") as raised:
        retrieve(Fanout([make_raiser(OSError("disk")), hang], mode="fast", timeout=0.5), "q")
    assert len(raised.value.failures) == 2


def test_logs_hold_no_question_and_failures_no_key(retrieve, caplog):
    caplog.set_level(logging.DEBUG, "fanfuse")
    error = OSError("https://admin:hunter2@db/?api_key=abc123 refused 'private question'")
    result = retrieve(Fanout([Store("private passage"), make_raiser(error)], mode="fast"), "private question")
    assert caplog.text
    assert "private" not in caplog.text
    assert "refused" in result.failures[0].message
    assert "hunter2" not in repr(result)
    assert "abc123" not in repr(result)


async def test_cancelling_closes_the_stream_and_leaves_no_task():
    started, closed = asyncio.Event(), []

    async def llm(messages):
        try:
            yield "alpha\n"
            started.set()
            await asyncio.sleep(60)
        finally:
            closed.append(True)

    async def search(query, k):
        await asyncio.sleep(60)

    task = asyncio.create_task(Fanout(search, llm, mode="classic").aretrieve("q"))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (closed, asyncio.all_tasks()) == ([True], {asyncio.current_task()})


def test_closing_the_events_closes_a_sync_stream():
    llm = ScriptedLLM("alpha", *["alpha again:"] * 10_000, delay=0.01)
    events = Fanout(Store("a"), llm, mode="classic").events("q")
    assert [query.text for query in itertools.islice(events, 2)] == ["q", "alpha"]
    events.close()
    assert wait_until(lambda: llm.closed)


async def test_blocking_retriever_leaves_the_loop_running():
    entered, loop_ran = threading.Event(), threading.Event()

    def search(query, k):
        entered.set()
        return ["a"] if loop_ran.wait(10) else []

    task = asyncio.create_task(Fanout(search, mode="classic", num_queries=0).aretrieve("q"))
    await asyncio.to_thread(entered.wait)
    loop_ran.set()
    assert list_texts(await task) == ["a"]


def test_retriever_that_hangs_for_ever_holds_few_threads_and_may_recover():
    recovered, entered = threading.Event(), []

    def search(query, k):
        entered.append(query)
        return ["b"] if recovered.wait(60) else []

    async def healthy(query, k):
        return ["a"]

    async def ask_many():
        fanouts = (Fanout([search, healthy], mode="classic", num_queries=0, timeout=0.5) for _ in range(16))
        return await asyncio.gather(*(fanout.aretrieve("q") for fanout in fanouts))

    try:
        results = [result for _ in range(8) for result in asyncio.run(ask_many())]
        assert all((list_texts(result), len(result.failures)) == (["a"], 1) for result in results)
        assert len(entered) <= circuit_breaker.OPEN_THRESHOLD + 6 < len(results)
    finally:
        recovered.set()
    assert wait_until(lambda: not Fanout([search, healthy], mode="fast").retrieve("q").failures)


def abandon_overdue(target):
    job = Job("search", target, deadline=time.monotonic(), holds_thread=True, cancelled=True)
    circuit_breaker.record_abandoned(job)
    return job


class Backend:
    def keyword(self, query, k): ...

    def vector(self, query, k): ...

    def search_many(self, queries, k): ...

    def __call__(self, query, k): ...


BACKEND, OTHER_BACKEND = Backend(), Backend()


@pytest.mark.parametrize(
    ("make_hung", "healthy"),
    [
        (lambda: BACKEND.vector, BACKEND.keyword),
        (lambda: BACKEND.vector, OTHER_BACKEND.vector),
        (lambda: BACKEND.search_many, OTHER_BACKEND),
        (lambda: partial(BACKEND.vector), partial(BACKEND.keyword)),
        (lambda: lambda query, k: [], lambda query, k: []),
        (Backend, Store()),
    ],
    ids=["methods", "objects", "batches", "new partials", "new closures", "new objects"],
)
def test_circuit_breaker_opens_only_for_the_hung_retriever(make_hung, healthy):
    hung = [
        abandon_overdue(make_hung())
        for _ in range(circuit_breaker.MAX_OVERDUE_THREADS + circuit_breaker.MAX_TRACKED_CALLABLES)
    ]
    try:
        assert "still hanging" in circuit_breaker.get_rejection_reason(Job("search", make_hung()))
        assert circuit_breaker.get_rejection_reason(Job("search", healthy)) is None
    finally:
        for job in hung:
            circuit_breaker.record_return(job)
    assert circuit_breaker.get_rejection_reason(Job("search", make_hung())) is None


def test_with_no_timeout_requests_that_were_not_needed_do_not_count_as_hanging(retrieve, hang):
    def llm(messages):
        if "brass" in messages[-1]["content"]:
            hang()
        yield "alpha\n"

    fanout = Fanout(Store(*(f"brass desk lamp {n}" for n in range(12))), llm, timeout=None)
    assert all(retrieve(fanout, "brass desk lamp").skipped_llm for _ in range(12))
    assert retrieve(fanout, "refunds").failures == []


def test_passages_are_freed_without_a_garbage_collection(retrieve, request):
    alive = weakref.WeakSet()

    async def search(query, k):
        alive.add(native := Backend())
        return [Passage(query, native=native)]

    request.addfinalizer(gc.enable)
    gc.disable()
    result = retrieve(Fanout(search, ScriptedLLM("alpha"), mode="full"), "q")
    assert alive
    del result
    assert wait_until(lambda: not alive)


@pytest.mark.parametrize(
    "message",
    [
        "redis://:hunter2@host",
        "password='hunter2'",
        "{'api_key': 'hunter2'}",
        "api-key: hunter2",
        "Authorization: Basic hunter2",
        "{'authorization': 'ApiKey hunter2'}",
        "?token=hunter2&page=1",
    ],
)
def test_common_forms_of_a_secret_are_masked(message):
    assert describe_error(OSError(message)) == f"OSError: {message.replace('hunter2', '***')}".replace(
        ":***@", "***@"
    )


@pytest.mark.parametrize(
    ("message", "setting"),
    [
        ("The model `lamp-9` does not exist", "model"),
        ("model 'lamp-9' not found, try pulling it first", "model"),
        ('{"code": "model_not_found"}', "model"),
        ("models/lamp-9 is not found", "model"),
        ("lamp-9 is not a valid model ID", "model"),
        ("The model could not process this input: image not found", None),
    ],
)
def test_only_unknown_model_errors_reject_the_model_setting(message, setting):
    assert get_rejected_setting(400, message) == setting
