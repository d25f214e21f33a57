from dataclasses import replace

import pytest
from llama_index.core import StorageContext, VectorStoreIndex
from llama_index.core.retrievers import BaseRetriever, VectorIndexRetriever
from llama_index.core.schema import IndexNode, TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, SimpleVectorStore

from fanfuse.llama_index import FanoutRetriever
from fanfuse.llama_index.native_filters import evaluate_filters
from tests.llama_index_adapter.fakes import (
    FixedRetriever,
    HashEmbedding,
    build_filters,
    build_index,
    build_nodes,
    get_tenants,
)


class Hybrid(VectorIndexRetriever):
    def _retrieve(self, query_bundle):
        return super()._retrieve(query_bundle) + FixedRetriever().retrieve(query_bundle)


class Prebuilt(BaseRetriever):
    def __init__(self):
        self.filters = None
        self._build()
        super().__init__()

    def _build(self):
        self.inner = build_index().as_retriever(filters=self.filters, similarity_top_k=30)

    def _retrieve(self, query_bundle):
        return self.inner.retrieve(query_bundle)


def build_cross_tenant_link():
    link = IndexNode(text="note", index_id="x", obj=build_nodes()[1], metadata={"tenant": "a"})
    return VectorStoreIndex([link], embed_model=HashEmbedding())


@pytest.mark.parametrize("build", [lambda: Hybrid(build_index()), Prebuilt, build_cross_tenant_link])
def test_node_that_fails_the_native_filter_is_dropped(build, call):
    retriever = FanoutRetriever(build(), mode="fast", top_k=50)
    assert get_tenants(call(retriever.for_request(filter={"tenant": "a"}), "retrieve", "note")) <= {"a"}
    assert "b" in get_tenants(call(retriever, "retrieve", "note"))


def search(filters, **metadata):
    """Search a retriever that has a `filters` attribute and ignores it."""
    store = FixedRetriever(TextNode(text="note", metadata={"other": 1, **metadata}))
    store.filters = None
    return FanoutRetriever(store, mode="fast").for_request(filters=filters).retrieve("note")


def build_term(operator, value):
    return MetadataFilter(key="field", operator=operator, value=value)


@pytest.mark.parametrize(
    ("actual", "filters"),
    [
        ("7", build_term("==", 7)),
        (7.0, build_term("in", ["7", "8"])),
        (True, build_term("==", "true")),
        (["a", "b"], build_term("==", "a")),
        (["a", "b"], build_term("!=", "a")),
        (0.10000000149, build_term("<=", 0.1)),
        ("10", build_term(">", 9)),
        ("running shoes", build_term("text_match", "run shoe")),
        (None, build_term("==", "a")),
        ("a", build_filters("or", field="b", **{"owner.name": "c"})),
        ("a", build_filters("not", field="b")),
    ],
)
def test_ambiguous_match_is_left_to_a_tested_store(actual, filters):
    assert evaluate_filters(filters, {"field": actual}, trusts_store=True) is not False


@pytest.mark.parametrize(
    ("actual", "filters"),
    [
        (["a", "b"], build_term("==", "a")),
        (None, build_term("!=", "a")),
        (None, build_term("is_empty", None)),
        (["a", "b"], build_term("all", ["b", "a"])),
        ("running shoes", build_term("text_match", "shoe")),
        ("a", build_filters("or", field="a", missing="c")),
        ("a", build_filters("not", field="b")),
    ],
)
def test_matching_node_is_kept(actual, filters):
    assert len(search(filters, field=actual)) == 1


def test_built_in_filter_is_checked_too():
    class IgnoringStore(SimpleVectorStore):
        def query(self, query, **kwargs):
            return super().query(replace(query, filters=None))

    index = build_index(storage_context=StorageContext.from_defaults(vector_store=IgnoringStore()))
    retriever = FanoutRetriever(index.as_retriever(filters=build_filters(tenant="a")), mode="fast")
    assert get_tenants(retriever.retrieve("note")) == {"a"}


@pytest.mark.parametrize(
    ("actual", "filters"),
    [
        ("8", build_term("==", 7)),
        (None, build_term("==", "a")),
        ("Acme", build_term("==", "acme")),
        ("x", build_term(">", 3)),
        (10**18 + 1, build_term("==", 10**18)),
        ("acme-west", build_term("==", "acme")),
        ("c", build_term("in", ["a", "b"])),
        ("c", build_term("in", [])),
        ("a", build_term("!=", "a")),
        ("a", build_term("nin", ["a", "b"])),
        (3, build_term(">", 3)),
        (["a"], build_term("contains", "b")),
        (["a"], build_term("all", ["a", "b"])),
        ("a", build_filters("not", field="a")),
        ("a", build_filters(field="b", missing="c")),
        ("a", MetadataFilters(filters=[build_filters(field="b"), build_term("==", "c")], condition="or")),
    ],
)
def test_mismatching_node_is_dropped(actual, filters):
    assert search(filters, field=actual) == []
