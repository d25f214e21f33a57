"""Every use of LlamaIndex's private attributes, with the behaviour that applies if one disappears.

LlamaIndex has no public way to set a retriever's depth or filter for one call, to read its store, or to turn
off an LLM's retries or unused spans. The contract tests are in tests/llama_index_adapter/test_compat.py.
"""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.instrumentation import DispatcherSpanMixin, get_dispatcher  # type: ignore[attr-defined]
from llama_index.core.instrumentation.event_handlers import NullEventHandler
from llama_index.core.instrumentation.span_handlers import NullSpanHandler
from llama_index.core.retrievers import AutoMergingRetriever, VectorIndexRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle
from llama_index.core.vector_stores.types import MetadataFilters

_DEPTH_NAMES = ("similarity_top_k", "_similarity_top_k", "top_k", "_top_k", "_sparse_top_k", "_hybrid_top_k")
_ENTRY_POINTS = frozenset(
    {"retrieve", "aretrieve", "_handle_recursive_retrieval", "_ahandle_recursive_retrieval"}
)
_NULL_HANDLERS = frozenset({NullEventHandler, NullSpanHandler})
NODE_IDS_ATTRIBUTE = "_node_ids"
MERGED_RETRIEVER_ATTRIBUTE = "_vector_retriever"


@dataclass(frozen=True, slots=True)
class VectorParts:
    """What a `VectorIndexRetriever` searches with."""

    store: Any
    store_kwargs: Mapping[str, Any]
    docstore: Any
    embed_model: Any
    query_mode: Any
    node_ids: list[str] | None


def get_vector_parts(retriever: BaseRetriever) -> VectorParts | None:
    """With None, the retriever is handled like one of an unknown class."""
    names = ("_vector_store", "_kwargs", "_docstore", "_embed_model", "_vector_store_query_mode")
    try:
        values = [vars(retriever)[name] for name in (*names, NODE_IDS_ATTRIBUTE)]
    except KeyError:
        return None
    return VectorParts(*values) if isinstance(retriever, VectorIndexRetriever) else None


def get_merged_retriever(retriever: BaseRetriever) -> BaseRetriever | None:
    """The retriever inside an `AutoMergingRetriever`. With None, its depth stays as it was built."""
    is_merging = isinstance(retriever, AutoMergingRetriever)
    return getattr(retriever, MERGED_RETRIEVER_ATTRIBUTE, None) if is_merging else None


def list_depth_attributes(retriever: BaseRetriever) -> list[str]:
    """With none, the depth stays as it was built, and post-filtering reports the loss of recall."""
    return [name for name in _DEPTH_NAMES if type(vars(retriever).get(name)) is int]


def find_filter_attribute(retriever: BaseRetriever) -> str | None:
    """With None, `where` is post-filtered and a native filter is an error."""
    attributes = vars(retriever)
    names = ("_filters", "filters")
    return next((n for n in names if isinstance(attributes.get(n, False), MetadataFilters | None)), None)


def copy_with_attributes(component: Any, changes: Mapping[str, Any]) -> Any:
    copied = copy(component)
    vars(copied).update(changes)
    return copied


def can_skip_instrumentation(component: Any) -> bool:
    """Whether no handler would get the component's spans and events, which cost as much CPU as fusion."""
    manager = getattr(component, "callback_manager", None)
    if manager is None or manager.handlers:
        return False
    component_class: type = type(component)
    for dispatcher in _list_dispatchers(component_class):
        if not _NULL_HANDLERS.issuperset(map(type, dispatcher.event_handlers + dispatcher.span_handlers)):
            return False
    return True


def find_direct_method(retriever: BaseRetriever, name: str) -> Callable[[QueryBundle], Any] | None:
    """Return `_retrieve` or `_aretrieve` without its span, or None if the public method must be called."""
    is_standard = _has_default_entry_points(type(retriever))
    if not (
        is_standard and _ENTRY_POINTS.isdisjoint(vars(retriever)) and can_skip_instrumentation(retriever)
    ):
        return None
    method: Callable[[QueryBundle], Any] = getattr(retriever, name)
    return strip_span(method)


def strip_span[F: Callable[..., Any]](method: F) -> F:
    """Return the bound method inside `dispatcher.span`. A user's own decorator stays on."""
    decorator = getattr(getattr(method, "_self_wrapper", None), "__qualname__", "")
    return method.__wrapped__ if decorator.startswith("Dispatcher.span") else method  # type: ignore[attr-defined]


@lru_cache(256)
def _has_default_entry_points(retriever_class: type) -> bool:
    others = (base for base in retriever_class.__mro__ if base is not BaseRetriever)
    return vars(BaseRetriever).keys() >= _ENTRY_POINTS and all(
        _ENTRY_POINTS.isdisjoint(vars(b)) for b in others
    )


@lru_cache(256)
def _list_dispatchers(component_class: type) -> list[Any]:
    """Each module has a dispatcher, which passes everything on to its parents."""
    dispatchers = {"root": get_dispatcher()}
    for base in (base for base in component_class.__mro__ if issubclass(base, DispatcherSpanMixin)):
        dispatcher = get_dispatcher(base.__module__)
        while dispatcher.name not in dispatchers:
            dispatchers[dispatcher.name] = dispatcher
            dispatcher = dispatcher.parent
    return list(dispatchers.values())


def expand_index_nodes(
    retriever: Any, bundle: QueryBundle, nodes: list[NodeWithScore], *, is_async: bool
) -> Any:
    """The step that the public methods run after a direct method."""
    expand = retriever._ahandle_recursive_retrieval if is_async else retriever._handle_recursive_retrieval
    return expand(bundle, nodes)


def has_async_client(component: Any) -> bool:
    """Whether an embedding model or LLM is built on an SDK's async client. With False, it may block."""
    return hasattr(component, "_aclient") or hasattr(component, "_async_client")


def lacks_async_client(store: Any) -> bool:
    """Qdrant overrides `aquery`, but that fails unless the store was given an async client."""
    return getattr(store, "_aclient", True) is None


def get_lancedb_column_prefix(store: Any, field: str) -> str:
    """LanceDB's integration adds "metadata." only to the keys of the first node that it stored."""
    keys = getattr(store, "_metadata_keys", None)
    return "" if keys is None or field in keys else "metadata."


def is_openai_llm(llm: Any) -> bool:
    """Whether it is LlamaIndex's OpenAI class, which may not be installed, or a subclass."""
    return any(base.__module__ == "llama_index.llms.openai.base" for base in type(llm).__mro__)


def disable_retries(llm: Any, *, is_async: bool) -> Any:
    """A copy that shares the connections, in which neither the model nor its SDK's client retries.

    If the client is not found, the model keeps its retries.
    """
    if not getattr(llm, "max_retries", 0):
        return llm
    name = "_aclient" if is_async else "_client"
    get_client = getattr(llm, f"_get{name}", None) if getattr(llm, "reuse_client", False) else None
    client: Any = get_client() if get_client else getattr(llm, name, None)
    if not (is_openai_llm(llm) or hasattr(client, "with_options")):
        return llm
    copied = llm.model_copy(update={"max_retries": 0})
    if client is not None:
        setattr(copied, name, client.with_options(max_retries=0))
    return copied
