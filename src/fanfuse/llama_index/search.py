"""Wraps a LlamaIndex retriever or index as a fanfuse retriever.

LlamaIndex takes no depth or filter per call, so each search runs on a shallow copy that has them set.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.indices.base import BaseIndex
from llama_index.core.retrievers import AutoMergingRetriever, VectorIndexRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode

from fanfuse.adapters.results import forward_nested_problems
from fanfuse.errors import ConfigError
from fanfuse.filters import Filter
from fanfuse.llama_index import compat
from fanfuse.llama_index.concurrency import (
    BlockingCall,
    is_async_retriever,
    list_inner_retrievers,
    overrides_method,
    trap_blocking_calls,
)
from fanfuse.llama_index.convert import to_passages
from fanfuse.llama_index.native_filters import (
    evaluate_filters,
    intersect_metadata_filters,
    parse_native_filters,
)
from fanfuse.llama_index.neighbors import NeighborPair, fetch_neighbors
from fanfuse.llama_index.pushdown import create_pushdown, has_linked_retrievers, is_bm25_retriever
from fanfuse.types import Passage, Retriever

current_bundle: ContextVar[QueryBundle | None] = ContextVar("fanfuse_query_bundle", default=None)
"""The caller's bundle. Its embedding, embedding strings and image belong to the question alone."""

_REJECTED_FILTER_ERRORS = (NotImplementedError, ValueError, TypeError, LookupError, AttributeError)


def as_retriever(retriever: Any) -> Retriever:
    if isinstance(retriever, BaseIndex):
        retriever = retriever.as_retriever()
    if not isinstance(retriever, BaseRetriever):
        raise ConfigError(f"A {type(retriever).__name__} is not a retriever or an index.")
    is_fanout = hasattr(type(retriever), "get_fanout_request")
    return _NestedFanoutWrapper(retriever) if is_fanout else _RetrieverWrapper(retriever)


class _NestedFanoutWrapper:
    """A `FanoutRetriever` intersects the filters with its own, and checks the options of its retrievers."""

    accepts_feedback = False

    def __init__(self, retriever: Any) -> None:
        self.wrapped = retriever

    def __call__(self, query: str, k: int, *, where: Filter | None = None, **options: Any) -> list[Passage]:
        with forward_nested_problems():
            return to_passages(self._bind_request(k, where, options).retrieve(_create_bundle(query)))

    async def acall(
        self, query: str, k: int, *, where: Filter | None = None, **options: Any
    ) -> list[Passage]:
        with forward_nested_problems():
            return to_passages(await self._bind_request(k, where, options).aretrieve(_create_bundle(query)))

    def _bind_request(self, k: int, where: Filter | None, options: Mapping[str, Any]) -> Any:
        given = {name: value for name, value in options.items() if value is not None}
        return self.wrapped.for_request(top_k=k, where=where, options=given)


class _RetrieverWrapper:
    acall: Callable[..., Any]
    """Set only if the retriever is async. The core runs any other in a thread."""

    def __init__(self, retriever: BaseRetriever) -> None:
        self.wrapped = retriever
        self._pushdown = create_pushdown(retriever)
        self._parts = compat.get_vector_parts(retriever)
        self._is_bm25 = is_bm25_retriever(retriever)
        self._is_non_blocking = self._parts is not None
        self._is_single_store = _is_single_store(retriever)
        self.accepts_feedback = getattr(retriever, "accepts_feedback", self._is_single_store)
        self._depth_attributes = compat.list_depth_attributes(retriever)
        self._merged_retriever = compat.get_merged_retriever(retriever)
        # A composite may return fewer nodes than it was asked for, although its stores have more.
        self.has_fixed_depth = not self._depth_attributes or bool(list_inner_retrievers(retriever))
        if self._parts and self._is_single_store and not self._pushdown.find_store_filter():
            self.fetch_neighbors = self._fetch_neighbors
        if is_async_retriever(retriever):
            may_block = self._parts and not compat.has_async_client(self._parts.embed_model)
            self.acall = self._embed_in_thread if may_block else self._acall

    def __call__(
        self, query: str, k: int, *, where: Filter | None = None, **options: Any
    ) -> list[Passage] | Awaitable[list[Passage]]:
        try:
            return self._search(partial(_retrieve_nodes, query), k, where, options)
        except NotImplementedError:
            if not overrides_method(self.wrapped, BaseRetriever, "_aretrieve"):
                raise
            return self._acall(query, k, where=where, **options)

    async def _acall(self, query: str, k: int, *, where: Filter | None = None, **options: Any) -> Any:
        try:
            return await self._asearch(_create_bundle(query), k, where, options)
        except BlockingCall:
            return self._search_in_thread(query, k, where, options)

    def _embed_in_thread(self, query: str, k: int, *, where: Filter | None = None, **options: Any) -> Any:
        """The core runs this in a thread, and awaits its result on the event loop."""
        bundle, parts = _create_bundle(query), self._parts
        assert parts is not None
        is_dense = parts.store.is_embedding_query and parts.query_mode not in ("text_search", "sparse")
        if is_dense and self._is_single_store and bundle.embedding is None and bundle.embedding_strs:
            with suppress(NotImplementedError):
                bundle.embedding = parts.embed_model.get_agg_embedding_from_queries(bundle.embedding_strs)
        return self._asearch(bundle, k, where, options)

    def check_options(self, options: Mapping[str, Any]) -> None:
        self._pushdown.apply_options(options)

    def can_push_down(self, where: Filter) -> bool:
        return self._pushdown.can_push_down(where)

    def list_native_filters(self, options: Mapping[str, Any]) -> list[Callable[[Mapping[str, Any]], bool]]:
        checks = [(parse_native_filters(options), self._is_single_store and self._pushdown.is_tested)]
        if self._is_single_store and not self._merged_retriever and not self.wrapped.object_map:
            checks.append((self._pushdown.get_built_in_filters(), True))
        return [_build_predicate(filters, trusts_store) for filters, trusts_store in checks if filters]

    def _fetch_neighbors(
        self, passages: Sequence[Passage], *, where: Filter | None = None, **options: Any
    ) -> list[NeighborPair]:
        """The core checks each neighbour against `where`."""
        assert self._parts is not None
        filters = intersect_metadata_filters(
            self._pushdown.get_built_in_filters(), parse_native_filters(options)
        )
        return fetch_neighbors(passages, self._parts, filters)

    def _search(
        self, retrieve: Callable[[Any], Any], k: int, where: Filter | None, options: Mapping[str, Any]
    ) -> list[Passage]:
        for retriever, errors in self._list_attempts(k, where, options):
            try:
                if nodes := retrieve(retriever):
                    return self._to_passages(nodes)
            except errors as error:
                _raise_unless_empty_result(error)
        return []

    async def _asearch(
        self, bundle: QueryBundle, k: int, where: Filter | None, options: Mapping[str, Any]
    ) -> list[Passage]:
        for retriever, errors in self._list_attempts(k, where, options):
            try:
                if not self._is_non_blocking:
                    retriever = trap_blocking_calls(retriever)
                nodes = await _aretrieve_nodes(bundle, retriever)
                self._is_non_blocking = True
                if nodes:
                    return self._to_passages(nodes)
            except errors as error:
                _raise_unless_empty_result(error)
        return []

    def _search_in_thread(
        self, query: str, k: int, where: Filter | None, options: Mapping[str, Any]
    ) -> Iterator[Passage]:
        """The core reads a generator in a thread. `_aretrieve` still runs, as it may add to `_retrieve`."""
        yield from self._search(lambda r: asyncio.run(r.aretrieve(_create_bundle(query))), k, where, options)

    def _list_attempts(
        self, k: int, where: Filter | None, options: Mapping[str, Any]
    ) -> list[tuple[Any, tuple[type[Exception], ...]]]:
        """The copies to search until one has results, each with the errors that lead to the next.

        An untested store that rejects `where` or finds nothing may have misread it, so it is searched again.
        """
        changes = self._get_depth_changes(k)
        if options:
            changes |= self._pushdown.apply_options(options)
        base = compat.copy_with_attributes(self.wrapped, changes) if changes else self.wrapped
        if where is None or not (pushed := self._pushdown.apply_where(where, changes)[0]):
            return [(base, (Warning,))]
        filtered = compat.copy_with_attributes(base, pushed)
        if self._pushdown.is_tested:
            return [(filtered, (Warning,))]
        return [(filtered, (Warning, *_REJECTED_FILTER_ERRORS)), (base, (Warning,))]

    def _get_depth_changes(self, k: int) -> dict[str, Any]:
        retriever: Any = self.wrapped
        if inner := self._merged_retriever:
            k = _clamp_depth(inner, k)
            inner = compat.copy_with_attributes(inner, dict.fromkeys(compat.list_depth_attributes(inner), k))
            return {compat.MERGED_RETRIEVER_ATTRIBUTE: inner}
        k = _clamp_depth(retriever, k)
        return {name: k for name in self._depth_attributes if getattr(retriever, name) != k}

    def _to_passages(self, nodes: list[NodeWithScore]) -> list[Passage]:
        # BM25Retriever pads its list with nodes that score zero, including those that it filtered out.
        return to_passages([node for node in nodes if node.score] if self._is_bm25 else nodes)


def _retrieve_nodes(query: str, retriever: BaseRetriever) -> Any:
    bundle = _create_bundle(query)
    if (method := compat.find_direct_method(retriever, "_retrieve")) is None:
        return retriever.retrieve(bundle)
    nodes = method(bundle)
    return (
        nodes
        if _are_text_nodes(nodes)
        else compat.expand_index_nodes(retriever, bundle, nodes, is_async=False)
    )


async def _aretrieve_nodes(bundle: QueryBundle, retriever: BaseRetriever) -> Any:
    if (method := compat.find_direct_method(retriever, "_aretrieve")) is None:
        return await retriever.aretrieve(bundle)
    if _are_text_nodes(nodes := await method(bundle)):
        return nodes
    return await compat.expand_index_nodes(retriever, bundle, nodes, is_async=True)


def _are_text_nodes(nodes: list[NodeWithScore]) -> bool:
    return {type(scored.node) for scored in nodes} <= {TextNode}


def _clamp_depth(retriever: Any, k: int) -> int:
    """`BM25Retriever` fails if `k` exceeds its corpus."""
    return min(k, int(retriever.bm25.scores["num_docs"])) if is_bm25_retriever(retriever) else k


def _is_single_store(retriever: BaseRetriever) -> bool:
    """Whether the retriever is known to send its query to one store, and to return only what that gives."""
    if has_linked_retrievers(retriever):
        return False
    if inner := compat.get_merged_retriever(retriever):
        return type(retriever) is AutoMergingRetriever and _is_single_store(inner)
    if isinstance(retriever, VectorIndexRetriever):
        methods = ("retrieve", "aretrieve", "_retrieve", "_aretrieve")
        return not any(overrides_method(retriever, VectorIndexRetriever, name) for name in methods)
    return is_bm25_retriever(retriever) and type(retriever).__module__.startswith("llama_index.")


def _build_predicate(filters: Any, trusts_store: bool) -> Callable[[Mapping[str, Any]], bool]:
    return lambda metadata: evaluate_filters(filters, metadata, trusts_store=trusts_store) is not False


def _raise_unless_empty_result(error: Exception) -> None:
    """LanceDB's integration raises a `Warning` when nothing matches."""
    if isinstance(error, Warning) and "results are empty" not in str(error):
        raise error


def _create_bundle(query: str) -> QueryBundle:
    """Always a new one, because a vector retriever writes its embedding into the bundle."""
    original = current_bundle.get()
    return replace(original) if original and original.query_str.strip() == query else QueryBundle(query)
