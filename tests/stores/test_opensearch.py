"""OpenSearchKeyword against a real server, on indices of three shards."""

import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from opensearchpy import OpenSearch, helpers

from fanfuse import ConfigError, Fanout, SearchError
from fanfuse.stores import OpenSearchKeyword
from tests.support.fakes import Store, list_texts
from tests.support.opensearch_server import get_opensearch_url
from tests.support.samples import ROOT, run_page

pytestmark = pytest.mark.real

TENANTS = ["acme", "Acme", "acme rival", "acme-2", "*", "7"]
HELP = [
    *({"tenant": t, "title": "Returns", "text": f"Return a shade to {t} in 30 days."} for t in TENANTS),
    {"tenant": "acme", "title": "Shade care", "text": "Dust it.", "tags": ["a", "b"], "year": 7, "new": True},
    {"title": "Notice", "text": "This shade has no tenant."},
]
LAMPS = [{"_id": str(n), "text": f"lamp number {n}", "n": n} for n in range(30)]


@pytest.fixture(scope="module")
def url():
    return get_opensearch_url()


@pytest.fixture(scope="module")
def client(url):
    with OpenSearch(url, timeout=120, pool_maxsize=16) as client:
        yield client


@pytest.fixture(scope="module")
def make_index(client):
    def make(documents, fields=None, name=None, **mappings):
        name = name or uuid.uuid4().hex
        settings = {"number_of_shards": 3, "number_of_replicas": 0}
        body = {"settings": settings, "mappings": {"properties": fields or {}, **mappings}}
        client.indices.create(index=name, body=body)
        helpers.bulk(client, documents, index=name, refresh=True)
        return name

    return make


@pytest.fixture(scope="module")
def keyword(client, make_index):
    """Over a dynamic mapping, in which the tenant is analysed text."""
    return OpenSearchKeyword(client, make_index(HELP, name="help"))


@pytest.fixture(scope="module")
def scripted(client, make_index):
    """Searches an alias that runs a script on each match, to make real shards fail."""
    index = make_index(LAMPS)

    def make(script):
        alias = uuid.uuid4().hex
        client.indices.put_alias(index=index, name=alias, body={"filter": {"script": {"script": script}}})
        return OpenSearchKeyword(client, alias)

    return make


def get_tenants(passages):
    return {passage.metadata["tenant"] for passage in passages}


def test_passages_come_best_first_with_id_metadata_and_score(client, make_index):
    first, second = OpenSearchKeyword(client, make_index(LAMPS))("lamp 7", 2)
    assert (first.text, first.id, first.metadata) == ("lamp number 7", "7", {"n": 7})
    assert first.score > second.score > 0


def test_search_fields_take_boosts(client, keyword):
    boosted = OpenSearchKeyword(client, "help", search_fields=["title^50", "text"])
    assert boosted("shade", 1)[0].text == "Dust it."
    assert "Dust it." not in [passage.text for passage in keyword("shade", 20)]


def test_search_many_equals_single_searches(keyword):
    queries = ["dust", "nothing matches", "notice tenant"]
    assert keyword.search_many(queries, 5) == [keyword(query, 5) for query in queries]
    assert [len(found) for found in keyword.search_many(queries, 5)] == [1, 0, 1]


@pytest.mark.parametrize("tenant", TENANTS)
def test_a_tenant_filter_is_exact_on_a_text_field(keyword, retrieve, tenant):
    fanout = Fanout(keyword, lambda messages: "return policy\nshade in 30 days\n", mode="full")
    result = retrieve(fanout, "return a shade", options={"filter": {"tenant": tenant}})
    assert get_tenants(hit.passage for hit in result.hits) == {tenant}
    assert not result.failures


@pytest.mark.parametrize(
    ("filter", "count"),
    [
        ({"tenant": ["Acme", "acme-2"]}, 2),
        ({"tenant": []}, 0),
        ({"tenant": ""}, 0),
        ({"tenant": "acme", "tags": "b"}, 1),
        ({"tenant": "Acme", "tags": "b"}, 0),
        ({"year": 7, "new": True}, 1),
        ({}, len(HELP)),
    ],
)
def test_filters(keyword, filter, count):
    assert len(keyword("shade dust", 20, filter=filter)) == count


@pytest.mark.parametrize(
    ("filter", "message"),
    [
        ({"tenant": None}, "not NoneType"),
        ({"tenant": ["acme", None]}, "not NoneType"),
        ({"tenant": {"index": "help", "id": "1", "path": "tenant"}}, "not dict"),
        ({"tennant": "acme"}, "no field 'tennant'"),
        ({"tenant": "x" * 300}, "ignore_above under 300"),
        ({"year": "007"}, "is not the filter's value"),
        ("tenant:acme", "must be a dict"),
    ],
)
def test_a_filter_that_cannot_be_exact_raises_config_error(keyword, filter, message):
    with pytest.raises(ConfigError, match=message):
        Fanout([keyword, Store("other")], mode="fast").retrieve("dust", options={"filter": filter})


@pytest.mark.parametrize("mapping", [{"type": "text"}, {"type": "keyword", "normalizer": "lowercase"}])
def test_an_inexact_field_is_refused(client, make_index, mapping):
    keyword = OpenSearchKeyword(client, make_index(HELP, {"tenant": mapping}))
    with pytest.raises(ConfigError, match="cannot be filtered exactly"):
        keyword("shade", 5, filter={"tenant": "acme"})


@pytest.mark.parametrize(
    ("mapping", "values", "condition", "expected"),
    [
        ({"type": "text"}, ["acme", "Acme", "acme rival"], "acme", [0]),
        ({"type": "text"}, ["acme", "Acme", "acme rival"], {"$ne": "acme"}, [1, 2]),
        ({"type": "keyword", "normalizer": "lowercase"}, ["acme", "Acme"], {"$ne": "acme"}, [1]),
        ({"type": "keyword", "ignore_above": 3}, ["a", "b", "long"], {"$ne": "a"}, [1, 2]),
        ({"type": "keyword", "ignore_above": 3}, ["a", "b", "long"], {"$gt": "a"}, [1, 2]),
        (None, ["a", "b", "c" * 300], {"$gt": "a"}, [1, 2]),
        (None, ["a", "c" * 300], "c" * 300, [1]),
        (None, [["a", "b"], ["b"], []], {"$nin": ["a"]}, [1]),
        ({"type": "long"}, [7, 7.5, 8], {"$gt": 7.25}, [1, 2]),
        ({"type": "long"}, [7, 7.5, 8], 7.5, [1]),
        ({"type": "long"}, [7, 8], "acme", []),
        ({"type": "float"}, [0.1, 0.100000001], {"$gt": 0.1}, [1]),
        ({"type": "date"}, ["2024-01-01T01:00:00+09:00", "2023-12-31"], {"$gte": "2024-01-01"}, [0]),
        ({"type": "date"}, ["2024-01-31T23:00:00-09:00", "2024-02-01"], {"$lte": "2024-01-31U"}, [0]),
        ({"type": "date"}, ["2024-01-01"], {"$lt": "now"}, [0]),
        ({"type": "nested"}, [{"a": 1}], "a", []),
    ],
)
def test_where_is_exact_on_any_mapping(client, make_index, mapping, values, condition, expected):
    documents = [{"_id": str(n), "text": f"lamp {n}", "field": value} for n, value in enumerate(values)]
    keyword = OpenSearchKeyword(client, make_index(documents, mapping and {"field": mapping}))
    result = Fanout(keyword, mode="fast").retrieve("lamp", where={"field": condition})
    assert not result.failures
    for passages in ([hit.passage for hit in result.hits], keyword("lamp", 9, where={"field": condition})):
        assert sorted(int(passage.id) for passage in passages) == expected


def test_post_filtering_on_a_text_field_reports_recall_loss(client, make_index):
    documents = [{"text": f"lamp {n}", "tenant": "acme rival"} for n in range(120)]
    keyword = OpenSearchKeyword(client, make_index(documents, {"tenant": {"type": "text"}}))
    result = Fanout(keyword, mode="fast", window=20).retrieve("lamp", where={"tenant": "acme"})
    assert not result.hits
    assert "may have cost recall" in result.notes[0]


def test_where_inside_a_function_is_applied_in_full(client, make_index):
    keyword = OpenSearchKeyword(client, make_index(HELP, {"tenant": {"type": "text"}}))
    fanout = Fanout(lambda query, k: keyword(query, k, where={"tenant": "acme-2"}), mode="fast", window=1)
    assert list_texts(fanout.retrieve("shade")) == ["Return a shade to acme-2 in 30 days."]


def test_where_and_the_native_filter_both_apply(keyword):
    result = Fanout(keyword, mode="fast").retrieve(
        "shade dust", where={"title": "Returns"}, options={"filter": {"tenant": "acme"}}
    )
    assert list_texts(result) == ["Return a shade to acme in 30 days."]


def test_a_nested_field_is_refused(client, make_index):
    index = make_index([{"text": "shade", "owners": [{"tenant": "acme"}]}], {"owners": {"type": "nested"}})
    with pytest.raises(ConfigError, match="inside a nested object"):
        OpenSearchKeyword(client, index)("shade", 5, filter={"owners.tenant": "acme"})


def test_an_alias_that_moves_to_an_inexact_index_leaks_nothing(client, make_index):
    old, new = (make_index(HELP, {"tenant": {"type": kind}}) for kind in ("keyword", "text"))
    client.indices.put_alias(index=old, name="moving")
    keyword = OpenSearchKeyword(client, "moving")
    assert get_tenants(keyword("shade", 9, filter={"tenant": "acme"})) == {"acme"}
    client.indices.delete_alias(index=old, name="moving")
    client.indices.put_alias(index=new, name="moving")
    for message in ("is not the filter's value", "cannot be filtered exactly"):
        with pytest.raises(ConfigError, match=message):
            keyword("shade", 9, filter={"tenant": "acme"})


def test_metadata_in_an_object(client, make_index):
    documents = [{"content": "a shade", "metadata": {"tenant": t}, "vector": [0.5]} for t in ("a", "b")]
    keyword = OpenSearchKeyword(
        client, make_index(documents), text_field="content", metadata_field="metadata"
    )
    [passage] = keyword("shade", 5, filter={"tenant": "b"})
    assert (passage.text, passage.metadata) == ("a shade", {"tenant": "b"})


def test_a_text_that_is_not_stored_is_an_error(client, make_index):
    with pytest.raises(ConfigError, match="has no 'text'"):
        OpenSearchKeyword(client, make_index(HELP, _source={"excludes": ["text"]}))("shade", 5)


@pytest.mark.parametrize(
    "query", ["*", "sha*", "shad~", "/sh.*/", "title:Notice", '"(', '\n{"match_all":{}}\n', "\ud800\x00", ""]
)
def test_user_text_is_not_query_syntax(keyword, query):
    assert keyword(query, 5) == []
    assert [passage.text for passage in keyword(f"{query} -dust", 5)] == ["Dust it."]


def test_long_query_loses_only_repeated_words(keyword):
    assert [passage.text for passage in keyword("very " * 2000 + "dust " + "long " * 2000, 5)] == ["Dust it."]


@pytest.mark.parametrize(
    "middle", [" ".join(f"w{n}" for n in range(4000)), "灯罩退货" * 3000], ids=["en", "zh"]
)
def test_query_over_the_clause_limit_is_shortened_and_reported(client, keyword, middle):
    both = OpenSearchKeyword(client, "help", search_fields=["title", "text"])
    result = Fanout(both, mode="fast", feedback=False).retrieve(f"dust {middle} notice")
    assert set(list_texts(result)) == {"Dust it.", "This shade has no tenant."}
    assert ["clause limit" in failure.message for failure in result.failures] == [True]


def test_a_failing_shard_is_reported(scripted, retrieve):
    keyword = scripted("if (doc['n'].value == 7) { throw new IllegalStateException() } return true")
    result = retrieve(Fanout(keyword, mode="fast", top_k=30), "lamp")
    assert 0 < len(result.hits) < len(LAMPS) - 1
    assert "1 of 3 shards failed: script_exception" in result.failures[0].message
    with pytest.raises(SearchError, match="1 of 3 shards failed"):
        keyword("lamp", 5)


def test_other_retrievers_answer_when_every_shard_fails(scripted):
    keyword = scripted("throw new IllegalStateException()")
    result = Fanout([keyword, Store("other")], mode="fast", feedback=False).retrieve("lamp")
    assert list_texts(result) == ["other"]
    assert [failure.retriever for failure in result.failures] == ["opensearch"]
    with pytest.raises(SearchError, match=r"Every search failed.*script_exception"):
        Fanout(keyword, mode="fast").retrieve("lamp")


def test_an_unassigned_shard_is_reported(client):
    settings = {"number_of_shards": 3, "number_of_replicas": 0, "routing.allocation.total_shards_per_node": 2}
    client.indices.create(index="short", body={"settings": settings}, wait_for_active_shards=0)
    client.cluster.health(index="short", wait_for_active_shards=2)
    client.indices.put_mapping(index="short", body={"properties": {"text": {"type": "text"}}})
    result = Fanout(OpenSearchKeyword(client, "short"), mode="fast").retrieve("lamp")
    assert [failure.message for failure in result.failures] == ["1 of 3 shards failed: not available"]


def test_shards_that_time_out_are_reported(client, make_index, monkeypatch):
    index = make_index([{"text": "lamp"} for _ in range(3000)])
    # A shard reads a clock that ticks five times a second, and only between batches of documents.
    delay_script = (
        "long until = System.currentTimeMillis() + 2; while (System.currentTimeMillis() < until) {} true"
    )
    client.indices.put_alias(index=index, name="slow", body={"filter": {"script": {"script": delay_script}}})
    monkeypatch.setattr("fanfuse.stores.opensearch._SHARD_TIMEOUT_RATIO", 0.001)
    result = Fanout(OpenSearchKeyword(client, "slow"), mode="fast", window=1000, feedback=False).retrieve(
        "lamp"
    )
    assert ["timed out" in failure.message for failure in result.failures] == [True]


@pytest.mark.parametrize(
    ("index", "arguments", "message"),
    [
        ("hlep", {}, r"no such index \[hlep\]"),
        ("hlep-*", {}, "Check the index name"),
        ("help", {"text_field": "body"}, "no field 'body'.*title"),
        ("help", {"search_fields": ["text", "titel^2"]}, "no field 'titel'"),
    ],
)
def test_a_wrong_index_or_field_raises_config_error(client, keyword, index, arguments, message):
    with pytest.raises(ConfigError, match=message):
        Fanout([OpenSearchKeyword(client, index, **arguments), Store("other")], mode="fast").retrieve("shade")


def test_an_index_that_is_deleted_later_raises_config_error(client, make_index):
    keyword = OpenSearchKeyword(client, make_index(LAMPS))
    assert keyword("lamp", 1)
    client.indices.delete(index=keyword.index)
    with pytest.raises(ConfigError, match="no such index"):
        keyword("lamp", 1)


def test_concurrent_searches_reuse_their_connections(url, keyword):
    pooled = OpenSearchKeyword(url, "help")
    with pooled.client, ThreadPoolExecutor(8) as threads:
        assert all(threads.map(lambda _: pooled("shade", 3), range(80)))
        assert pooled.client.transport.get_connection().pool.num_connections <= 8


def test_the_example(url):
    command = [sys.executable, ROOT / "examples/opensearch_search.py", url]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "within 30 days" in output
    assert "within 14 days" not in output


def test_the_docs(url, keyword, monkeypatch):
    monkeypatch.setenv("OPENSEARCH_URL", url)
    result = run_page("docs/opensearch.md", marked_for=__file__)["result"]
    assert get_tenants(hit.passage for hit in result.hits) == {"acme"}
