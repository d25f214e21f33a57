"""A real PostgreSQL with pgvector, through langchain-postgres' own wrapper."""

import asyncio
import zlib

import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import FakeListChatModel

from fanfuse import Fanout, Passage, SearchError
from fanfuse.langchain import FanoutRetriever, record_retrievals
from fanfuse.stores import KeywordSearch
from fanfuse.text.tokenization import tokenize
from tests.support.samples import run_page

pytestmark = pytest.mark.real

DIMENSIONS = 256
TENANTS = ["acme", "rival", "o'brien"]
TOPICS = ["return a shade", "delivery time", "warranty claims", *(f"lamp part {n}" for n in range(9))]
DOCUMENTS = [
    Document(f"{topic} at {tenant}", metadata={"tenant": tenant, "topic": topic})
    for tenant in TENANTS
    for topic in TOPICS
]


class WordCounts(Embeddings):
    """The store is under test here, so the vectors only have to reflect shared words."""

    def embed_query(self, text):
        indexes = [zlib.crc32(word.encode()) % DIMENSIONS for word in tokenize(text)]
        return [float(indexes.count(index)) for index in range(DIMENSIONS)]

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


@pytest.fixture(scope="module")
def database_url():
    from tests.support.postgres_server import get_postgres_url

    return get_postgres_url()


@pytest.fixture(scope="module")
def store(database_url):
    from langchain_postgres import PGVector

    return PGVector.from_documents(DOCUMENTS, WordCounts(), connection=database_url, collection_name="help")


@pytest.fixture
def llm():
    return FakeListChatModel(responses=["delivery time\nwarranty claims\n"])


def collect_values(documents, field):
    return {document.metadata[field] for document in documents}


@pytest.mark.parametrize("tenant", TENANTS)
def test_every_search_gets_the_tenant_filter_and_the_window(store, llm, tenant):
    inner = store.as_retriever(search_kwargs={"k": 1})
    retriever = FanoutRetriever(retrievers=[inner], llm=llm, mode="full", top_k=6, window=10)
    with record_retrievals() as retrievals:
        documents = retriever.invoke("return a shade", filter={"tenant": tenant})
    assert collect_values(documents, "topic") >= set(TOPICS[:3])
    [retrieval] = retrievals
    assert not retrieval.failures
    assert {len(ranked.passages) for ranked in retrieval.lists if ranked.query.kind != "feedback"} == {10}
    assert collect_values(
        (passage for ranked in retrieval.lists for passage in ranked.passages), "tenant"
    ) == {tenant}
    assert inner.search_kwargs == {"k": 1}


def test_a_filter_narrows_the_one_that_the_retriever_was_built_with(store):
    inner = store.as_retriever(search_kwargs={"filter": {"tenant": "acme"}})
    documents = FanoutRetriever(retrievers=[inner], mode="fast").invoke("time", filter={"topic": TOPICS[1]})
    assert [document.page_content for document in documents] == ["delivery time at acme"]


@pytest.mark.parametrize("async_mode", [True, False])
async def test_concurrent_tenants_stay_apart(database_url, store, llm, async_mode):
    from langchain_postgres import PGVector

    store = PGVector(WordCounts(), connection=database_url, collection_name="help", async_mode=async_mode)
    retriever = FanoutRetriever(retrievers=[store.as_retriever()], llm=llm, mode="full")
    tenants = TENANTS * 4
    with record_retrievals() as retrievals:
        calls = (retriever.ainvoke("return a shade", filter={"tenant": tenant}) for tenant in tenants)
        results = await asyncio.gather(*calls)
    assert [collect_values(documents, "tenant") for documents in results] == [{tenant} for tenant in tenants]
    assert not any(retrieval.failures for retrieval in retrievals)


def test_the_newer_wrapper_fuses_with_a_keyword_search(database_url, retrieve, request):
    from langchain_postgres import PGEngine, PGVectorStore

    engine = PGEngine.from_connection_string(database_url)
    table = f"help_{request.node.callspec.id}"
    engine.init_vectorstore_table(table, DIMENSIONS)
    vector = PGVectorStore.create_sync(engine, WordCounts(), table)
    vector.add_documents(DOCUMENTS)
    keyword = KeywordSearch(Passage(each.page_content, metadata=each.metadata) for each in DOCUMENTS)
    fanout = Fanout({"vector": vector.as_retriever(), "keyword": keyword}, mode="fast")
    result = retrieve(fanout, "return a shade", options={"filter": {"tenant": "rival"}})
    assert not result.failures
    assert collect_values((hit.passage for hit in result.hits), "tenant") == {"rival"}
    assert {vote.retriever for vote in result.hits[0].votes} >= {"vector", "keyword"}


def test_a_filter_that_the_store_rejects_is_an_error(store):
    with pytest.raises(SearchError, match="Invalid operator"):
        FanoutRetriever(retrievers=[store], mode="fast").invoke("shade", filter={"tenant": {"$is": "acme"}})


def test_the_docs(database_url, store, llm):
    namespace = {"embeddings": WordCounts(), "database_url": database_url, "chat_model": llm}
    documents = run_page("docs/opensearch.md", marked_for=__file__, namespace=namespace)["documents"]
    assert collect_values(documents, "tenant") == {"acme"}
