"""A filter that is bound anywhere in a composition is intersected with the call's, or the call fails."""

import copy
import pickle

import pytest
from langchain_classic.retrievers import ContextualCompressionRetriever
from langchain_core.documents import BaseDocumentCompressor
from langchain_core.runnables import ConfigurableField, ConfigurableFieldSingleOption, RunnableLambda

from fanfuse import Answerer, ConfigError
from fanfuse.langchain import create_search_tool, record_retrievals
from tests.langchain_adapter.fakes import Planner, StaticRetriever, collect_tenants, match_tenant
from tests.langchain_adapter.test_options import (
    PLAIN,
    PUBLIC_IDS_OF_A,
    SEARCH_KWARGS,
    STORE,
    TENANT_A,
    WHERE_FIELD,
    DictStore,
    build_retriever,
    list_ids,
)


def raise_outage(query, k, filter=None):
    raise ConnectionError("the store is down")


def pass_through(documents):
    return documents


FANOUT = build_retriever(PLAIN)
FAILING = build_retriever(raise_outage)
WHICH = ConfigurableField(id="which")
OTHER = {"configurable": {"which": "other"}}
COMPOSITIONS = {
    "pipe": FANOUT | pass_through,
    "two pipes": (FANOUT.with_config(tags=["mine"]) | pass_through).pipe(pass_through),
    "pipe, with_retry": (FANOUT | pass_through).with_retry(),
    "pipe, with_types": (FANOUT | pass_through).with_types(input_type=str),
    "with_alisteners": FANOUT.with_config(tags=["mine"]).with_alisteners(),
    "unused fallback": FANOUT.with_fallbacks([PLAIN]),
    "fan-out fallback": FAILING.with_fallbacks([FANOUT]),
    "foreign fallback": FAILING.with_fallbacks([PLAIN]),
    "fallback of a pipe": (FAILING | pass_through).with_fallbacks([PLAIN | pass_through]),
    "default alternative": FANOUT.configurable_alternatives(WHICH, default_key="other", unused=PLAIN),
    "foreign alternative": FAILING.configurable_alternatives(WHICH, other=PLAIN),
    "alternative factory": FAILING.configurable_alternatives(WHICH, other=lambda: PLAIN),
}


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("name", COMPOSITIONS)
def test_where_bound_after_composing_is_intersected(name, is_nested, invoke):
    retriever = COMPOSITIONS[name].bind(where=TENANT_A)
    retriever = build_retriever(retriever) if is_nested else retriever
    assert collect_tenants(invoke(retriever, "question", OTHER, where=None)) == {"a"}
    assert invoke(retriever, "question", OTHER, where={"tenant": "b"}) == []


@pytest.mark.parametrize("name", COMPOSITIONS)
def test_where_bound_after_composing_applies_to_batch_and_stream(name):
    retriever, where = COMPOSITIONS[name].bind(where=TENANT_A), {"public": True}
    results = [*retriever.batch(["one"], OTHER, where=where), *retriever.stream("two", OTHER, where=where)]
    assert list(map(list_ids, results)) == [PUBLIC_IDS_OF_A] * 2


@pytest.mark.parametrize("name", COMPOSITIONS)
def test_native_filter_bound_after_composing_cannot_be_replaced(name):
    retriever = COMPOSITIONS[name].bind(filter=match_tenant("a"))
    assert collect_tenants(retriever.invoke("question", OTHER, filter=None)) == {"a"}
    with pytest.raises(ConfigError, match="would replace"):
        retriever.invoke("question", OTHER, filter=match_tenant("b"))


def test_foreign_fallback_gets_the_where_of_a_call_and_is_unchanged_without_one(invoke):
    assert collect_tenants(invoke(COMPOSITIONS["foreign fallback"], "question", where=TENANT_A)) == {"a"}
    assert invoke(FAILING.with_fallbacks([RunnableLambda(str.upper)]), "question", where=None) == "QUESTION"


def test_sequence_keeps_its_steps_and_its_name_in_traces():
    sequence = COMPOSITIONS["two pipes"]
    assert (len(sequence.steps), sequence.get_name()) == (3, "RunnableSequence")


@pytest.mark.parametrize("name", ["pipe", "unused fallback", "foreign alternative"])
def test_answerer_and_tool_refuse_a_composition_that_they_would_skip(name):
    retriever = COMPOSITIONS[name].bind(where=TENANT_A)
    with pytest.raises(ConfigError, match="An Answerer takes"):
        Answerer(retriever, Planner())
    with pytest.raises(ConfigError, match="must be a FanoutRetriever"):
        create_search_tool(retriever)


CONFIGURABLE_STORE = PLAIN.configurable_fields(**SEARCH_KWARGS)
NATIVE_A = {"search_kwargs": {"filter": match_tenant("a")}}
NATIVE_B = {"search_kwargs": {"filter": match_tenant("b")}}
TENANT_OPTION = ConfigurableFieldSingleOption("tenant", {"a": TENANT_A, "b": {"tenant": "b"}}, default="b")
CONFIGURED = {
    "where": (
        FANOUT.configurable_fields(**WHERE_FIELD).with_config(configurable={"where": TENANT_A}),
        {"where": {"tenant": "b"}},
    ),
    "where, after a pipe": (
        (FANOUT.configurable_fields(**WHERE_FIELD) | pass_through).with_config(
            configurable={"where": TENANT_A}
        ),
        {"where": {"tenant": "b"}},
    ),
    "option": (
        FANOUT.configurable_fields(where=TENANT_OPTION).with_config(configurable={"tenant": "a"}),
        {"tenant": "b"},
    ),
    "search_kwargs": (build_retriever(CONFIGURABLE_STORE).with_config(configurable=NATIVE_A), NATIVE_B),
    "inner search_kwargs": (
        build_retriever(CONFIGURABLE_STORE.with_config(configurable=NATIVE_A).with_retry()),
        NATIVE_B,
    ),
}


@pytest.mark.parametrize("name", CONFIGURED)
def test_filter_set_by_with_config_cannot_be_replaced(name, invoke):
    retriever, other = CONFIGURED[name]
    assert collect_tenants(invoke(retriever, "question", {"configurable": dict.fromkeys(other)})) == {"a"}
    assert collect_tenants(invoke(retriever.with_config(configurable={"user": 1}), "question")) == {"a"}
    with pytest.raises(ConfigError, match="would replace the filter"):
        invoke(retriever, "question", {"configurable": other})
    with pytest.raises(ConfigError, match="would replace the filter"):
        invoke(retriever.with_config(configurable=other), "question")


@pytest.mark.parametrize(("configured", "expected"), [({"k": 3}, "a"), ({"namespace": "b"}, "b")])
def test_configured_search_kwargs_keep_the_default_namespace_unless_they_set_one(configured, expected):
    namespaces = []

    class NamespacedStore(DictStore):
        def similarity_search(self, query, k=4, namespace=None):
            namespaces.append(namespace)
            return []

    inner = NamespacedStore().as_retriever(search_kwargs={"namespace": "a"})
    retriever = build_retriever(inner.configurable_fields(**SEARCH_KWARGS))
    retriever.invoke("question", {"configurable": {"search_kwargs": configured}})
    assert namespaces == [expected]


def test_changing_the_dict_after_construction_does_not_change_the_filter():
    where = dict(TENANT_A)
    retriever = build_retriever(PLAIN, where=where)
    where["tenant"] = "b"
    retriever.k = 5
    assert collect_tenants(retriever.invoke("question")) == {"a"}


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
@pytest.mark.parametrize("name", ["pipe", "foreign fallback"])
def test_copy_keeps_the_bound_filter(name, clone):
    retriever = clone(COMPOSITIONS[name].bind(where=TENANT_A))
    assert list_ids(retriever.invoke("question", where={"public": True})) == PUBLIC_IDS_OF_A


@pytest.mark.parametrize(
    "inner",
    [STORE.as_retriever(search_kwargs={"expr": "a"}), PLAIN.bind(filters="a"), PLAIN.bind(**NATIVE_A)],
)
def test_preset_filter_that_the_store_would_ignore_raises(inner, invoke):
    with pytest.raises(ConfigError, match="would ignore the"):
        invoke(build_retriever(inner), "question")


def test_inner_compressor_reads_only_documents_that_match_where(invoke):
    received = []

    class RecordingCompressor(BaseDocumentCompressor):
        def compress_documents(self, documents, query, callbacks=None):
            received.extend(documents)
            return documents[:3]

    inner = ContextualCompressionRetriever(
        base_retriever=StaticRetriever(documents=STORE.get_by_ids(list(STORE.store))),
        base_compressor=RecordingCompressor(),
    )
    with record_retrievals() as retrievals:
        assert list_ids(build_retriever(inner).invoke("question", where=TENANT_A)) == [0, 2, 4]
    assert not retrievals[0].failures
    assert list_ids(invoke(build_retriever(inner), "question", where=TENANT_A)) == [0, 2, 4]
    assert collect_tenants(received) == {"a"}


def test_keyword_cannot_replace_the_same_key_of_options():
    options = {"filter": match_tenant("a")}
    assert collect_tenants(FANOUT.invoke("question", options=options, filter=None)) == {"a"}
    with pytest.raises(ConfigError, match="both a keyword argument and a key of options"):
        FANOUT.invoke("question", options=options, filter=match_tenant("b"))


def test_where_bound_after_map_is_intersected(invoke):
    [documents] = invoke(FANOUT.map().with_retry().bind(where=TENANT_A), ["question"], where={"public": True})
    assert list_ids(documents) == PUBLIC_IDS_OF_A


def test_failures_and_recall_loss_of_a_nested_fanout_are_reported(invoke):
    fixed_depth = RunnableLambda(lambda query: STORE.get_by_ids(["0", "1"]))
    [document] = invoke(build_retriever(build_retriever([raise_outage, fixed_depth])), "q", where=TENANT_A)
    failures = " ".join(document.metadata["fanfuse"]["failures"])
    assert "the search stage of a nested retrieval failed" in failures
    assert "may have cost recall" in failures
