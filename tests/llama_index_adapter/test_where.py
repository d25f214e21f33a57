"""`where` through the adapter. The real stores' filter cases are in tests/conformance."""

import pickle

import pytest
from llama_index.core import Document, StorageContext
from llama_index.core.node_parser import TokenTextSplitter
from llama_index.core.retrievers import AutoMergingRetriever, QueryFusionRetriever
from llama_index.core.schema import IndexNode, TextNode
from llama_index.core.vector_stores import SimpleVectorStore
from llama_index.core.vector_stores.types import BasePydanticVectorStore

from fanfuse import ConfigError, Fanout
from fanfuse.filters import intersect_filters
from fanfuse.llama_index import (
    FanoutRetriever,
    record_retrievals,
    register_filter_translator,
    to_metadata_filters,
)
from tests.conformance import llama_index_stores as stores
from tests.llama_index_adapter.fakes import (
    FixedRetriever,
    ScriptedLLM,
    build_filters,
    build_index,
    build_nodes,
    get_ids,
    get_tenants,
)


def build_fast(retrievers, **settings):
    return FanoutRetriever(retrievers, **{"mode": "fast", "top_k": 50, "window": 50, **settings})


def create_chroma_with_lists(directory):
    store = stores.create_chroma(directory)
    store.flat_metadata = False
    return store


def get_numbers(nodes):
    return sorted(map(int, get_ids(nodes)))


def test_filters_from_every_source_are_intersected(call):
    inner = build_index().as_retriever(filters=build_filters(tenant="a"))
    shared = build_fast(inner, where={"shelf": {"$in": [0, 1]}})
    narrowed = shared.for_request(where={"shelf": {"$ne": 1}}).for_request(where=None)
    assert get_numbers(call(narrowed, "retrieve", "note")) == [0, 6, 12, 18, 24]
    assert call(narrowed.for_request(where={"tenant": "b"}), "retrieve", "note") == []
    assert call(narrowed.for_request(filter={"shelf": 1}), "retrieve", "note") == []
    assert len(call(shared, "retrieve", "note")) == 10


def test_nested_fanout_receives_the_filters_and_the_window(call):
    inner = build_fast(build_index(), top_k=1).for_request(where={"tenant": "a"})
    for arguments in ({"where": {"shelf": 0}, "filters": None}, {"filters": {"shelf": 0}}):
        outer = build_fast(inner).for_request(**arguments)
        assert get_numbers(call(outer, "retrieve", "note")) == [0, 6, 12, 18, 24]
    with pytest.raises(ConfigError, match="already has 'filters'"):
        build_fast(inner.for_request(filters={"shelf": 0})).for_request(filters={"shelf": 1}).retrieve("note")


def test_pickled_retriever_keeps_its_filter():
    retriever = build_fast(stores.build_index()).for_request(where={"tenant": "acme"})
    assert get_tenants(pickle.loads(pickle.dumps(retriever)).retrieve("lamp")) == {"acme"}


def test_malformed_filter_is_refused_before_any_search():
    with pytest.raises(ConfigError, match=r"\$like"):
        build_fast(FixedRetriever()).for_request(where={"tenant": {"$like": "a"}})


def test_where_covers_nodes_from_linked_retrievers(call):
    link = IndexNode(text="note", index_id="x", obj=FixedRetriever())
    retriever = build_fast(build_index(objects=[link])).for_request(where={"tenant": "b"})
    assert get_tenants(call(retriever, "retrieve", "note")) == {"b"}


def test_default_store_sees_a_changed_doc_id():
    index = stores.build_index(nodes=[TextNode(id_="1", text="lamp", metadata={"doc_id": "old"})])
    retriever = build_fast(index).for_request(where={"doc_id": "new"})
    assert retriever.retrieve("lamp") == []
    index.insert_nodes([TextNode(id_="1", text="lamp", metadata={"doc_id": "new"})])
    assert get_ids(retriever.retrieve("lamp")) == ["1"]


@pytest.mark.parametrize(
    "create_store",
    [lambda path: None, create_chroma_with_lists, stores.create_qdrant, stores.create_pgvector],
)
@pytest.mark.real
def test_list_field_matches_any_element(create_store, tmp_path):
    nodes = stores.build_nodes()[:3]
    for node, tags, sizes in zip(nodes, (["a", "b"], ["b"], ["c"]), ([1, 2], [2], [3]), strict=True):
        node.metadata = {"tags": tags, "sizes": sizes}
    retriever = build_fast(stores.build_index(create_store(tmp_path), nodes))
    many_tags = {"tags": {"$in": ["a", *map(str, range(1200))]}}
    for where, count in [({"tags": "b"}, 2), (many_tags, 1), ({"tags": {"$ne": "a"}}, 2), ({"sizes": 2}, 2)]:
        assert len(retriever.for_request(where=where).retrieve("lamp")) == count, where


@pytest.mark.parametrize("create_store", [lambda path: None, stores.create_chroma, stores.create_lancedb])
def test_ref_doc_id_is_pushed_down(create_store, tmp_path):
    documents = [Document(id_=name, text=f"lamp {name} " * 30) for name in ("first", "second")]
    nodes = TokenTextSplitter(chunk_size=20, chunk_overlap=0)(documents)
    fanout = Fanout(stores.build_index(create_store(tmp_path), nodes), mode="fast", window=1)
    where = intersect_filters({"ref_doc_id": {"$in": ["second"]}})
    [retriever] = fanout.retrievers.values()
    assert retriever.can_push_down(where)
    assert [passage.metadata["ref_doc_id"] for passage in retriever("lamp first", 1, where=where)] == [
        "second"
    ]


def test_lancedb_with_no_match_returns_no_hits(call, tmp_path):
    retriever = build_fast(stores.build_index(stores.create_lancedb(tmp_path), build_nodes()))
    for arguments in ({"where": {"tenant": "c"}}, {"filters": build_filters(tenant="c")}):
        with record_retrievals() as retrievals:
            assert retriever.for_request(**arguments).retrieve("note") == []
        assert not retrievals[0].failures
        assert call(retriever.for_request(**arguments), "retrieve", "note") == []
    for where in ({"tenant": 7}, {"shelf": "a"}, {"unknown": "a"}):
        assert call(retriever.for_request(where=where), "retrieve", "note") == []
    with pytest.raises(ConfigError, match="as SQL"):
        retriever.for_request(filter={"tenant": "o'brien"}).retrieve("note")


@pytest.mark.parametrize("field", ["Tenant", "order", "tenant-id", "tenant id", "2nd", "größe", "id", "text"])
@pytest.mark.parametrize("create_store", [stores.create_lancedb, stores.create_qdrant])
def test_field_name_is_never_syntax(create_store, field, tmp_path):
    nodes = stores.build_nodes()[:3]
    for node, metadata in zip(nodes, ({"other": 1}, {field: "a"}, {field: "b"}), strict=True):
        node.metadata = metadata
    retriever = build_fast(stores.build_index(create_store(tmp_path), nodes), where={field: "a"})
    assert get_ids(retriever.retrieve("lamp")) == [nodes[1].node_id]


def test_where_narrows_an_or_filter_on_a_store_that_cannot_nest(tmp_path):
    index = stores.build_index(stores.create_lancedb(tmp_path), build_nodes())
    inner = index.as_retriever(filters=build_filters("or", tenant="a", shelf=0))
    nodes = build_fast(inner).for_request(where={"tenant": "b"}).retrieve("note")
    assert get_numbers(nodes) == [3, 9, 15, 21, 27]


def test_faiss_refuses_a_native_filter(tmp_path):
    retriever = build_fast(stores.build_index(stores.create_faiss(tmp_path), build_nodes()))
    with pytest.raises(ConfigError, match="Use where="):
        retriever.for_request(filters=build_filters(tenant="a")).retrieve("note")


def build_untested_store(handle_filters):
    """Returns the store's class, its index, and the filters of each query that it gets."""
    delegate, received = SimpleVectorStore(), []

    class UntestedStore(BasePydanticVectorStore):
        stores_text: bool = False

        @property
        def client(self):
            return None

        def add(self, nodes, **kwargs):
            return delegate.add(nodes)

        def delete(self, ref_doc_id, **kwargs):
            delegate.delete(ref_doc_id)

        def query(self, query, **kwargs):
            received.append(query.filters)
            query.filters = query.filters and handle_filters(query.filters)
            return delegate.query(query)

    storage = StorageContext.from_defaults(vector_store=UntestedStore())
    return UntestedStore, build_index(storage_context=storage), received


def reject_filters(filters):
    raise NotImplementedError


@pytest.mark.parametrize(
    ("handle_filters", "query_count"),
    [
        (lambda filters: filters, 1),
        (lambda filters: None, 1),
        (lambda filters: build_filters(tenant="none"), 2),
        (reject_filters, 2),
    ],
    ids=["applies", "ignores", "misreads", "rejects"],
)
def test_untested_store_gives_the_right_result(handle_filters, query_count, call):
    _, index, received = build_untested_store(handle_filters)
    retriever = build_fast(index, feedback=False).for_request(where={"tenant": "a", "shelf": {"$ne": 0}})
    assert get_numbers(call(retriever, "retrieve", "note")) == [2, 4, 8, 10, 14, 16, 20, 22, 26, 28]
    assert received[0] == build_filters(tenant="a")
    assert len(received) == query_count


def test_registered_translator_replaces_the_default():
    store_class, index, received = build_untested_store(lambda filters: filters)
    register_filter_translator(store_class, to_metadata_filters)
    nodes = build_fast(index, feedback=False, where={"shelf": {"$nin": [0, 1]}}).retrieve("note")
    assert {node.metadata["shelf"] for node in nodes} == {2}
    assert [(term.operator, term.value) for term in received[0].filters] == [("nin", [0, 1])]


@pytest.mark.parametrize("create_store", [lambda path: None, stores.create_chroma])
def test_scope_and_dates_reach_the_store_through_the_named_fields(create_store, call, tmp_path):
    documents = [
        Document(text=f"lamp terms {name} {day}", metadata={"deal": name, "file": name + day, "signed": day})
        for name in ("Globex NDA", "Initech lease")
        for day in ("2025-03-01", "2026-03-01")
    ]
    index = stores.build_index(create_store(tmp_path), TokenTextSplitter()(documents))
    llm = ScriptedLLM(lines=["duration | in: Globex NDA | after: 2026-01-01"])
    fields = {"scope_fields": ["deal"], "document_field": "file", "date_field": "signed"}
    retriever = FanoutRetriever(index, llm, mode="full", description="supplier contracts", **fields)
    nodes = call(retriever, "retrieve", "How long does it last?")
    assert "supplier contracts" in llm.prompts[0]
    assert nodes[0].metadata["file"] == "Globex NDA2026-03-01"
    with record_retrievals() as retrievals:
        retriever.retrieve("How long does it last?")
    scoped = [ranked for ranked in retrievals[0].lists if ranked.query.where is not None]
    assert {p.metadata["file"] for ranked in scoped for p in ranked.passages} == {"Globex NDA2026-03-01"}


def test_auto_merging_retriever_returns_a_large_window(call):
    index = build_index()
    inner = index.as_retriever()
    merging = AutoMergingRetriever(inner, index.storage_context)
    assert len(call(build_fast(merging, window=25, feedback=False), "retrieve", "note")) == 25
    assert len(call(build_fast(merging, where={"tenant": "a"}), "retrieve", "note")) == 15
    assert inner.similarity_top_k == 2


def test_composite_retriever_gets_no_passage_text():
    node = TextNode(text="Project Falcon\nThe merger closes in March.", metadata={"title": "Project Falcon"})
    private = stores.build_index(nodes=[node]).as_retriever()
    web = FixedRetriever(TextNode(text="public page"))
    composite = QueryFusionRetriever([private, web], ScriptedLLM(), num_queries=1, use_async=False)
    kinds = {}
    for name, inner in {"single": private, "composite": composite}.items():
        with record_retrievals() as retrievals:
            FanoutRetriever(inner, mode="fast", feedback=True).retrieve("What is Project Falcon?")
        kinds[name] = {query.kind for query in retrievals[0].queries}
    assert kinds == {"single": {"original", "feedback"}, "composite": {"original"}}
    assert web.queries == ["What is Project Falcon?"]
