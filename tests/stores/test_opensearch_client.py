"""What a plain local OpenSearch cannot show: refused credentials, silence and bad arguments."""

import json
import threading
import traceback
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opensearchpy import AsyncOpenSearch

from fanfuse import ConfigError, Fanout, SearchError
from fanfuse.runtime.job import Job
from fanfuse.stores import OpenSearchKeyword
from fanfuse.stores.opensearch_mapping import IndexFields, read_source_values
from tests.support.fakes import Store
from tests.support.programs import find_free_port

PASSWORD = "correct-horse"


@contextmanager
def serve_keyword_search(reply):
    class Handler(BaseHTTPRequestHandler):
        do_GET = do_POST = reply

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield OpenSearchKeyword(f"http://admin:{PASSWORD}@127.0.0.1:{server.server_port}", "help")
        finally:
            server.shutdown()


@pytest.mark.parametrize(("status", "cause"), [(401, "credentials"), (403, "permissions")])
def test_rejected_credentials_raise_config_error_and_are_redacted(status, cause, caplog):
    with (
        serve_keyword_search(
            lambda request: request.send_error(status, explain=f"bad login {PASSWORD}")
        ) as keyword,
        pytest.raises(ConfigError, match=cause) as caught,
    ):
        Fanout([keyword, Store("other")], mode="fast").retrieve("shade")
    assert PASSWORD not in "".join([*traceback.format_exception(caught.value), repr(keyword), caplog.text])


def test_unresponsive_cluster_times_out_at_the_deadline(monkeypatch):
    def withhold_response(request):
        # Ends before the client's own 10 s, so that only the deadline can make a TimeoutError.
        request.connection.settimeout(9)
        request.rfile.read(1)

    monkeypatch.setattr(Job, "get_remaining_seconds", lambda job: 0.05)
    with serve_keyword_search(withhold_response) as keyword, pytest.raises(TimeoutError, match="no reply"):
        keyword("shade", 5)


def test_a_cluster_that_is_down_is_a_search_error():
    keyword = OpenSearchKeyword(f"http://admin:{PASSWORD}@127.0.0.1:{find_free_port()}", "help")
    with pytest.raises(SearchError, match="cannot be reached") as caught:
        keyword("shade", 5)
    assert PASSWORD not in str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"index": ""}, "name of an index"),
        ({"index": None}, "name of an index"),
        ({"search_fields": "text"}, "must be a list"),
        ({"client": AsyncOpenSearch("http://127.0.0.1")}, "not AsyncOpenSearch"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ConfigError, match=message):
        OpenSearchKeyword(**{"client": "http://127.0.0.1", "index": "help", **arguments})


def test_a_field_must_be_exact_in_every_index_that_has_it():
    def build_mapping(**types):
        return {"mappings": {"properties": {name: {"type": kind} for name, kind in types.items()}}}

    mappings = {"a": build_mapping(x="keyword", y="keyword"), "b": build_mapping(x="text", v="knn_vector")}
    fields = IndexFields("*", mappings)
    assert fields.require_exact_field("y", ["acme"]) == "y"
    assert fields.list_fields("knn_vector") == ["v"]
    with pytest.raises(ConfigError, match="cannot be filtered exactly"):
        fields.require_exact_field("x", ["acme"])


def test_serverless_collection_without_the_field_mapping_api_is_searched():
    hit = {"_id": "1", "_score": 1.0, "_source": {"text": "shade", "tenant": "acme"}}
    response = {"_shards": {"total": 0, "successful": 0, "failed": 0}, "timed_out": False}
    fields = {"text": {"type": "text"}, "tenant": {"type": "keyword"}}
    bodies = {
        "/help/_mapping": {"help": {"mappings": {"properties": fields}}},
        "/help/_msearch": {"responses": [response | {"hits": {"hits": [hit]}}]},
    }

    def respond(request):
        request.rfile.read(int(request.headers.get("Content-Length", 0)))
        body = bodies.get(request.path.partition("?")[0])
        request.send_response(200 if body else 404)
        request.end_headers()
        request.wfile.write(json.dumps(body).encode())

    with serve_keyword_search(respond) as keyword:
        assert [passage.id for passage in keyword("shade", 5, where={"tenant": "acme"})] == ["1"]


@pytest.mark.parametrize(
    "source", [{"a.b": [1, 2]}, {"a": {"b": [1, None, 2]}}, {"a": [{"b": 1}, {"b": 2, "bc": 3}], "ab": 4}]
)
def test_each_way_to_write_a_dotted_field(source):
    assert read_source_values(source, "a.b") == [1, 2]
