"""A native option reaches the search or the call fails, whatever wraps the retriever."""

from functools import partial
from typing import Any

import pytest
from langchain_classic.retrievers import (
    ContextualCompressionRetriever,
    EnsembleRetriever,
    MultiQueryRetriever,
    MultiVectorRetriever,
)
from langchain_classic.retrievers.document_compressors import DocumentCompressorPipeline
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import ConfigurableField, RunnableLambda, RunnablePassthrough
from langchain_core.stores import InMemoryStore
from langchain_core.vectorstores import InMemoryVectorStore, VectorStore, VectorStoreRetriever

from fanfuse import ConfigError, Fanout, Filter
from fanfuse.langchain import FanoutRetriever, record_retrievals
from tests.langchain_adapter.fakes import (
    Planner,
    StaticRetriever,
    build_tenant_store,
    collect_tenants,
    match_tenant,
)

STORE = build_tenant_store()
PLAIN = STORE.as_retriever()
SEARCH_KWARGS = {"search_kwargs": ConfigurableField(id="search_kwargs")}


class AnyKeywords(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager, **kwargs):
        return STORE.similarity_search(query)


class NamedFilter(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager, filter=None):
        return STORE.similarity_search(query, filter=filter)


class IgnoredFilter(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager, filter=None):
        assert filter is not None
        return STORE.similarity_search(query, 30)


class UnnamedInAsync(NamedFilter):
    async def _aget_relevant_documents(self, query, *, run_manager, **kwargs):
        return await STORE.asimilarity_search(query)


class DeclaredOptions(BaseRetriever):
    def check_options(self, options):
        if options.keys() - {"filter"}:
            raise ConfigError(f"it would ignore {next(iter(options))!r}")

    def _get_relevant_documents(self, query, *, run_manager, **kwargs):
        return PLAIN.invoke(query, **kwargs)


class OverriddenSearch(VectorStoreRetriever):
    def _get_relevant_documents(self, query, *, run_manager, **kwargs):
        return self.vectorstore.similarity_search(query)


class FilterlessStore(InMemoryVectorStore):
    def similarity_search_with_score_by_vector(self, embedding, k=4, **kwargs):
        return super().similarity_search_with_score_by_vector(embedding, k)


class SubclassedStore(InMemoryVectorStore):
    def similarity_search(self, query, k=4, **kwargs):
        return super().similarity_search(query, k, **kwargs)


def copy_store(kind):
    store = kind(STORE.embedding)
    store.store = STORE.store
    return store


def wrap_in_compression(retriever):
    compressor = DocumentCompressorPipeline(transformers=[])
    return ContextualCompressionRetriever(base_retriever=retriever, base_compressor=compressor)


def build_retriever(retriever, **settings):
    return FanoutRetriever(retrievers=retriever, mode="classic", num_queries=0, k=30, **settings)


ACCEPTING = {
    "store": STORE,
    "retriever": PLAIN,
    "subclassed store": copy_store(SubclassedStore),
    "store that ignores it": copy_store(FilterlessStore),
    "mmr": STORE.as_retriever(search_type="mmr"),
    "with_config": PLAIN.with_config(tags=["mine"]),
    "with_retry": PLAIN.with_retry(),
    "with_fallbacks": PLAIN.with_fallbacks([NamedFilter()]),
    "configurable": PLAIN.configurable_fields(**SEARCH_KWARGS),
    "sequence": PLAIN | (lambda documents: documents),
    "lambda": RunnableLambda(lambda query, filter: STORE.similarity_search(query, filter=filter)),
    "named": NamedFilter(),
    "named and ignored": IgnoredFilter(),
    "check_options": DeclaredOptions(),
    "compression": wrap_in_compression(PLAIN),
    "ensemble": EnsembleRetriever(retrievers=[PLAIN, NamedFilter()]),
    "fan-out": build_retriever(PLAIN),
}
REFUSING = {
    "no kwargs": StaticRetriever(),
    "any keywords": AnyKeywords(),
    "unnamed in async": UnnamedInAsync(),
    "overridden search": OverriddenSearch(vectorstore=STORE),
    "with_config": StaticRetriever().with_config(tags=["mine"]),
    "with_fallbacks": PLAIN.with_fallbacks([StaticRetriever()]),
    "configurable": StaticRetriever().configurable_fields(k=ConfigurableField(id="k")),
    "late in a sequence": RunnablePassthrough() | PLAIN,
    "lambda": RunnableLambda(lambda query: PLAIN.invoke(query)),
    "lambda with any keywords": RunnableLambda(lambda query, **kwargs: PLAIN.invoke(query)),
    "compression": wrap_in_compression(StaticRetriever()),
    "ensemble": EnsembleRetriever(retrievers=[PLAIN, StaticRetriever()]),
    "multi-query": MultiQueryRetriever.from_llm(PLAIN, Planner()),
    "fan-out": build_retriever(StaticRetriever()),
}


@pytest.mark.parametrize("name", ACCEPTING)
def test_a_filter_reaches_the_search(name, invoke):
    assert collect_tenants(
        invoke(build_retriever(ACCEPTING[name]), "question", filter=match_tenant("a"))
    ) == {"a"}


@pytest.mark.parametrize("name", REFUSING)
def test_a_filter_that_would_be_dropped_is_an_error(name, invoke):
    with pytest.raises(ConfigError, match="would ignore 'filter'"):
        invoke(build_retriever([PLAIN, REFUSING[name]]), "question", filter=match_tenant("a"))


@pytest.mark.parametrize("name", sorted(ACCEPTING.keys() - {"lambda"}))
def test_a_misspelt_filter_is_an_error(name):
    with pytest.raises(ConfigError, match="would ignore 'filters'"):
        build_retriever(ACCEPTING[name]).invoke("question", filters=match_tenant("a"))


def test_the_core_checks_raw_retrievers_too():
    with pytest.raises(ConfigError, match="would ignore 'filter'"):
        Fanout(AnyKeywords(), mode="fast").retrieve("question", options={"filter": match_tenant("a")})


def is_public(document):
    return document.metadata["public"]


@pytest.mark.parametrize(
    "retriever",
    [
        STORE.as_retriever(search_kwargs={"filter": is_public}),
        PLAIN.bind(filter=is_public),
        wrap_in_compression(STORE.as_retriever(search_kwargs={"filter": is_public})),
        RunnableLambda(
            partial(
                lambda query, k, filter: STORE.similarity_search(query, k, filter=filter), filter=is_public
            )
        ),
    ],
)
def test_a_filter_narrows_the_one_that_is_built_in(retriever, invoke):
    actual = invoke(build_retriever(retriever), "question", filter=match_tenant("a"))
    assert sorted(int(document.id) for document in actual) == [0, 6, 12, 18, 24]
    assert all(map(is_public, invoke(build_retriever(retriever), "question", filter=None)))


def test_a_filter_from_the_config_reaches_a_configurable_retriever(invoke):
    retriever = build_retriever(PLAIN.configurable_fields(**SEARCH_KWARGS))
    for tenant in "ab":
        config = {"configurable": {"search_kwargs": {"filter": match_tenant(tenant)}}}
        assert collect_tenants(invoke(retriever, "question", config)) == {tenant}
        actual = invoke(retriever, "question", config, filter=is_public)
        assert (collect_tenants(actual), len(actual)) == ({tenant}, 5)


class DictStore(VectorStore):
    from_texts = None

    def similarity_search(self, query, k=4, filter=None, namespace=None):
        return [Document("actual", metadata={"filter": filter, "tenant": "a", "year": 2020})]


def test_dict_filters_are_joined_unless_they_disagree():
    retriever = build_retriever(
        DictStore().as_retriever(search_kwargs={"filter": {"tenant": "a"}, "namespace": "a"})
    )
    [actual] = retriever.invoke("question", filter={"year": 2020})
    assert actual.metadata["filter"] == {"tenant": "a", "year": 2020}
    for widening in ({"filter": {"tenant": "b"}}, {"namespace": "b"}):
        with pytest.raises(ConfigError, match="would replace"):
            retriever.invoke("question", **widening)


def build_multi_vector():
    parents = InMemoryStore()
    parents.mset([(str(n), Document(f"parent {n}", id=str(n), metadata={"number": n})) for n in range(30)])
    children = [Document(f"child {n}", metadata={"doc_id": str(n)}) for n in range(30)]
    return MultiVectorRetriever(
        vectorstore=InMemoryVectorStore.from_documents(children, STORE.embedding), docstore=parents
    )


@pytest.mark.parametrize(
    "retriever",
    [
        STORE.as_retriever(search_kwargs={"k": 4}),
        wrap_in_compression(PLAIN),
        build_multi_vector(),
        StaticRetriever(),
        StaticRetriever().with_config(tags=["mine"]),
        StaticRetriever().configurable_fields(k=ConfigurableField(id="k")),
        StaticRetriever() | (lambda documents: documents),
        build_retriever(PLAIN).model_copy(update={"top_k": 4}),
    ],
)
def test_the_window_reaches_the_retriever_and_leaves_it_unchanged(retriever, invoke):
    assert len(invoke(build_retriever(retriever, window=11), "question")) == 11
    assert len(retriever.invoke("question")) == 4


TENANT_A = {"tenant": "a"}
PUBLIC_IDS_OF_A = [0, 6, 12, 18, 24]


def list_ids(documents):
    return sorted(int(document.id) for document in documents)


@pytest.mark.parametrize(
    "retriever",
    [
        *(
            ACCEPTING[name]
            for name in ACCEPTING
            if name not in ("lambda", "named", "named and ignored", "check_options")
        ),
        StaticRetriever(documents=STORE.get_by_ids(list(STORE.store))),
        RunnablePassthrough() | STORE.as_retriever(search_kwargs={"k": 30}),
    ],
)
def test_where_applies_to_every_kind_of_retriever(retriever, invoke):
    assert (
        list_ids(
            invoke(build_retriever(retriever, window=30), "question", where={**TENANT_A, "public": True})
        )
        == PUBLIC_IDS_OF_A
    )


def test_retriever_that_names_where_receives_the_intersection_with_its_own():
    class NamedWhere(BaseRetriever):
        where: Any = None

        def _get_relevant_documents(self, query, *, run_manager, where=None):
            assert isinstance(where, Filter)
            return STORE.similarity_search(query, 5, filter=lambda document: where.matches(document.metadata))

    for retriever in (NamedWhere(where=TENANT_A), NamedWhere().bind(where=TENANT_A)):
        assert (
            list_ids(build_retriever(retriever).invoke("question", where={"public": True})) == PUBLIC_IDS_OF_A
        )


def test_post_filtering_a_fixed_number_of_results_is_reported():
    with record_retrievals() as retrievals:
        build_retriever(RunnableLambda(lambda query: PLAIN.invoke(query))).invoke(
            "question", where={"tenant": "c"}
        )
    assert "may have cost recall" in retrievals[0].notes[0]


def test_parent_documents_are_searched_deeper_and_post_filtered(invoke):
    retriever = build_retriever(build_multi_vector(), window=2)
    assert list_ids(invoke(retriever, "question", where={"number": {"$in": [3, 17]}})) == [3, 17]


WHERE_FIELD = {"where": ConfigurableField(id="where")}
RESTRICTED = {
    "constructor": build_retriever(PLAIN, where=TENANT_A),
    "bind": build_retriever(PLAIN).bind(where=TENANT_A),
    "bind twice": build_retriever(PLAIN).bind(where=TENANT_A).bind(where=None, k=20),
    "bind native": build_retriever(PLAIN).bind(filter=match_tenant("a")),
    "bind options": build_retriever(PLAIN).bind(options={"filter": match_tenant("a")}),
    "with_config, bind": build_retriever(PLAIN).with_config(tags=["mine"]).bind(where=TENANT_A),
    "with_retry, bind": build_retriever(PLAIN).with_retry().bind(where=TENANT_A),
    "with_types, bind": build_retriever(PLAIN).with_types(input_type=str).bind(where=TENANT_A),
    "bind, with_retry": build_retriever(PLAIN).bind(where=TENANT_A).with_retry(),
    "configurable, bind": build_retriever(PLAIN).configurable_fields(**WHERE_FIELD).bind(where=TENANT_A),
    "constructor, configurable": build_retriever(PLAIN, where=TENANT_A).configurable_fields(**WHERE_FIELD),
    "inner where": build_retriever(PLAIN.bind(where=TENANT_A)),
    "inner where, post-filtered": build_retriever(
        StaticRetriever(documents=STORE.get_by_ids(list(STORE.store))).bind(where=TENANT_A)
    ),
    "inner filter": build_retriever(PLAIN.bind(filter=match_tenant("a"))),
    "inner search_kwargs": build_retriever(STORE.as_retriever(search_kwargs={"filter": match_tenant("a")})),
    "inner configurable": build_retriever(
        STORE.as_retriever(search_kwargs={"filter": match_tenant("a")}).configurable_fields(**SEARCH_KWARGS)
    ),
    "inner fan-out": build_retriever(build_retriever(PLAIN).bind(where=TENANT_A)),
}


@pytest.mark.parametrize("name", RESTRICTED)
def test_no_call_or_config_removes_a_tenant_filter(name, invoke):
    retriever = RESTRICTED[name]
    config = {"configurable": {"where": None, "search_kwargs": {"k": 3}}}
    assert collect_tenants(invoke(retriever, "question", config, where=None, filter=None)) == {"a"}
    assert list_ids(invoke(retriever, "question", config, where={"public": True})) == PUBLIC_IDS_OF_A
    assert invoke(retriever, "question", where={"tenant": "b"}) == []


def test_configured_where_is_intersected_with_the_constructors(invoke):
    config = {"configurable": {"where": {"public": True}}}
    assert list_ids(invoke(RESTRICTED["constructor, configurable"], "question", config)) == PUBLIC_IDS_OF_A


@pytest.mark.parametrize("name", ["bind native", "bind options"])
def test_replacing_a_bound_native_filter_raises(name):
    with pytest.raises(ConfigError, match="would replace the one that is bound"):
        RESTRICTED[name].invoke("question", filter=match_tenant("b"))


def test_bound_where_applies_to_batch_and_stream():
    retriever, where = RESTRICTED["bind"], {"public": True}
    results = [*retriever.batch(["one", "two"], where=where), *retriever.stream("three", where=where)]
    assert list(map(list_ids, results)) == [PUBLIC_IDS_OF_A] * 3


def test_malformed_where_raises_before_any_search():
    inner = StaticRetriever()
    for call in (
        build_retriever(inner).bind,
        partial(build_retriever(inner).invoke, "question"),
        partial(build_retriever, inner),
    ):
        with pytest.raises(ConfigError, match=r"\$regex"):
            call(where={"tenant": {"$regex": "a"}})
    assert not inner.calls


def test_where_that_is_bound_to_one_member_of_an_ensemble_applies_to_that_member(invoke):
    private = StaticRetriever(
        documents=[Document("no tenant", id="99"), *STORE.get_by_ids(list(STORE.store))]
    )
    web = StaticRetriever(documents=[Document("web page", id="100")])
    retriever = build_retriever(EnsembleRetriever(retrievers=[private.bind(where=TENANT_A), web]))
    assert list_ids(invoke(retriever, "question")) == [*range(0, 30, 2), 100]


def test_inner_where_drops_results_without_metadata_and_reports_the_recall_loss():
    inner = RunnableLambda(lambda query: [Document("no metadata")]).bind(where=TENANT_A)
    with record_retrievals() as retrievals:
        assert build_retriever(inner).invoke("question") == []
    assert "may have cost recall" in retrievals[0].failures[0].message
