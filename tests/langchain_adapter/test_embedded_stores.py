"""Native filters, search depth and unusual metadata, on the real stores."""

import random
import sqlite3
from datetime import date, timedelta
from functools import cache

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from fanfuse import ConfigError, Fanout, Passage
from fanfuse.filters import intersect_filters
from fanfuse.langchain import FanoutRetriever, compat, record_retrievals
from fanfuse.langchain.translators.base import NO_MATCH
from fanfuse.langchain.translators.query_dsl import OpenSearchTranslator
from tests.conformance import corpus
from tests.conformance import langchain_stores as stores
from tests.conformance.corpus import QUERY
from tests.langchain_adapter.fakes import Planner, collect_tenants
from tests.support.opensearch_server import get_opensearch_url

pytestmark = pytest.mark.real

RANDOM = random.Random(0)
FIELD_VALUES = {
    "tags": [["red"], ["red", "o'k"], ["blue_1", "灯"], ["blue-1"]],
    "mixed": [1, 1.0, 1.5, 2, "1", "b", True, False],
    "odd `name'": ["a", "b"],
    "time": ["2024-01-01", "2024-01-01T23:30:00-08:00", "2024-01-02T00:10:00+09:00", "2024-03", "unknown"],
}
OPERANDS = {
    **FIELD_VALUES,
    "tags": ["red", "o'k", "blue_1", "灯", "green"],
    "time": ["2024-01-01", "2024-01-02", "2024-02-30", "2024"],
    "absent": ["a", 1],
    "year": [2024, 2024.5, "2024", 2**70, "\x00"],
}


def build_passages(fields):
    return [
        Passage(
            f"{QUERY} a{number} b{number}",
            f"00000000-0000-4000-8000-{number:012d}",
            {
                "tenant": "acme" if number % 20 == 0 else "globex",
                "year": 2024 + number % 3,
                **{field: RANDOM.choice(FIELD_VALUES[field]) for field in fields if number % 7 != 1},
            },
        )
        for number in range(120)
    ]


PASSAGES = build_passages(FIELD_VALUES)
TYPED_PASSAGES = build_passages(FIELD_VALUES.keys() - {"mixed"})
FLAT_PASSAGES = build_passages([])
BUILDERS = {
    "chroma": (stores.build_chroma, PASSAGES),
    "faiss": (stores.build_faiss, PASSAGES),
    "qdrant": (stores.build_qdrant, PASSAGES),
    "lancedb": (stores.build_lancedb, TYPED_PASSAGES),
    "milvus": (stores.build_milvus, PASSAGES),
    "milvus_typed": (lambda *arguments: stores.build_milvus(*arguments, False), FLAT_PASSAGES),
    "pgvector": (stores.build_pgvector, PASSAGES),
    "pgvectorstore": (lambda *arguments: stores.build_pgvectorstore(*arguments, ()), PASSAGES),
}


@pytest.fixture(scope="module")
def get_store(tmp_path_factory):
    return cache(lambda name: BUILDERS[name][0](tmp_path_factory.mktemp(name), BUILDERS[name][1]))


def build_retriever(inner, **settings):
    return FanoutRetriever(retrievers=inner, **{"mode": "classic", "num_queries": 0, "k": 100} | settings)


@st.composite
def draw_comparison(draw):
    field = draw(st.sampled_from(list(OPERANDS)))
    values = st.sampled_from(OPERANDS[field])
    # Ranges on lists and on mixed types have limits that docs/stores.md states.
    ranges = ["$gt", "$gte", "$lt", "$lte"] if field not in ("tags", "mixed") else []
    operator = draw(st.sampled_from(["$eq", "$ne", "$in", "$nin", *ranges]))
    return {field: {operator: draw(st.lists(values, max_size=3) if operator in ("$in", "$nin") else values)}}


@pytest.mark.parametrize("name", BUILDERS)
@settings(max_examples=50, phases=[Phase.generate])
@given(where=draw_comparison())
def test_store_selects_every_match_among_lists_mixed_types_and_odd_names(get_store, name, where):
    [search] = Fanout(get_store(name), mode="fast").retrievers.values()
    where = intersect_filters(where)
    actual = {passage.text for passage in search(QUERY, 120, where=where)}
    expected = {passage.text for passage in BUILDERS[name][1] if where.matches(passage.metadata)}
    assert actual == expected if search.can_push_down(where) else actual >= expected


@pytest.mark.parametrize("name", BUILDERS)
def test_long_membership_list_is_pushed_down(get_store, name):
    where = {"tenant": {"$in": ["acme", *(f"tenant-{number}" for number in range(1200))]}}
    [search] = Fanout(get_store(name), mode="fast").retrievers.values()
    passages = search(QUERY, 6, where=intersect_filters(where))
    assert [passage.metadata["tenant"] for passage in passages] == ["acme"] * 6


@pytest.mark.parametrize("name", ["chroma", "milvus", "pgvectorstore"])
def test_access_list_of_many_groups_matches_inside_list_values(get_store, name):
    where = intersect_filters({"tags": {"$in": ["red", *(f"group-{number}" for number in range(200))]}})
    documents = build_retriever(get_store(name), k=120, window=120).invoke(QUERY, where=where)
    assert {d.page_content for d in documents} == {p.text for p in PASSAGES if where.matches(p.metadata)}


def match_qdrant(field, value):
    from qdrant_client import models

    return models.Filter(
        must=[models.FieldCondition(key=f"metadata.{field}", match=models.MatchValue(value=value))]
    )


NATIVE_FILTERS = {
    "chroma": ("filter", {"tenant": "acme"}, {"year": 2024}),
    "faiss": ("filter", {"tenant": "acme"}, {"$or": [{"year": 2024}, {"year": 2030}]}),
    "qdrant": ("filter", ("tenant", "acme"), ("year", 2024)),
    "lancedb": ("filter", {"metadata.tenant": "acme"}, "metadata.year = 2030 OR metadata.year = 2024"),
    "milvus_typed": ("expr", "tenant == 'acme'", "year == 2030 or year == 2024"),
    "pgvector": ("filter", {"tenant": "acme"}, {"$or": [{"year": 2024}, {"year": 2030}]}),
    "pgvectorstore": ("filter", {"tenant": "acme"}, {"year": 2024}),
}


@pytest.mark.parametrize("name", NATIVE_FILTERS)
def test_inner_filter_is_intersected_with_a_native_option_and_with_where(get_store, name, invoke):
    option, tenant_filter, year_filter = NATIVE_FILTERS[name]
    if name == "qdrant":
        tenant_filter, year_filter = match_qdrant(*tenant_filter), match_qdrant(*year_filter)
    retriever = build_retriever(
        get_store(name).as_retriever(search_kwargs={option: tenant_filter}), k=2, window=2
    )
    for arguments in ({option: year_filter}, {"where": {"year": 2024}}):
        documents = invoke(retriever, QUERY, **arguments)
        assert [(d.metadata["tenant"], d.metadata["year"]) for d in documents] == [("acme", 2024)] * 2


@pytest.mark.parametrize("name", ["chroma", "faiss"])
def test_every_key_of_a_native_dict_applies(get_store, name):
    native = {"tenant": "acme", "$or": [{"year": 2025}, {"year": 2026}]}
    documents = build_retriever(get_store(name), window=4).invoke(QUERY, filter=native)
    assert (len(documents), collect_tenants(documents)) == (4, {"acme"})


@pytest.mark.parametrize("search_type", ["similarity", "mmr"])
@pytest.mark.parametrize("argument", ["filter", "where"])
def test_faiss_finds_matches_beyond_fetch_k(get_store, argument, search_type, invoke):
    retriever = build_retriever(get_store("faiss").as_retriever(search_type=search_type), window=100)
    assert len(invoke(retriever, QUERY, **{argument: {"tenant": "acme"}})) == 6
    assert invoke(retriever, QUERY, **{argument: {"tenant": "nobody"}}) == []


@pytest.mark.parametrize("name", ["chroma", "faiss", "qdrant", "lancedb", "milvus_typed", "pgvector"])
def test_mmr_returns_a_large_window_and_applies_where(get_store, name):
    retriever = build_retriever(get_store(name).as_retriever(search_type="mmr"), window=25)
    assert len(retriever.invoke(QUERY)) == 25
    documents = retriever.invoke(QUERY, where={"tenant": "acme"})
    assert collect_tenants(documents) == {"acme"}


@pytest.mark.parametrize("option", ["filter", "filters"])
def test_option_that_milvus_would_drop_raises(get_store, option):
    with pytest.raises(ConfigError, match=f"would ignore '{option}'"):
        build_retriever(get_store("milvus_typed")).invoke(QUERY, **{option: {"tenant": "acme"}})


def test_private_attributes_of_embedded_stores_exist(get_store):
    assert compat.get_faiss_predicate_factory(get_store("faiss"))({"year": 1})({"year": 1})
    assert compat.get_milvus_text_field(get_store("milvus_typed")) == "text"
    assert (
        compat.get_pgvectorstore_table(get_store("pgvectorstore")).metadata_json_column
        == "langchain_metadata"
    )


def test_missing_private_attribute_degrades_to_post_filtering(get_store, monkeypatch):
    monkeypatch.setattr("fanfuse.langchain.translators.expressions.get_milvus_text_field", lambda store: None)
    with record_retrievals() as retrievals:
        documents = build_retriever(get_store("milvus_typed"), window=20).invoke(
            QUERY, where={"tenant": "acme"}
        )
    assert collect_tenants(documents) == {"acme"}
    assert "post-filtered" in retrievals[0].notes[0]


def build_sqlite_store(**connect_arguments):
    import sqlite_vec
    from langchain_community.vectorstores import SQLiteVec

    connection = sqlite3.connect(":memory:", **connect_arguments)
    connection.row_factory = sqlite3.Row
    connection.enable_load_extension(True)
    sqlite_vec.load(connection)
    return SQLiteVec("passages", connection, stores.HashedEmbeddings())


def build_duckdb_store():
    from langchain_community.vectorstores import DuckDB

    return DuckDB(embedding=stores.HashedEmbeddings())


@pytest.mark.parametrize("build", [build_duckdb_store, lambda: build_sqlite_store(check_same_thread=False)])
def test_single_connection_store_serves_parallel_searches(build, invoke):
    store = build()
    store.add_texts([p.text for p in FLAT_PASSAGES[:41]], [p.metadata for p in FLAT_PASSAGES[:41]])
    with record_retrievals() as retrievals:
        documents = invoke(
            build_retriever(store, llm=Planner(), num_queries=4), QUERY, where={"tenant": "acme"}
        )
    assert (len(documents), retrievals[0].searches, retrievals[0].failures) == (3, 5, [])


def test_thread_bound_sqlite_connection_names_the_setting(invoke):
    with pytest.raises(ConfigError, match="check_same_thread=False"):
        invoke(build_retriever(build_sqlite_store()), QUERY)


@pytest.mark.parametrize("name", ["chroma", "qdrant", "lancedb", "pgvector", "pgvectorstore"])
def test_date_range_finds_matches_below_the_post_filter_depth(name, tmp_path_factory):
    days = [date(2023, 6, 1) + timedelta(days=offset) for offset in range(5, 155)]
    recent = [Passage(f"{QUERY} f{number}", metadata={"date": str(day)}) for number, day in enumerate(days)]
    match = Passage(f"{QUERY} a b c d", metadata={"date": "2023-05-31"})
    store = BUILDERS[name][0](tmp_path_factory.mktemp(name), [*recent, match])
    where = {"date": {"$gte": "2023-05-01", "$lt": "2023-06-01"}}
    [document] = build_retriever(store, window=20).invoke(QUERY, where=where)
    assert document.page_content == match.text


def test_query_dsl_selects_every_match_on_a_real_opensearch():
    """The server has no k-NN plugin, so the translated filter is sent without the vector query."""
    from langchain_community.vectorstores import OpenSearchVectorSearch

    store = OpenSearchVectorSearch(
        get_opensearch_url(), "langchain-filters", stores.HashedEmbeddings(), timeout=60
    )
    actions = [
        line for p in corpus.PASSAGES for line in ({"index": {}}, {"text": p.text, "metadata": p.metadata})
    ]
    assert not store.client.bulk(body=actions, index=store.index_name, refresh=True)["errors"]
    translator = OpenSearchTranslator(store)
    translator.refresh_schema()
    exact_count = 0
    for where in map(intersect_filters, corpus.FILTERS):
        translation = translator.translate(where)
        if translation.native is not None and translation.native is not NO_MATCH:
            response = store.client.search(
                index=store.index_name, body={"query": translation.native, "size": 200}
            )
            actual, expected = (
                {hit["_source"]["text"] for hit in response["hits"]["hits"]},
                corpus.select_texts(where),
            )
            assert actual == expected if translation.is_exact else actual >= expected, where
            exact_count += translation.is_exact
    assert exact_count > len(corpus.FILTERS) / 2
