"""Determines from their classes and signatures how Runnables can be called."""

import inspect
from annotationlib import Format
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable, RunnableLambda, RunnableSequence, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.configurable import DynamicRunnable, RunnableConfigurableFields
from langchain_core.vectorstores import VectorStore

# The async methods that these modules define run their sync counterparts in the default executor.
_BASE_MODULES = {
    "langchain_core.documents.compressor",
    "langchain_core.language_models.chat_models",
    "langchain_core.language_models.llms",
    "langchain_core.retrievers",
    "langchain_core.vectorstores.base",
}
# Their async searches block the event loop, use the default executor or fail when they run concurrently.
_SYNC_STORES = {
    "langchain_community.AzureSearch",
    "langchain_community.FAISS",
    "langchain_core.InMemoryVectorStore",
    "langchain_milvus.Milvus",
    "langchain_pinecone.PineconeVectorStore",
    "langchain_weaviate.WeaviateVectorStore",
}
_ASYNC_ONLY_STORES = {
    "langchain_elasticsearch.AsyncElasticsearchStore",
    "langchain_postgres.AsyncPGVectorStore",
}
_SINGLE_CONNECTION_STORES = {"langchain_community.DuckDB", "langchain_community.SQLiteVec"}
_CHILD_FIELDS = {
    "langchain_classic.ContextualCompressionRetriever": "base_retriever",
    "langchain_classic.EnsembleRetriever": "retrievers",
    "langchain_classic.MergerRetriever": "retrievers",
}


@lru_cache(maxsize=1024)
def list_class_names(cls: type) -> tuple[str, ...]:
    """Return "package.Class" for `cls` and its bases, to recognise an integration without importing it."""
    return tuple(f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in cls.__mro__)


def is_instance_of(component: object, class_names: set[str]) -> bool:
    cls: type = type(component)
    return not class_names.isdisjoint(list_class_names(cls))


def get_child_field(retriever: object) -> str | None:
    """Return the field that holds the inner retrievers. A subclass may search more, so it has none."""
    cls: type = type(retriever)
    return _CHILD_FIELDS.get(list_class_names(cls)[0])


def get_vector_store(retriever: object) -> VectorStore | None:
    store = getattr(retriever, "__dict__", {}).get("vectorstore")
    return store if isinstance(store, VectorStore) else None


def overrides_method(component: object, name: str) -> bool:
    """Whether the class of `component` replaces LangChain's default for the method `name`."""
    method = getattr(type(component), name, None)
    return method is not None and method.__module__ not in _BASE_MODULES


def get_parameter_names(function: Any) -> frozenset[str]:
    """Return the keyword arguments that the signature of `function` names, after its first argument."""
    while isinstance(function, partial):
        function = function.func
    if not inspect.isroutine(function):
        function = function.__call__
    return _read_parameter_names(
        getattr(function, "__func__", function), 2 if inspect.ismethod(function) else 1
    )


@lru_cache(maxsize=1024)
def _read_parameter_names(function: Any, skipped_count: int) -> frozenset[str]:
    try:
        parameters = list(inspect.signature(function, annotation_format=Format.STRING).parameters.values())[
            skipped_count:
        ]
    except ValueError:  # a built-in with no signature
        return frozenset()
    names = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    return frozenset(names - {"run_manager", "config"})


def iter_leaves(runnable: Runnable[Any, Any]) -> Iterator[Runnable[Any, Any]]:
    """Yield the Runnables that do the work, without the wrappers around them."""
    for node in iter_nodes(runnable):
        if not _list_children(node):
            yield node


def unwrap_bindings(runnable: Runnable[Any, Any]) -> Runnable[Any, Any]:
    """Return the Runnable inside any bindings, retries and configurable fields."""
    while isinstance(runnable, RunnableBindingBase | RunnableConfigurableFields):
        [runnable] = _list_children(runnable)
    return runnable


def has_fallbacks(runnable: Runnable[Any, Any]) -> bool:
    return any(isinstance(node, RunnableWithFallbacks) for node in iter_nodes(runnable))


def is_async(runnable: Runnable[Any, Any]) -> bool:
    """Whether `ainvoke` does better than a thread: the default executor is smaller than one fan-out."""
    leaves = list(iter_leaves(runnable))
    return any(map(_is_async_leaf, leaves)) and not any(map(_requires_sync_calls, leaves))


def is_async_only(runnable: Runnable[Any, Any]) -> bool:
    return any(map(_is_async_only_leaf, iter_leaves(runnable)))


def has_single_connection(runnable: Runnable[Any, Any]) -> bool:
    """Whether `runnable` searches a store that fails under concurrent searches."""
    stores = map(get_vector_store, iter_leaves(runnable))
    return any(is_instance_of(store, _SINGLE_CONNECTION_STORES) for store in stores)


def iter_nodes(runnable: Runnable[Any, Any]) -> Iterator[Runnable[Any, Any]]:
    yield runnable
    for child in _list_children(runnable):
        yield from iter_nodes(child)


def _list_children(runnable: Runnable[Any, Any]) -> list[Runnable[Any, Any]]:
    match runnable:
        case DynamicRunnable():
            return [runnable.default]
        case RunnableBindingBase():
            return [runnable.bound]
        case RunnableWithFallbacks():
            return list(runnable.runnables)
        case RunnableSequence():
            return runnable.steps
    children = getattr(runnable, field) if (field := get_child_field(runnable)) else []
    return children if isinstance(children, list) else [children]


def _is_async_leaf(leaf: Runnable[Any, Any]) -> bool:
    match leaf:
        case RunnableLambda():
            return hasattr(leaf, "afunc")
        case BaseRetriever():
            store = get_vector_store(leaf)
            if store is not None and type(leaf).__module__.startswith("langchain"):
                return overrides_method(store, "asimilarity_search")
            return overrides_method(leaf, "_aget_relevant_documents")
        case BaseChatModel() | BaseLLM():
            can_stream = overrides_method(leaf, "_stream") or overrides_method(leaf, "_astream")
            if can_stream and getattr(leaf, "disable_streaming", False) is not True:
                return overrides_method(leaf, "_astream")
            return overrides_method(leaf, "_agenerate") or overrides_method(leaf, "_acall")
    return type(leaf).ainvoke is not Runnable.ainvoke


def _requires_sync_calls(leaf: Runnable[Any, Any]) -> bool:
    store = get_vector_store(leaf)
    # PGVector has one engine, which is sync or async.
    return getattr(store, "async_mode", None) is False or is_instance_of(
        store, _SYNC_STORES | _SINGLE_CONNECTION_STORES
    )


def _is_async_only_leaf(leaf: Runnable[Any, Any]) -> bool:
    if isinstance(leaf, RunnableLambda):
        return not hasattr(leaf, "func")
    store = get_vector_store(leaf)
    return getattr(store, "async_mode", None) is True or is_instance_of(store, _ASYNC_ONLY_STORES)
