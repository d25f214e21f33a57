import asyncio
import threading

import pytest
from llama_index.core import StorageContext
from llama_index.core.retrievers import BaseRetriever, QueryFusionRetriever
from llama_index.core.schema import IndexNode, NodeWithScore, QueryBundle, TextNode
from llama_index.core.vector_stores.types import BasePydanticVectorStore, VectorStoreQueryResult
from llama_index.retrievers.bm25 import BM25Retriever

from fanfuse import ConfigError, Fanout
from fanfuse.llama_index import FanoutRetriever
from tests.llama_index_adapter.fakes import (
    PLAN,
    FixedRetriever,
    HashEmbedding,
    ScriptedLLM,
    build_filters,
    build_index,
    build_nodes,
    get_ids,
    get_tenants,
)

KINDS = {
    "vector": lambda **kwargs: build_index().as_retriever(**kwargs),
    "bm25": lambda **kwargs: BM25Retriever.from_defaults(nodes=build_nodes(), **kwargs),
}


@pytest.fixture(params=KINDS)
def build(request):
    return KINDS[request.param]


def build_fast(retrievers, **settings):
    return FanoutRetriever(retrievers, mode="classic", num_queries=0, top_k=50, **settings)


@pytest.mark.parametrize(("window", "count"), [(11, 11), (500, 30)])
def test_the_window_reaches_the_retriever_and_leaves_it_unchanged(build, call, window, count):
    retriever = build()
    assert len(call(build_fast(retriever, window=window), "retrieve", "note")) == count
    assert len(retriever.retrieve("note")) == 2


@pytest.mark.parametrize(
    "options",
    [{"filters": build_filters(tenant="a")}, {"filter": {"tenant": "a"}}, {"filter": {"tenant": ["a", "c"]}}],
)
def test_a_filter_reaches_the_search(build, call, options):
    retriever = build_fast(build())
    found = call(retriever.for_request(**options), "retrieve", "note")
    assert (get_tenants(found), len(found)) == ({"a"}, 15)
    assert get_tenants(call(retriever, "retrieve", "note")) == {"a", "b"}


def test_a_filter_narrows_the_one_that_is_built_in(build):
    retriever = build_fast(build(filters=build_filters(tenant="a")))
    assert get_tenants(retriever.retrieve("note")) == {"a"}
    assert sorted(map(int, get_ids(retriever.for_request(filter={"shelf": 0}).retrieve("note")))) == [
        0,
        6,
        12,
        18,
        24,
    ]
    assert retriever.for_request(filter={"tenant": "b"}).retrieve("note") == []


def test_bm25_gives_no_votes_to_nodes_that_do_not_match():
    assert get_ids(build_fast(KINDS["bm25"]()).retrieve("n7")) == ["7"]


class Recording(BasePydanticVectorStore):
    stores_text: bool = True
    seen: list

    @property
    def client(self):
        return None

    def add(self, nodes, **kwargs):
        return [node.node_id for node in nodes]

    def delete(self, ref_doc_id, **kwargs):
        pass


class Remote(Recording):
    def query(self, query, **kwargs):
        self.seen.append(query.filters)
        return VectorStoreQueryResult(nodes=build_nodes())

    async def aquery(self, query, **kwargs):
        await asyncio.sleep(0)
        return VectorStoreQueryResult(nodes=build_nodes())


def build_store_retriever(store, **kwargs):
    return build_index(storage_context=StorageContext.from_defaults(vector_store=store)).as_retriever(
        **kwargs
    )


def test_an_or_filter_is_nested_so_that_it_cannot_widen():
    store, either = Remote(seen=[]), build_filters("or", shelf=0, colour="red")
    build_fast(build_store_retriever(store, filters=build_filters(tenant="a"))).for_request(
        filters=either
    ).retrieve("note")
    assert (store.seen[0].condition, store.seen[0].filters) == (
        "and",
        [*build_filters(tenant="a").filters, either],
    )


@pytest.mark.parametrize(
    ("retriever", "message"),
    [
        (FixedRetriever(), "no `filters` attribute"),
        (QueryFusionRetriever([KINDS["vector"]()], ScriptedLLM()), "no `filters` attribute"),
        (
            build_store_retriever(Remote(seen=[]), vector_store_kwargs={"where": {"shelf": 0}}),
            "its own 'where'",
        ),
        (
            build_index(objects=[IndexNode(text="x", index_id="x", obj=FixedRetriever())]).as_retriever(),
            "index nodes",
        ),
    ],
)
def test_a_filter_that_would_be_dropped_is_an_error(retriever, message, call):
    with pytest.raises(ConfigError, match=message):
        call(build_fast(retriever).for_request(filters=build_filters(tenant="a")), "retrieve", "note")


@pytest.mark.parametrize(
    "options",
    [
        {"fliters": build_filters(tenant="a")},
        {"filter": "a"},
        {"filter": {"tenant": None}},
        {"filter": {"tenant": []}},
    ],
)
def test_a_filter_that_cannot_be_read_is_an_error(build, options):
    with pytest.raises(ConfigError, match="cannot apply"):
        build_fast(build()).for_request(**options).retrieve("note")


def test_each_query_is_embedded_and_only_the_question_uses_the_callers_bundle(call):
    embedding, bundle = HashEmbedding(), QueryBundle("question", custom_embedding_strs=["a made-up answer"])
    retriever = FanoutRetriever(
        build_index().as_retriever(embed_model=embedding), ScriptedLLM(), mode="classic"
    )
    call(retriever, "retrieve", bundle)
    assert sorted(embedding.queries) == sorted(["a made-up answer", *PLAN[:4]])
    assert bundle.embedding is None


class BlockingAsyncRetriever(FixedRetriever):
    async def _aretrieve(self, query_bundle):
        return self._retrieve(query_bundle)


class AsyncOnly(BaseRetriever):
    def _retrieve(self, query_bundle):
        raise NotImplementedError

    async def _aretrieve(self, query_bundle):
        await asyncio.sleep(0)
        return [NodeWithScore(node=TextNode(id_="async", text="found"))]


class RemoteEmbedding(HashEmbedding):
    async def _aget_query_embedding(self, query):
        await asyncio.sleep(0)
        return self._get_text_embedding(query)


@pytest.mark.parametrize(
    ("retriever", "is_async"),
    [
        (FixedRetriever(), False),
        (KINDS["bm25"](), False),
        (KINDS["vector"](embed_model=RemoteEmbedding()), False),
        (QueryFusionRetriever([FixedRetriever()], ScriptedLLM()), False),
        (build_store_retriever(Remote(seen=[]), embed_model=RemoteEmbedding()), True),
        (AsyncOnly(), True),
    ],
)
def test_only_an_async_retriever_has_acall(retriever, is_async):
    assert hasattr(Fanout({"it": retriever}, mode="fast").retrievers["it"], "acall") is is_async


async def test_blocking_retrievers_run_concurrently_off_the_event_loop():
    barrier = threading.Barrier(11)

    class Blocking(BlockingAsyncRetriever):
        def _retrieve(self, query_bundle):
            barrier.wait(20)
            return super()._retrieve(query_bundle)

    task = asyncio.create_task(
        FanoutRetriever([Blocking(), Blocking()], ScriptedLLM(), mode="classic").aretrieve("q")
    )
    while barrier.n_waiting < 10 and not task.done():
        await asyncio.sleep(0.005)
    barrier.wait(20)
    assert (await task)[0].metadata["fanfuse"]["failures"] == []


async def test_blocking_embedding_model_runs_off_the_event_loop():
    class ThreadRecordingEmbedding(HashEmbedding):
        def _get_query_embedding(self, query):
            self.queries.append(threading.get_ident())
            return self._get_text_embedding(query)

    store, embedding = Remote(seen=[]), ThreadRecordingEmbedding()
    assert await build_fast(build_store_retriever(store, embed_model=embedding)).aretrieve("note")
    assert not store.seen  # `aquery` ran, and `query` did not
    [thread_id] = embedding.queries
    assert thread_id != threading.get_ident()


async def test_logic_around_a_blocking_call_in_aretrieve_still_runs():
    class Restricting(FixedRetriever):
        async def _aretrieve(self, query_bundle):
            return self._retrieve(query_bundle)[:1]

    assert get_ids(await build_fast(Restricting()).aretrieve("note")) == ["0"]


def test_an_async_only_retriever_serves_both_kinds_of_call(call):
    assert get_ids(call(build_fast(AsyncOnly()), "retrieve", "question")) == ["async"]


def test_a_retrievers_own_entry_point_is_never_skipped(call):
    class Guarded(FixedRetriever):
        def retrieve(self, str_or_query_bundle):
            return super().retrieve(str_or_query_bundle)[:1]

    assert get_ids(call(build_fast(Guarded()), "retrieve", "question")) == ["0"]
