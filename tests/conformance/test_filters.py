"""Every store selects what `Filter.matches` does, through every entry point."""

import asyncio
from functools import cache

import pytest
from hypothesis import Phase, given, settings

from fanfuse import Fanout, langchain, llama_index
from fanfuse.filters import intersect_filters
from fanfuse.search.retrievers import has_parameter
from tests.conformance.corpus import FILTERS, PASSAGES, QUERY, RANDOM_FILTERS, SELECTIVE_FILTER, select_texts
from tests.conformance.registry import load_stores

STORES = load_stores()
CORPUS_SIZE = len(PASSAGES)

pytestmark = [pytest.mark.real, pytest.mark.parametrize("store", STORES, ids=lambda store: store.name)]


@pytest.fixture(scope="session")
def get_retriever(tmp_path_factory):
    return cache(lambda store: store.build(tmp_path_factory.mktemp(store.name)))


@pytest.fixture(scope="session")
def run_async():
    """One event loop for all tests, because a store's async client is bound to the first that uses it."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        yield runner.run


@pytest.fixture(params=["core-sync", "core-async", "adapter-sync", "adapter-async"])
def search(request, store, run_async):
    """Returns the texts that one entry point gives its caller, and the `Retrieval`."""
    entry, driver = request.param.split("-")

    async def record_async(call):
        with llama_index.record_retrievals() as retrievals:
            return await call, retrievals

    def run(sync_method, async_method, **arguments):
        if driver == "async":
            return run_async(record_async(async_method(QUERY, **arguments)))
        with llama_index.record_retrievals() as retrievals:
            return sync_method(QUERY, **arguments), retrievals

    def search(retrievers, where, window=CORPUS_SIZE):
        common = {"mode": "fast", "feedback": False, "window": window, "top_k": window, "timeout": 120}
        if entry == "core":
            fanout = Fanout(retrievers, **common)
            result, _ = run(fanout.retrieve, fanout.aretrieve, where=where)
            return {hit.passage.text for hit in result.hits}, result
        if store.framework == "langchain":
            retriever = langchain.FanoutRetriever(retrievers=retrievers, **common)
            documents, [result] = run(retriever.invoke, retriever.ainvoke, where=where)
            return {document.page_content for document in documents}, result
        retriever = llama_index.FanoutRetriever(retrievers, **common).for_request(where=where)
        nodes, [result] = run(retriever.retrieve, retriever.aretrieve)
        return {node.text for node in nodes}, result

    return search


def test_filter_cases_return_exactly_the_matching_passages(store, get_retriever, search, request):
    # To halve the time, each case runs once through each entry point and once through each driver.
    offset = int(request.node.callspec.params["search"] in ("core-async", "adapter-sync"))
    for where in FILTERS[offset::2]:
        actual, result = search([get_retriever(store)], where)
        assert not result.failures, where
        assert actual == select_texts(intersect_filters(where)), where


def test_selective_filter_is_pushed_down_or_reports_recall_loss(store, get_retriever, search):
    actual, result = search([get_retriever(store)], SELECTIVE_FILTER, window=5)
    expected = select_texts(intersect_filters(SELECTIVE_FILTER))
    assert expected
    assert actual == (expected if store.has_pushdown else set())
    assert bool(result.notes) != store.has_pushdown


def test_one_filter_applies_to_two_different_stores(store, get_retriever, search):
    other = STORES[(STORES.index(store) + len(STORES) // 2) % len(STORES)]
    where = {"tenant": {"$in": ["acme", "globex", "o'brien"]}, "year": {"$gte": 2022}}
    actual, result = search({"first": get_retriever(store), "second": get_retriever(other)}, where)
    assert actual == select_texts(intersect_filters(where))
    for name in ("first", "second"):
        lists = [ranked for ranked in result.lists if ranked.retriever == name]
        assert {passage.text for ranked in lists for passage in ranked.passages} == actual


@settings(max_examples=30, phases=[Phase.generate])
@given(where=RANDOM_FILTERS)
def test_store_selects_what_the_filter_matches(store, get_retriever, where):
    """The store's own selection is exact, or a superset where `can_push_down` returns False."""
    [retriever] = Fanout([get_retriever(store)], mode="fast").retrievers.values()
    where = intersect_filters(where)
    accepts_where = has_parameter(retriever, "where")
    passages = retriever(QUERY, CORPUS_SIZE, **({"where": where} if accepts_where else {}))
    actual, expected = {passage.text for passage in passages}, select_texts(where)
    if accepts_where and getattr(retriever, "can_push_down", lambda where: True)(where):
        assert actual == expected
    else:
        assert actual >= expected
