"""The library's own stores, and plain functions."""

from opensearchpy import OpenSearch, helpers

from fanfuse.stores import KeywordSearch, OpenSearchKeyword, VectorSearch
from tests.conformance.corpus import PASSAGES, embed_text
from tests.conformance.registry import Store
from tests.support.opensearch_server import get_opensearch_url


def build_plain_function(directory):
    keyword = KeywordSearch(PASSAGES)
    return lambda query, k: keyword(query, k)


def build_vector_search(directory):
    return VectorSearch(PASSAGES, lambda texts: list(map(embed_text, texts)))


def build_opensearch(directory):
    """Dynamic mapping makes text fields with keyword sub-fields, a date, and 32-bit floats."""
    client = OpenSearch(get_opensearch_url(), timeout=120)
    documents = [{"_id": passage.id, "text": passage.text, **passage.metadata} for passage in PASSAGES]
    helpers.bulk(client, documents, index="conformance", refresh=True)
    return OpenSearchKeyword(client, "conformance")


STORES = [
    Store("core-keyword", lambda directory: KeywordSearch(PASSAGES), "core"),
    Store("core-vector", build_vector_search, "core"),
    Store("core-opensearch", build_opensearch, "core"),
    Store("core-function", build_plain_function, "core", has_pushdown=False),
]
