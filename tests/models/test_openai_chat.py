import asyncio
import copy
import gc
import json
import logging
import math
import multiprocessing
import pickle
import socketserver
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from email.utils import formatdate

import pytest

from fanfuse import ConfigError, Fanout, LLMError, OpenAIChat, Passage, Usage
from fanfuse.arguments import MAX_SECONDS
from fanfuse.generation.finish_reasons import is_prompt_too_long
from fanfuse.models import openai_reply
from fanfuse.runtime.job import Job, running_job
from tests.support.endpoint import Endpoint, Reply
from tests.support.fakes import wait_until
from tests.support.programs import find_free_port

HELLO = [{"role": "user", "content": "Hello"}]
KEY = "plain+secret/0123456789"


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def endpoint():
    with Endpoint("Hello, wörld. 你好") as server:
        yield server


def read_reply(llm):
    return "".join(llm(HELLO))


async def aread_reply(llm):
    return "".join([piece async for piece in llm.acall(HELLO)])


@pytest.fixture(params=["sync", "async"])
def call_llm(request):
    return read_reply if request.param == "sync" else lambda llm: asyncio.run(aread_reply(llm))


@contextmanager
def run_as_job(seconds=None, **fields):
    job = Job("test", deadline=seconds and time.monotonic() + seconds, **fields)
    token = running_job.set(job)
    try:
        yield job
    finally:
        running_job.reset(token)


def encode_events(*chunks, separator=b"\n\n"):
    return b"".join(b"data: " + json.dumps(chunk).encode() + separator for chunk in chunks)


def make_chunk(finish_reason=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish_reason}]}


def test_importing_fanfuse_loads_neither_openai_nor_tiktoken():
    code = "import sys, fanfuse; assert not {'openai', 'tiktoken'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_streams_the_reply_and_reports_usage(endpoint, call_llm):
    with run_as_job() as job:
        assert call_llm(OpenAIChat("mock", endpoint.url)) == "Hello, wörld. 你好"
    assert job.usage == Usage(1, 1, 4)
    assert endpoint.requests[0].path == "/v1/chat/completions"
    assert set(endpoint.requests[0].body) == {"model", "messages", "stream", "stream_options"}


def test_parameters_headers_and_the_urls_query_are_passed_on(endpoint, call_llm):
    url = f"{endpoint.url}/chat/completions/?api-version=2"
    call_llm(OpenAIChat("mock", url, headers={"X-Team": "a"}, temperature=0, extra_body={"top_k": 3}))
    (request,) = endpoint.requests
    assert (request.body["temperature"], request.body["top_k"], request.headers["x-team"]) == (0, 3, "a")
    assert request.path == "/v1/chat/completions?api-version=2"


def test_text_that_is_not_valid_unicode_is_still_sent(endpoint):
    assert "".join(OpenAIChat("mock", endpoint.url)([{"role": "user", "content": "a\ud800"}]))


@pytest.mark.parametrize(
    "reply",
    [
        Reply("ab", streams=False),
        Reply("ab", reports_usage=False),
        Reply(
            raw=encode_events(make_chunk(content="a"), make_chunk("stop", content="b"), separator=b"\r\n\r\n")
        ),
        Reply(
            raw=b": ping\n\n"
            + encode_events({"choices": []}, make_chunk(content=None), make_chunk("eos", content="ab"))
        ),
        Reply(
            raw=encode_events(make_chunk(reasoning_content="hm"), make_chunk("stop", content="ab")).rstrip()
        ),
        Reply(
            raw=encode_events(
                make_chunk("stop", content=[{"type": "thinking"}, {"type": "text", "text": "ab"}])
            )
        ),
        Reply(
            raw=encode_events(
                make_chunk("stop", content="ab"), {"choices": [{"index": 1, "delta": {"content": "c"}}]}
            )
        ),
    ],
)
def test_reply_format_variants(endpoint, call_llm, reply):
    endpoint.script = reply
    assert call_llm(OpenAIChat("mock", endpoint.url)) == "ab"


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply("half", ending="cut"), "broke off"),
        (Reply("half", ending="unfinished"), "before it was finished"),
        (Reply("half", ending="error"), "broke down"),
        (Reply("half", finish_reason="length"), "token limit"),
        (Reply("half", finish_reason="length", streams=False), "token limit"),
        (Reply("half", finish_reason="content_filter"), "content filter"),
        (
            Reply(raw=encode_events(make_chunk(content="half")) + b"data: [DONE]\n\n"),
            "before it was finished",
        ),
        (Reply("half", finish_reason="guardrail_intervened"), "guardrail_intervened"),
        (Reply(raw=b"<html>Sign in</html>"), "not a chat completion"),
        (Reply(raw=b"data: [1]\n\n"), "not a chat completion"),
        (Reply(raw=b""), "not a chat completion"),
        (Reply(raw=b'{"error": "out of memory"}'), "out of memory"),
        (Reply(raw=b'error: {"message": "over the context size"}\n\n'), "context size"),
        (Reply("the prompt is too long", status=400), "too long"),
        (Reply("insufficient_quota", status=429), "insufficient_quota"),
    ],
)
def test_incomplete_reply_raises_without_retry(endpoint, call_llm, reply, cause):
    endpoint.script = reply
    with pytest.raises(LLMError, match=cause):
        call_llm(OpenAIChat("mock", endpoint.url))
    assert len(endpoint.requests) == 1


def test_context_overflow_is_recognised(endpoint, call_llm):
    endpoint.script = Reply("This model's maximum context length is 4096 tokens.", status=400)
    with pytest.raises(LLMError) as raised:
        call_llm(OpenAIChat("mock", endpoint.url))
    assert is_prompt_too_long(raised.value)


def test_oversized_event_raises_llm_error(endpoint, call_llm, monkeypatch):
    monkeypatch.setattr(openai_reply, "MAX_EVENT_BYTES", 1000)
    endpoint.script = Reply(raw=b"data: " + b"a" * 2000)
    with pytest.raises(LLMError, match="1,000 bytes"):
        call_llm(OpenAIChat("mock", endpoint.url))


def test_body_left_open_after_done_does_not_block(endpoint, call_llm):
    raw = encode_events(make_chunk("stop", content="ab")) + b"data: [DONE]\n\n"
    endpoint.script = Reply(raw=raw, headers={"content-length": len(raw) + 1})
    with run_as_job(30) as job:
        assert call_llm(OpenAIChat("mock", endpoint.url)) == "ab"
    assert job.get_remaining_seconds()


def test_an_endpoint_that_rejects_stream_options_is_not_sent_them_again(endpoint, call_llm):
    endpoint.script = [Reply("Unknown field: stream_options", status=400), "fine"]
    llm = OpenAIChat("mock", endpoint.url)
    with run_as_job(may_retry=False):
        assert [call_llm(llm), call_llm(llm)] == ["fine", "fine"]
    assert ["stream_options" in request.body for request in endpoint.requests] == [True, False, False]


@pytest.mark.parametrize("reply", [Reply(first_token=math.inf), Reply(ending="hang"), Reply(ending="drip")])
def test_the_deadline_bounds_the_whole_request(endpoint, call_llm, reply):
    endpoint.script = reply
    llm = OpenAIChat("mock", endpoint.url)
    with run_as_job(0.5), pytest.raises(LLMError, match="in time"):
        call_llm(llm)
    assert endpoint.requests[0].disconnected.wait(10)


def test_ping_comments_do_not_extend_the_deadline(call_llm):
    class PingHandler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                for _ in range(1000):
                    self.request.sendall(b": ping\n\n")
                    time.sleep(0.02)

    with socketserver.TCPServer(("127.0.0.1", 0), PingHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        llm = OpenAIChat("mock", f"http://127.0.0.1:{server.server_address[1]}/v1", timeout=0.5)
        with pytest.raises(LLMError, match="in time"):
            call_llm(llm)


def test_maximum_timeout_does_not_overflow(endpoint, call_llm):
    with run_as_job(1.5e9):
        assert call_llm(OpenAIChat("mock", endpoint.url, timeout=MAX_SECONDS))


class TestReasoningTokens:
    @pytest.mark.parametrize("completion_tokens", [905, 5])
    def test_reported_usage_includes_them(self, endpoint, call_llm, completion_tokens):
        usage = {"prompt_tokens": 10, "completion_tokens": completion_tokens, "total_tokens": 915}
        endpoint.script = Reply(raw=encode_events(make_chunk("stop", content="a"), {"usage": usage}))
        with run_as_job() as job:
            call_llm(OpenAIChat("mock", endpoint.url))
        assert job.usage == Usage(1, 10, 905)

    @pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
    def test_estimated_usage_includes_them(self, endpoint, retrieve, field):
        chunks = make_chunk(**{field: "hmm " * 900}), make_chunk("stop", content="alpha")
        endpoint.script = Reply(raw=encode_events(*chunks))
        usage = retrieve(
            Fanout(lambda query, k: ["a"], OpenAIChat("mock", endpoint.url), mode="classic"), "q"
        ).usage
        assert (usage.requests, usage.estimated) == (1, True)
        assert usage.output_tokens >= 900


class TestPickle:
    def test_round_trip_keeps_the_configuration(self, endpoint, call_llm):
        llm = OpenAIChat("mock", f"{endpoint.url}?v=2", KEY, headers={"X-Team": "a"}, temperature=0)
        call_llm(llm)
        loaded = pickle.loads(pickle.dumps(llm))
        call_llm(loaded)
        first, second = endpoint.requests
        assert (second.path, second.body, loaded.cache_key) == (first.path, first.body, llm.cache_key)
        assert (second.headers["authorization"], second.headers["x-team"]) == (f"Bearer {KEY}", "a")

    def test_environment_key_is_not_pickled(self, endpoint, monkeypatch):
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
        data = pickle.dumps(OpenAIChat("mock"))
        assert KEY.encode() not in data
        read_reply(pickle.loads(data))
        assert endpoint.requests[0].headers["authorization"] == f"Bearer {KEY}"


class TestRetries:
    def test_transient_errors_are_retried(self, endpoint, call_llm):
        endpoint.script = [Reply(status=500), Reply(ending="cut"), "fine"]
        assert call_llm(OpenAIChat("mock", endpoint.url)) == "fine"

    @pytest.mark.parametrize(("may_retry", "requests"), [(True, 2), (False, 1)])
    def test_retry_count_is_limited(self, endpoint, call_llm, may_retry, requests):
        endpoint.script = Reply("busy", status=503)
        with run_as_job(may_retry=may_retry), pytest.raises(LLMError, match="HTTP 503: busy"):
            call_llm(OpenAIChat("mock", endpoint.url, max_retries=1))
        assert len(endpoint.requests) == requests

    @pytest.mark.parametrize("headers", [{"Retry-After": "0.4"}, {"retry-after-ms": "400"}])
    def test_retry_after_is_honoured(self, endpoint, call_llm, headers):
        endpoint.script = [Reply(status=429, headers=headers), "fine"]
        assert call_llm(OpenAIChat("mock", endpoint.url)) == "fine"
        assert endpoint.requests[1].received_at - endpoint.requests[0].received_at >= 0.4

    @pytest.mark.parametrize("retry_after", ["100", formatdate(time.time() + 86_400, usegmt=True), "inf"])
    def test_retry_after_past_the_deadline_fails_this_and_later_requests(
        self, endpoint, call_llm, retry_after
    ):
        endpoint.script = Reply(status=429, headers={"Retry-After": retry_after})
        llm = OpenAIChat("mock", endpoint.url)
        with run_as_job(30), pytest.raises(LLMError, match="429"):
            call_llm(llm)
        for job in (run_as_job(30), run_as_job(may_retry=False)):
            with job, pytest.raises(LLMError, match="not sent"):
                call_llm(llm)
        assert len(endpoint.requests) == 1

    def test_connection_error_names_the_url(self, call_llm):
        url = f"http://127.0.0.1:{find_free_port()}/v1"
        with pytest.raises(LLMError, match=f"{url} failed"):
            call_llm(OpenAIChat("mock", url, max_retries=0))


class TestCancellation:
    @pytest.mark.parametrize(
        "reply",
        [
            Reply(first_token=math.inf),
            Reply("a", ending="hang"),
            Reply(status=429, headers={"Retry-After": 90}),
        ],
    )
    @pytest.mark.parametrize("is_reused", [False, True])
    def test_cancellation_unblocks_a_sync_request(self, endpoint, reply, is_reused):
        llm = OpenAIChat("mock", endpoint.url)
        if is_reused:
            read_reply(llm)
        endpoint.script = reply
        with run_as_job(100) as job:
            threading.Thread(
                target=lambda: wait_until(lambda: len(endpoint.requests) > is_reused) and job.cancel()
            ).start()
            with pytest.raises(LLMError, match="cancelled"):
                read_reply(llm)
        assert job.get_remaining_seconds() > 50
        assert reply.status == 429 or endpoint.requests[-1].disconnected.wait(10)
        endpoint.script = "fine"
        assert reply.status == 429 or read_reply(llm) == "fine"

    def test_closing_a_stream_disconnects(self, endpoint):
        endpoint.script = Reply("a", ending="hang")
        stream = OpenAIChat("mock", endpoint.url)(HELLO)
        next(stream)
        stream.close()
        assert endpoint.requests[0].disconnected.wait(10)

    async def test_cancelling_a_task_disconnects(self, endpoint):
        endpoint.script = Reply("a", ending="hang")
        task = asyncio.create_task(aread_reply(OpenAIChat("mock", endpoint.url)))
        await asyncio.to_thread(wait_until, lambda: endpoint.requests)
        task.cancel()
        assert await asyncio.to_thread(endpoint.requests[0].disconnected.wait, 10)


class TestCancellationAtAnyStep:
    async def test_no_task_or_connection_leaks(self, endpoint):
        endpoint.script = Reply(first_token=math.inf)
        fanout = Fanout(lambda query, k: ["a"], OpenAIChat("mock", endpoint.url), mode="full", timeout=600)
        for iteration_count in range(40):
            call = asyncio.create_task(fanout.aretrieve("q"))
            for _ in range(iteration_count):
                await asyncio.sleep(0)
            call.cancel()
            await asyncio.wait([call])
            pending_tasks = asyncio.all_tasks() - {asyncio.current_task()}
            assert not pending_tasks or not (await asyncio.wait(pending_tasks, timeout=10))[1], (
                iteration_count
            )
        gc.collect()
        assert await asyncio.to_thread(wait_until, lambda: endpoint.open_connections == 0)


@pytest.mark.usefixtures("long_drain_timeout")
class TestConnections:
    def test_sync_requests_reuse_a_connection(self, endpoint):
        llm = OpenAIChat("mock", endpoint.url)
        for _ in range(5):
            read_reply(llm)
        assert {request.connection for request in endpoint.requests} == {0}
        del llm
        assert wait_until(lambda: endpoint.open_connections == 0)

    @pytest.mark.filterwarnings("error")
    def test_each_event_loop_reuses_and_closes_its_connection(self, endpoint):
        llm = OpenAIChat("mock", endpoint.url)

        async def call_twice():
            return await aread_reply(llm), await aread_reply(llm)

        for _ in range(3):
            asyncio.run(call_twice())
        assert [request.connection for request in endpoint.requests] == [0, 0, 1, 1, 2, 2]
        assert wait_until(lambda: endpoint.open_connections == 0)

    async def test_a_dropped_instance_closes_its_async_connections(self, endpoint):
        await aread_reply(OpenAIChat("mock", endpoint.url))
        assert await asyncio.to_thread(wait_until, lambda: endpoint.open_connections == 0)

    @pytest.mark.filterwarnings("ignore::ResourceWarning")
    def test_manually_closed_loops_leak_no_connection(self, endpoint):
        llm = OpenAIChat("mock", endpoint.url)
        for _ in range(3):
            loop = asyncio.new_event_loop()
            loop.run_until_complete(aread_reply(llm))
            loop.close()
        asyncio.run(aread_reply(llm))
        gc.collect()
        assert wait_until(lambda: endpoint.open_connections == 0)

    def test_forked_child_opens_its_own_connection(self, endpoint, call_llm):
        llm = OpenAIChat("mock", endpoint.url)
        read_reply(llm)
        child = multiprocessing.get_context("fork").Process(target=call_llm, args=(llm,), daemon=True)
        child.start()
        child.join(30)
        read_reply(llm)
        assert child.exitcode == 0
        assert [request.connection for request in endpoint.requests] == [0, 1, 0]

    async def test_concurrency_is_not_capped(self, endpoint):
        endpoint.script = Reply(first_token=math.inf)
        llm = OpenAIChat("mock", endpoint.url)
        tasks = [asyncio.create_task(aread_reply(llm)) for _ in range(200)]
        assert await asyncio.to_thread(wait_until, lambda: len(endpoint.requests) == 200)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    def test_a_deep_copy_works(self, endpoint):
        assert read_reply(copy.deepcopy(OpenAIChat("mock", endpoint.url)))


class TestSettings:
    @pytest.mark.parametrize(
        ("reply", "expected"),
        [
            (Reply(status=401), "API key in api_key"),
            (Reply(status=403), "access to the model 'mock'"),
            (Reply("API key not valid.", status=400), "API key"),
            (Reply(status=404), "model 'mock'"),
            (Reply("Invalid model name passed in", status=400), "model 'mock'"),
            (Reply("Unsupported parameter: 'temperature'", status=400), "parameter temperature"),
            (Reply(status=307, headers={"Location": "/elsewhere"}), "base URL"),
        ],
    )
    def test_rejected_setting_raises_config_error(self, endpoint, call_llm, reply, expected):
        endpoint.script = reply
        with pytest.raises(ConfigError, match=expected):
            call_llm(OpenAIChat("mock", endpoint.url, KEY, temperature=0))
        assert len(endpoint.requests) == 1

    def test_a_wrong_key_stops_a_retrieval(self, endpoint, retrieve):
        endpoint.script = Reply(status=401)
        fanout = Fanout(lambda query, k: [Passage("a")], OpenAIChat("mock", endpoint.url), mode="full")
        with pytest.raises(ConfigError, match="without an API key"):
            retrieve(fanout, "question")

    @pytest.mark.parametrize(
        ("arguments", "cause"),
        [
            ({"base_url": None}, "needs a key"),
            ({"base_url": "localhost:8080"}, "must look like"),
            ({"base_url": ""}, "must look like"),
            ({"base_url": "http://me:secret@127.0.0.1/v1"}, "password"),
            ({"api_key": "secret\nkey"}, "printable"),
            ({"model": ""}, "model"),
            ({"stream": False}, "itself"),
            ({"openai_api_key": "secret"}, "Did you mean api_key"),
            ({"stop": object()}, "JSON"),
            ({"timeout": 0}, "timeout"),
            ({"timeout": 1.5e9}, "timeout"),
            ({"max_retries": -1}, "max_retries"),
        ],
    )
    def test_bad_arguments(self, arguments, cause):
        with pytest.raises(ConfigError, match=cause) as raised:
            OpenAIChat(**{"model": "mock", "base_url": "http://127.0.0.1/v1", **arguments})
        assert "secret" not in str(raised.value)


class TestKeys:
    def test_environment_credentials_are_not_sent_to_an_explicit_url(self, endpoint, call_llm, monkeypatch):
        for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
            monkeypatch.setenv(name, KEY)
        monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway: {KEY}\nAuthorization: Bearer {KEY}")
        call_llm(OpenAIChat("mock", endpoint.url))
        call_llm(OpenAIChat("mock", endpoint.url, "given"))
        assert KEY not in str([request.headers for request in endpoint.requests])
        assert [request.headers.get("authorization") for request in endpoint.requests] == [
            None,
            "Bearer given",
        ]

    def test_the_environments_key_goes_to_the_environments_url(self, endpoint, call_llm, monkeypatch):
        monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\n")
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
        call_llm(OpenAIChat("mock"))
        call_llm(OpenAIChat("mock", endpoint.url))
        assert [request.headers["authorization"] for request in endpoint.requests] == [f"Bearer {KEY}"] * 2

    @pytest.mark.parametrize(
        "reply",
        [
            Reply(f"{KEY} is wrong", status=401),
            Reply(f"no route for {KEY}", status=500),
            Reply(raw=f"<p>{KEY}</p>".encode(), status=502),
            Reply(raw=encode_events({"error": {"message": KEY}})),
        ],
    )
    def test_echoed_key_is_redacted(self, endpoint, call_llm, reply, caplog):
        endpoint.script = reply
        llm = OpenAIChat("mock", endpoint.url, KEY, max_retries=0)
        with (
            caplog.at_level(logging.DEBUG),
            pytest.raises((ConfigError, LLMError), match=r"\*\*\*") as raised,
        ):
            call_llm(llm)
        assert raised.value.__context__ is None
        outputs = [repr(llm), repr(vars(llm)), caplog.text, *traceback.format_exception(raised.value)]
        assert KEY not in "".join(outputs)


class TestInARetrieval:
    def create_fanout(self, endpoint, *, mode="classic", **arguments):
        return Fanout(lambda query, k: ["a"], OpenAIChat("mock", endpoint.url, **arguments), mode=mode)

    def test_usage_counts_the_requests_that_were_sent(self, endpoint, retrieve):
        endpoint.script = [Reply(status=500), "alpha", Reply(status=429, headers={"Retry-After": 100})]
        fanout = self.create_fanout(endpoint)
        usages = [retrieve(fanout, "q").usage for _ in range(3)]
        assert ([usage.requests for usage in usages], usages[2]) == ([2, 1, 0], Usage())

    def test_client_timeout_sets_timed_out(self, endpoint, retrieve):
        endpoint.script = Reply(first_token=math.inf)
        assert [f.timed_out for f in retrieve(self.create_fanout(endpoint, timeout=0.2), "q").failures] == [
            True
        ]

    def test_a_moderated_question_is_still_searched(self, endpoint, retrieve):
        endpoint.script = Reply("Your input was flagged.", status=403)
        result = retrieve(self.create_fanout(endpoint), "q")
        assert (len(result.hits), [failure.stage for failure in result.failures]) == (1, ["plan"])

    async def test_saturated_default_executor_does_not_block_requests(self, endpoint):
        loop, answered = asyncio.get_running_loop(), threading.Event()
        loop.set_default_executor(ThreadPoolExecutor(1))
        llm = OpenAIChat("mock", endpoint.url)
        await aread_reply(llm)  # the SDK looks up the platform on that executor, once
        blocked = loop.run_in_executor(None, answered.wait, 30)
        await aread_reply(llm)
        answered.set()
        assert await blocked
