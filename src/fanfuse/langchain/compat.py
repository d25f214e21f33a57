"""Every access to a private attribute of a LangChain integration, each with a contract test.

If an attribute disappears, its function returns None. The caller then post-filters or raises `ConfigError`.
"""

from collections.abc import Callable, Mapping
from typing import Any


def get_faiss_predicate_factory(store: Any) -> Callable[[Mapping[str, Any]], Callable[[Any], bool]] | None:
    """Return the function with which FAISS turns a dict filter into a predicate on metadata."""
    return getattr(store, "_create_filter_func", None)


def get_pgvectorstore_table(store: Any) -> Any:
    """Return the `AsyncPGVectorStore` that holds the column names of a `PGVectorStore`."""
    return store if hasattr(store, "metadata_columns") else getattr(store, "_PGVectorStore__vs", None)


def get_milvus_text_field(store: Any) -> str | None:
    """Return the name of the text field, unless the deprecated `metadata_field` holds the metadata."""
    return None if getattr(store, "_metadata_field", None) else getattr(store, "_text_field", None)


def get_mongodb_index_name(store: Any) -> str | None:
    return getattr(store, "_index_name", None)


def get_elasticsearch_index_name(store: Any) -> str | None:
    return getattr(getattr(store, "_store", None), "index", None)


def get_weaviate_collection(store: Any) -> Any:
    return getattr(store, "_collection", None)
