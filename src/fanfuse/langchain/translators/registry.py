"""Finds the translator of a vector store."""

from typing import Any

from fanfuse.errors import ConfigError
from fanfuse.langchain.runnables import list_class_names
from fanfuse.langchain.translators.base import FilterTranslator
from fanfuse.langchain.translators.expressions import (
    AzureSearchTranslator,
    LanceDBTranslator,
    MilvusTranslator,
)
from fanfuse.langchain.translators.operator_dicts import (
    ChromaTranslator,
    MongoDBTranslator,
    PineconeTranslator,
)
from fanfuse.langchain.translators.postgres import PGVectorStoreTranslator, PGVectorTranslator
from fanfuse.langchain.translators.predicates import FAISSTranslator, InMemoryTranslator
from fanfuse.langchain.translators.qdrant import QdrantTranslator
from fanfuse.langchain.translators.query_dsl import ElasticsearchTranslator, OpenSearchTranslator
from fanfuse.langchain.translators.weaviate import WeaviateTranslator

_MAX_CACHED_STORES = 64

_translator_classes: dict[type | str, type[FilterTranslator]] = {
    "langchain_chroma.Chroma": ChromaTranslator,
    "langchain_community.AzureSearch": AzureSearchTranslator,
    "langchain_community.Chroma": ChromaTranslator,
    "langchain_community.FAISS": FAISSTranslator,
    "langchain_community.LanceDB": LanceDBTranslator,
    "langchain_community.OpenSearchVectorSearch": OpenSearchTranslator,
    "langchain_core.InMemoryVectorStore": InMemoryTranslator,
    "langchain_elasticsearch.AsyncElasticsearchStore": ElasticsearchTranslator,
    "langchain_elasticsearch.ElasticsearchStore": ElasticsearchTranslator,
    "langchain_milvus.Milvus": MilvusTranslator,
    "langchain_mongodb.MongoDBAtlasVectorSearch": MongoDBTranslator,
    "langchain_pinecone.PineconeVectorStore": PineconeTranslator,
    "langchain_postgres.AsyncPGVectorStore": PGVectorStoreTranslator,
    "langchain_postgres.PGVector": PGVectorTranslator,
    "langchain_postgres.PGVectorStore": PGVectorStoreTranslator,
    "langchain_qdrant.QdrantVectorStore": QdrantTranslator,
    "langchain_weaviate.WeaviateVectorStore": WeaviateTranslator,
}


def register_filter_translator(store_class: type, translator_class: type[FilterTranslator]) -> None:
    """Use `translator_class` for `store_class` and its subclasses, in place of any earlier translator."""
    if not isinstance(store_class, type):
        raise ConfigError(f"store_class must be a class, not a {type(store_class).__name__}.")
    if not (isinstance(translator_class, type) and issubclass(translator_class, FilterTranslator)):
        raise ConfigError(
            f"translator_class must be a subclass of FilterTranslator, not {translator_class!r}."
        )
    _translator_classes[store_class] = translator_class


class TranslatorCache:
    """Keeps one translator for each store, as a translator caches its store's schema."""

    def __init__(self) -> None:
        self._translators: dict[int, FilterTranslator] = {}

    def get_translator(self, store: Any) -> FilterTranslator | None:
        if (translator_class := _find_translator_class(type(store))) is None:
            return None
        translator = self._translators.get(id(store))
        if translator is None or translator.store is not store or type(translator) is not translator_class:
            if len(self._translators) >= _MAX_CACHED_STORES:  # a configurable retriever may get any store
                self._translators.clear()
            translator = self._translators[id(store)] = translator_class(store)
        return translator


def _find_translator_class(store_class: type) -> type[FilterTranslator] | None:
    for base, name in zip(store_class.__mro__, list_class_names(store_class), strict=True):
        if translator_class := _translator_classes.get(base) or _translator_classes.get(name):
            return translator_class
    return None
