"""Keys, filters, limits and cancellation."""

import asyncio
import json
import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import httpx2
import pytest

from fanfuse import ConfigError, Passage, Query
from fanfuse.server import admission, chat_response, create_app
from fanfuse.server.details import describe_query
from tests.server.corpus import KEYS, PASSAGES, QUESTION, TIMEOUT
from tests.support.asgi_server import serve_app
from tests.support.endpoint import Reply
from tests.support.fakes import wait_until

BODY = {"messages": [{"role": "user", "content": QUESTION}]}


def post_chat(url, key="retail-key", **fields):
    headers = {"authorization": f"Bearer {key}"}
    return httpx2.post(f"{url}/v1/chat/completions", json=BODY | fields, headers=headers, timeout=TIMEOUT)


@contextmanager
def open_chat(url, body, **headers):
    """Send a request without waiting for the response. Leaving the block disconnects."""
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=TIMEOUT)) as connection:
        headers["authorization"] = "Bearer retail-key"
        connection.request("POST", "/v1/chat/completions", json.dumps(body), headers)
        yield connection


class TestKeys:
    def test_every_api_route_needs_a_known_key(self, url, planner):
        with httpx2.Client(base_url=url) as http:
            for authorization in ("", "Bearer", "Bearer wrong", "Basic retail-key", "retail-key"):
                for path in ("chat/completions", "models", "models/fanfuse", "markdown"):
                    response = http.post(f"/v1/{path}", json=BODY, headers={"authorization": authorization})
                    assert (response.status_code, response.json()["error"]["code"]) == (
                        401,
                        "invalid_api_key",
                    )
            assert [http.get(path).status_code for path in ("/", "/health")] == [200, 200]
        assert not planner.requests

    def test_key_defaults_to_the_environment(self, create_answerer, monkeypatch):
        monkeypatch.setenv("FANFUSE_SERVER_KEY", "from-environment\n")
        with serve_app(create_app(create_answerer())) as url:
            assert [post_chat(url, key).status_code for key in ("from-environment", "other")] == [200, 401]

    @pytest.mark.parametrize(
        ("keys", "expected"),
        [
            (None, "FANFUSE_SERVER_KEY"),
            ("", "needs a key"),
            ({}, "needs a key"),
            (["secret"], "not list"),
            ({"": None}, "number 1"),
            ({"a": None, "secret key": None}, "number 2"),
            ({"secret": {"year": {"$near": 1}}}, "filter of key number 1"),
            ({"secret": "retail"}, "filter of key number 1"),
        ],
    )
    def test_invalid_keys_raise_config_error(self, create_answerer, monkeypatch, keys, expected):
        monkeypatch.delenv("FANFUSE_SERVER_KEY", raising=False)
        with pytest.raises(ConfigError, match=expected) as raised:
            create_app(create_answerer(), keys)
        assert "secret" not in str(raised.value)

    def test_concurrent_keys_get_only_their_passages(self, start_server, create_answerer):
        url = start_server(create_answerer(lambda query, k: PASSAGES, plan_cache_size=8))
        expected = {"retail-key": {"returns.pdf"}, "trade-key": {"trade.md"}}
        expected["admin-key"] = {"returns.pdf", "trade.md"}

        def get_source_names(key):
            return {source["labels"]["name"] for source in post_chat(url, key).json()["fanfuse"]["sources"]}

        keys = list(KEYS) * 5
        with ThreadPoolExecutor(len(keys)) as pool:
            assert list(pool.map(get_source_names, keys)) == [expected[key] for key in keys]


class TestPrivacy:
    @pytest.mark.parametrize("stream", [False, True])
    def test_private_metadata_is_not_sent(self, start_server, planner, stream):
        planner.script = "return period | in: Returns policy\n"
        text = post_chat(start_server(metadata_fields=["department", "margin"]), stream=stream).text
        assert '"department": "Support"' in text
        assert [word for word in ("secret", "/srv", "tenant", "TRADE22") if word in text] == []

    @pytest.mark.parametrize("kind", ["feedback", "custom"])
    def test_queries_that_may_hold_passage_text_are_hidden(self, kind):
        assert describe_query(Query("confidential words", kind)) is None

    def test_text_of_a_dropped_passage_is_not_sent(self, start_server, create_answerer):
        queries = []

        def search(query, k):
            queries.append(query)
            return [Passage("The zanzibar merger.", metadata={"title": "Project Heron"}), Passage("Public.")]

        def drop_confidential(question, passages):
            return [passage for passage in passages if "zanzibar" not in passage.text]

        url = start_server(create_answerer(search, reranker=drop_confidential))
        messages = [{"role": "user", "content": "Who leads Project Heron?"}]
        text = post_chat(url, "admin-key", stream=True, messages=messages).text
        assert any("zanzibar" in query for query in queries)
        assert "zanzibar" not in text


class TestLimits:
    def test_oversized_body_gets_413(self, start_server):
        response = post_chat(start_server(max_body_bytes=1000), padding="a" * 1000)
        assert (response.status_code, response.json()["error"]["code"]) == (413, "request_too_large")

    def test_stalled_body_gets_408(self, url, monkeypatch):
        monkeypatch.setattr(admission, "_BODY_TIMEOUT_SECONDS", 0.1)
        with open_chat(url, BODY, **{"Content-Length": "9999"}) as connection:
            assert connection.getresponse().status == 408

    def test_request_over_the_concurrency_limit_gets_429(self, start_server, writer):
        url = start_server(max_concurrent_requests=1)
        writer.script = [Reply(ending="hang"), "Fine."]
        with open_chat(url, BODY | {"stream": True}):
            assert wait_until(lambda: writer.requests, TIMEOUT)
            response = post_chat(url)
        assert (response.status_code, response.headers["retry-after"]) == (429, "1")
        assert wait_until(lambda: post_chat(url).status_code == 200, TIMEOUT)


class TestCancellation:
    @pytest.mark.parametrize("stream", [False, True])
    @pytest.mark.parametrize("stage", ["planner", "writer"])
    def test_disconnect_ends_the_llm_request(self, url, request, caplog, stage, stream):
        endpoint = request.getfixturevalue(stage)
        endpoint.script = Reply(first_token=math.inf)
        with open_chat(url, BODY | {"stream": stream}):
            assert wait_until(lambda: endpoint.requests, TIMEOUT)
        assert endpoint.requests[0].disconnected.wait(TIMEOUT)
        assert not [record for record in caplog.records if record.levelname == "ERROR"]

    @pytest.mark.parametrize("send_raises", [False, True])
    async def test_disconnect_during_a_send_ends_the_llm_request(
        self, create_answerer, writer, caplog, send_raises
    ):
        writer.script = Reply("Unused parts can", ending="drip")
        incoming = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": json.dumps(BODY | {"stream": True}).encode()})

        async def send(message):
            if b'"content": "Unuse' in message.get("body", b"") or (send_raises and writer.requests):
                if send_raises:
                    raise BrokenPipeError
                incoming.put_nowait({"type": "http.disconnect"})
                await asyncio.Event().wait()

        headers = [(b"authorization", b"Bearer retail-key")]
        scope = {"type": "http", "method": "POST", "path": "/v1/chat/completions", "headers": headers}
        await create_app(create_answerer(), KEYS)(scope, incoming.get, send)
        assert await asyncio.to_thread(writer.requests[0].disconnected.wait, TIMEOUT)
        assert "A chat failed" not in caplog.text

    def test_idle_stream_gets_keep_alive_comments(self, url, writer, monkeypatch):
        monkeypatch.setattr(chat_response, "_KEEP_ALIVE_SECONDS", 0.05)
        writer.script = Reply(first_token=math.inf)
        with open_chat(url, BODY | {"stream": True}) as connection:
            assert b": keep-alive\n" in connection.getresponse()
