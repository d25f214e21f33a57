"""Hosted stores, through their real LangChain classes and clients, against loopback mocks and stubs."""

import asyncio
import json
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.util import find_spec
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from hypothesis import Phase, given, settings

from fanfuse import ConfigError, Fanout
from fanfuse.filters import intersect_filters
from fanfuse.langchain import FanoutRetriever, compat, record_retrievals
from tests.conformance.corpus import (
    DIMENSIONS,
    FIELD_VALUES,
    FILTERS,
    PASSAGES,
    QUERY,
    RANDOM_FILTERS,
    SELECTIVE_FILTER,
    embed_text,
    select_texts,
)
from tests.conformance.langchain_stores import HashedEmbeddings
from tests.langchain_adapter import filter_models
from tests.langchain_adapter.fakes import Planner
from tests.langchain_adapter.mock_service import serve_json
from tests.support.programs import skip_missing

pytestmark = pytest.mark.real

FIELD_TYPES = {field: type(values[0]) for field, values in FIELD_VALUES.items()}


def select_passages(evaluate, native, limit):
    """The passages with the fields rank last, so only pushdown finds them in a short list."""
    return [p for p in reversed(PASSAGES) if not native or evaluate(native, p.metadata)][:limit]


def require_package(name):
    if find_spec(name) is None:
        skip_missing(name)


@contextmanager
def open_pinecone():
    from langchain_pinecone import PineconeVectorStore
    from pinecone import Pinecone

    def respond(path, body):
        passages = select_passages(filter_models.evaluate_operator_dict, body.get("filter"), body["topK"])
        matches = [{"id": p.id, "score": 1.0, "metadata": {**p.metadata, "text": p.text}} for p in passages]
        return {"matches": matches, "namespace": ""}

    with serve_json(respond) as url:
        yield PineconeVectorStore(Pinecone(api_key="dummy", host=url).Index(host=url), HashedEmbeddings())


@contextmanager
def open_mongodb():
    from langchain_mongodb import MongoDBAtlasVectorSearch
    from pymongo.collection import Collection

    def aggregate(pipeline):
        stage = pipeline[0]["$vectorSearch"]
        passages = select_passages(filter_models.evaluate_operator_dict, stage.get("filter"), stage["limit"])
        return [{**p.metadata, "_id": p.id, "text": p.text, "score": 1.0} for p in passages]

    fields = [{"type": "filter", "path": field} for field in FIELD_TYPES if field != "title"]
    collection = MagicMock(Collection, aggregate=aggregate, database=MagicMock())
    collection.list_search_indexes = lambda name: [{"name": name, "latestDefinition": {"fields": fields}}]
    yield MongoDBAtlasVectorSearch(collection, HashedEmbeddings())


def respond_as_elasticsearch(path, body):
    if "_mapping" in path:
        types = {int: "long", float: "float", bool: "boolean"}
        text = {"type": "text", "fields": {"keyword": {"type": "keyword", "ignore_above": 256}}}
        fields = {
            name: {"type": types[kind]} if kind in types else text for name, kind in FIELD_TYPES.items()
        }
        return {
            "docs": {
                "mappings": {"properties": {"metadata": {"properties": fields | {"date": {"type": "date"}}}}}
            }
        }
    if body is None:
        return {"version": {"number": "8.19.0"}}
    knn = body.get("knn") or body["query"]["knn"]["vector_field"]
    if knn["k"] > knn.get("num_candidates", knn["k"]):
        return 400, {"error": "[num_candidates] cannot be less than [k]"}
    passages = select_passages(filter_models.evaluate_query_dsl, knn.get("filter"), body["size"])
    sources = ({"text": p.text, "metadata": p.metadata, "vector": embed_text(p.text)} for p in passages)
    return {
        "hits": {"hits": [{"_id": source["text"], "_score": 1.0, "_source": source} for source in sources]}
    }


@contextmanager
def open_elasticsearch():
    from langchain_elasticsearch import ElasticsearchStore

    with serve_json(respond_as_elasticsearch, {"x-elastic-product": "Elasticsearch"}) as url:
        yield ElasticsearchStore("docs", embedding=HashedEmbeddings(), es_url=url)


@contextmanager
def open_opensearch():
    from langchain_community.vectorstores import OpenSearchVectorSearch

    with serve_json(respond_as_elasticsearch) as url:
        yield OpenSearchVectorSearch(url, "docs", HashedEmbeddings(), engine="lucene")


@contextmanager
def open_azure():
    from azure.search.documents.indexes.models import SimpleField
    from langchain_community.vectorstores.azuresearch import AzureSearch

    def respond(path, body):
        if body is None:
            return {"name": "docs", "fields": []}
        passages = select_passages(filter_models.evaluate_odata, body.get("filter"), body["top"])
        return {
            "value": [
                {"@search.score": 1.0, "content": p.text, "metadata": json.dumps(p.metadata)}
                for p in passages
            ]
        }

    types = {str: "Edm.String", int: "Edm.Int32", float: "Edm.Double", bool: "Edm.Boolean"}
    fields = [
        SimpleField(
            name=name,
            type="Edm.DateTimeOffset" if name == "date" else types[kind],
            filterable=name != "title",
        )
        for name, kind in FIELD_TYPES.items()
    ]
    with serve_json(respond) as url:
        yield AzureSearch(
            url, "dummy", "docs", HashedEmbeddings(), fields=fields, vector_search_dimensions=DIMENSIONS
        )


@contextmanager
def open_weaviate():
    require_package("langchain_weaviate")
    from langchain_weaviate import WeaviateVectorStore
    from weaviate.classes.config import DataType

    def search_hybrid(limit, filters=None, **arguments):
        passages = select_passages(filter_models.evaluate_weaviate_filter, filters, limit)
        score = SimpleNamespace(score=1.0)
        objects = [
            SimpleNamespace(properties={**p.metadata, "text": p.text}, metadata=score, vector=None)
            for p in passages
        ]
        return SimpleNamespace(objects=objects)

    types = {str: DataType.TEXT, int: DataType.INT, float: DataType.NUMBER, bool: DataType.BOOL}
    client = MagicMock()
    collection = client.collections.get.return_value
    collection.with_tenant.return_value = collection
    collection.query.hybrid = search_hybrid
    collection.config.get.return_value = SimpleNamespace(
        multi_tenancy_config=SimpleNamespace(enabled=False),
        properties=[
            SimpleNamespace(
                name=name, data_type=DataType.DATE if name == "date" else types[kind], index_filterable=True
            )
            for name, kind in FIELD_TYPES.items()
        ],
    )
    yield WeaviateVectorStore(client, "Docs", "text", HashedEmbeddings())


STORES = {
    "pinecone": open_pinecone,
    "mongodb": open_mongodb,
    "elasticsearch": open_elasticsearch,
    "opensearch": open_opensearch,
    "azure": open_azure,
    "weaviate": open_weaviate,
}


@pytest.fixture(scope="module")
def get_store():
    with ExitStack() as stack:
        yield cache(lambda name: stack.enter_context(STORES[name]()))


def build_retriever(inner, **settings):
    return FanoutRetriever(retrievers=inner, **{"mode": "classic", "num_queries": 0, "k": 200} | settings)


def collect_texts(documents):
    return {document.page_content for document in documents}


@pytest.mark.parametrize("name", STORES)
def test_filter_cases_return_exactly_the_matching_passages(get_store, name):
    retriever = build_retriever(get_store(name))
    for where in [*FILTERS, {"tenant": {"$in": [*FIELD_VALUES["tenant"][1:], *"|,abcde"]}}]:
        assert collect_texts(retriever.invoke(QUERY, where=where)) == select_texts(
            intersect_filters(where)
        ), where


@pytest.mark.parametrize("name", STORES)
@settings(max_examples=25, phases=[Phase.generate])
@given(where=RANDOM_FILTERS)
def test_store_selects_what_the_filter_matches(get_store, name, where):
    [search] = Fanout(get_store(name), mode="fast").retrievers.values()
    where = intersect_filters(where)
    actual, expected = {passage.text for passage in search(QUERY, 200, where=where)}, select_texts(where)
    assert actual == expected if search.can_push_down(where) else actual >= expected


@pytest.mark.parametrize("name", STORES)
def test_parallel_searches_push_the_filter_down_and_none_fails(get_store, name, invoke):
    retriever = build_retriever(get_store(name), llm=Planner(), num_queries=4, window=5)
    with record_retrievals() as retrievals:
        documents = invoke(retriever, QUERY, where=SELECTIVE_FILTER)
    assert collect_texts(documents) == select_texts(intersect_filters(SELECTIVE_FILTER))
    assert (retrievals[0].searches, retrievals[0].failures) == (5, [])


@pytest.mark.parametrize("name", ["mongodb", "elasticsearch", "opensearch", "azure", "weaviate"])
def test_date_range_is_pushed_down(get_store, name):
    where = {"date": {"$gte": "2023-12-01", "$lte": "2023-12-31"}}
    documents = build_retriever(get_store(name), window=20).invoke(QUERY, where=where)
    assert collect_texts(documents) == select_texts(intersect_filters(where))


@pytest.mark.parametrize("name", STORES)
def test_large_window_returns_that_many_results(get_store, name):
    assert len(build_retriever(get_store(name), window=120).invoke(QUERY)) == 120


@pytest.mark.parametrize(
    ("name", "option", "native"),
    [
        ("pinecone", "filter", {"tenant": {"$eq": "acme"}}),
        ("mongodb", "pre_filter", {"tenant": {"$eq": "acme"}}),
        ("elasticsearch", "filter", [{"terms": {"metadata.tenant.keyword": ["acme"]}}]),
        ("opensearch", "filter", {"terms": {"metadata.tenant.keyword": ["acme"]}}),
        ("azure", "filters", "tenant eq 'acme' or tenant eq 'nobody'"),
    ],
)
def test_inner_filter_is_intersected_with_where(get_store, name, option, native):
    retriever = build_retriever(get_store(name).as_retriever(search_kwargs={option: native}))
    expected = select_texts(intersect_filters({"tenant": "acme", "year": 2021}))
    assert collect_texts(retriever.invoke(QUERY, where={"year": 2021})) == expected != set()


@pytest.mark.parametrize(
    ("name", "search_type", "option"),
    [
        ("mongodb", "similarity", "filters"),
        ("mongodb", "similarity", "filter"),
        ("elasticsearch", "mmr", "filter"),
    ],
)
def test_option_that_the_store_would_drop_raises(get_store, name, search_type, option):
    retriever = build_retriever(get_store(name).as_retriever(search_type=search_type))
    with pytest.raises(ConfigError, match=f"would ignore '{option}'"):
        retriever.invoke(QUERY, **{option: {"tenant": "acme"}})


def test_unreadable_schema_degrades_to_post_filtering(get_store, monkeypatch, caplog):
    store = get_store("mongodb")
    monkeypatch.setattr(
        store.collection, "list_search_indexes", MagicMock(side_effect=PermissionError("denied"))
    )
    with record_retrievals() as retrievals:
        assert build_retriever(store, window=20).invoke(QUERY, where=SELECTIVE_FILTER) == []
    assert "tenant" in retrievals[0].notes[0]
    assert "denied" in caplog.text


def test_private_attributes_of_hosted_stores_exist(get_store):
    assert compat.get_mongodb_index_name(get_store("mongodb")) == "vector_index"
    assert compat.get_elasticsearch_index_name(get_store("elasticsearch")) == "docs"
    assert compat.get_weaviate_collection(get_store("weaviate")).config.get().properties


def test_async_elasticsearch_store_pushes_the_filter_down():
    from langchain_elasticsearch import AsyncElasticsearchStore

    async def search(url):
        store = AsyncElasticsearchStore("docs", embedding=HashedEmbeddings(), es_url=url)
        try:
            return await build_retriever(store, window=5).ainvoke(QUERY, where=SELECTIVE_FILTER)
        finally:
            await store.aclose()

    with serve_json(respond_as_elasticsearch, {"x-elastic-product": "Elasticsearch"}) as url:
        assert collect_texts(asyncio.run(search(url))) == select_texts(intersect_filters(SELECTIVE_FILTER))


@pytest.mark.parametrize(("window", "expected_count"), [(60, 60), (120, 100)])
def test_bedrock_returns_the_window_up_to_its_limit_and_keeps_its_filter(window, expected_count):
    import boto3
    from langchain_aws import AmazonKnowledgeBasesRetriever

    native = {"equals": {"key": "group", "value": "filler"}}

    def respond(path, body):
        config = body["retrievalConfiguration"]["vectorSearchConfiguration"]
        assert config["filter"] == native
        return {
            "retrievalResults": [{"content": {"text": p.text}} for p in PASSAGES[: config["numberOfResults"]]]
        }

    with serve_json(respond) as url:
        credentials = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
        client = boto3.client("bedrock-agent-runtime", "us-east-1", endpoint_url=url, **credentials)
        config = {"vectorSearchConfiguration": {"numberOfResults": 4, "filter": native}}
        inner = AmazonKnowledgeBasesRetriever(
            knowledge_base_id="KB12345678", client=client, retrieval_config=config
        )
        assert len(build_retriever(inner, window=window).invoke(QUERY)) == expected_count


def test_wrong_gemini_key_raises_config_error(retrieve):
    require_package("langchain_google_genai")
    from langchain_google_genai import ChatGoogleGenerativeAI

    error = {
        "code": 400,
        "message": "API key not valid. Please pass a valid API key.",
        "status": "INVALID_ARGUMENT",
    }
    with serve_json(lambda path, body: (400, {"error": error})) as url:
        llm = ChatGoogleGenerativeAI(model="gemini-flash", api_key="dummy", base_url=url, vertexai=False)
        with pytest.raises(ConfigError, match="API key"):
            retrieve(Fanout(lambda query, k: PASSAGES, llm, mode="classic"), QUERY)


@pytest.mark.parametrize(
    ("preset", "option"),
    [
        ({"boolean_filter": {"match_all": {}}}, "filter"),
        ({"search_type": "script_scoring"}, "filter"),
        ({}, "pre_filter"),
    ],
)
def test_filter_that_an_opensearch_search_would_ignore_raises(get_store, preset, option):
    retriever = build_retriever(get_store("opensearch").as_retriever(search_kwargs=preset))
    with pytest.raises(ConfigError, match="would ignore"):
        retriever.invoke(QUERY, **{option: {"terms": {"metadata.tenant.keyword": ["acme"]}}})
