"""The attributes that make a copy of a LlamaIndex retriever apply a filter."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.schema import BaseNode, NodeWithScore
from llama_index.core.vector_stores import SimpleVectorStore
from llama_index.core.vector_stores.types import MetadataFilter, MetadataFilters

from fanfuse.errors import ConfigError
from fanfuse.filters import Filter
from fanfuse.llama_index import compat
from fanfuse.llama_index.convert import get_node_metadata
from fanfuse.llama_index.filter_translators import (
    OVERWRITTEN_FIELDS,
    find_dialect,
    find_registered_translator,
)
from fanfuse.llama_index.native_filters import (
    evaluate_filters,
    intersect_metadata_filters,
    parse_native_filters,
)

_MAX_CACHED_MASKS = 8


def has_linked_retrievers(retriever: BaseRetriever) -> bool:
    """Whether its index nodes lead to other retrievers or engines, which no filter reaches."""
    targets = getattr(retriever, "object_map", {}).values()
    return not all(isinstance(target, BaseNode | NodeWithScore) for target in targets)


def create_pushdown(retriever: BaseRetriever) -> Pushdown:
    parts = compat.get_vector_parts(retriever)
    if parts and isinstance(parts.store, SimpleVectorStore):
        return _SimpleStorePushdown(retriever)
    return _BM25Pushdown(retriever) if is_bm25_retriever(retriever) else Pushdown(retriever)


def is_bm25_retriever(retriever: BaseRetriever) -> bool:
    return hasattr(retriever, "bm25") and hasattr(retriever, "corpus_weight_mask")


class Pushdown:
    """Sets the retriever's `MetadataFilters`, intersected with those that it was built with."""

    def __init__(self, retriever: BaseRetriever) -> None:
        self._retriever: Any = retriever
        self._attribute = compat.find_filter_attribute(retriever)
        parts = compat.get_vector_parts(retriever)
        self._store: Any = parts.store if parts else retriever
        self._dialect = find_dialect(self._store)

    @property
    def is_tested(self) -> bool:
        """Whether the store is known to evaluate what it is sent."""
        return self._dialect.is_tested or bool(find_registered_translator(self._store))

    def get_built_in_filters(self) -> MetadataFilters | None:
        return getattr(self._retriever, self._attribute) if self._attribute else None

    def apply_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the attributes that apply the native filters in `options`, or raise `ConfigError`."""
        filters = parse_native_filters(options, is_sql=self.is_tested and self._dialect.interpolates_sql)
        if filters is None:
            return {}
        if has_linked_retrievers(self._retriever):
            raise ConfigError("its index nodes lead to other retrievers or engines. Use where= instead.")
        return self._apply_native_filters(filters)

    def can_push_down(self, where: Filter) -> bool:
        return self.apply_where(where, {})[1]

    def apply_where(self, where: Filter, changes: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
        """Return the attributes that add `where` to `changes`, and whether they express it exactly."""
        if (
            self._attribute is None
            or self.find_store_filter()
            or getattr(self._retriever, "object_map", None)
        ):
            return {}, False
        if translator := find_registered_translator(self._store):
            term = translator(where)
            is_exact = term is not None
        else:
            term, is_exact = self._dialect.translate(where, self._store)
        if term is None:
            return {}, False
        filters = intersect_metadata_filters(
            changes.get(self._attribute) or self.get_built_in_filters(),
            MetadataFilters(filters=[term]) if isinstance(term, MetadataFilter) else term,
        )
        is_nested = filters and any(isinstance(term, MetadataFilters) for term in filters.filters)
        if is_nested and not (translator or self._dialect.can_nest):
            return {}, False
        return {self._attribute: filters}, is_exact

    def find_store_filter(self) -> str | None:
        """A filter in `vector_store_kwargs`, such as `where`, which would override `MetadataFilters`."""
        parts = compat.get_vector_parts(self._retriever)
        names = parts.store_kwargs if parts else ()
        return next((n for n in names if any(word in n for word in ("filter", "where", "expr"))), None)

    def _apply_native_filters(self, filters: MetadataFilters) -> dict[str, Any]:
        if self._attribute is None:
            raise ConfigError("it has no `filters` attribute. Use where= instead.")
        if not self._dialect.has_filters:
            raise ConfigError(f"its {type(self._store).__name__} has no filters. Use where= instead.")
        if name := self.find_store_filter():
            raise ConfigError(
                f"it was built with its own {name!r}, which overrides them. Use where= instead."
            )
        return {self._attribute: intersect_metadata_filters(self.get_built_in_filters(), filters)}


class _SimpleStorePushdown(Pushdown):
    """The default store cannot nest filters or look inside lists, so it is given the matching node ids."""

    def __init__(self, retriever: BaseRetriever) -> None:
        super().__init__(retriever)
        self._node_metadata: dict[str, tuple[object, Mapping[str, Any]]] = {}

    def can_push_down(self, where: Filter) -> bool:
        return super().can_push_down(where) if self._is_overridden() else not self._retriever.object_map

    def apply_where(self, where: Filter, changes: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
        parts = compat.get_vector_parts(self._retriever)
        if parts is None or self._is_overridden() or self._retriever.object_map:
            return super().apply_where(where, changes)
        records = self._store.data.metadata_dict
        fields = {comparison.field for comparison in where.list_comparisons()}
        needs_node = not records or not fields.isdisjoint((*OVERWRITTEN_FIELDS, "ref_doc_id"))
        read_metadata = partial(self._read_node_metadata, parts.docstore) if needs_node else records.get
        node_ids = list(self._store.data.embedding_dict) if parts.node_ids is None else parts.node_ids
        matching = [node_id for node_id in node_ids if where.matches(read_metadata(node_id) or {})]
        return {compat.NODE_IDS_ATTRIBUTE: matching}, True

    def _is_overridden(self) -> bool:
        return find_registered_translator(self._store) is not None

    def _read_node_metadata(self, docstore: Any, node_id: str) -> Mapping[str, Any]:
        """Deserialising a node is slow, so it is cached until the store's entry for it is replaced."""
        version = self._store.data.embedding_dict.get(node_id), self._store.data.metadata_dict.get(node_id)
        cached: Any = self._node_metadata.get(node_id)
        if cached is None or cached[0][0] is not version[0] or cached[0][1] is not version[1]:
            node = docstore.get_node(node_id, raise_error=False)
            cached = self._node_metadata[node_id] = version, get_node_metadata(node) if node else {}
        return cached[1]  # type: ignore[no-any-return]


class _BM25Pushdown(Pushdown):
    """`BM25Retriever` takes a native filter as a mask over its corpus."""

    def __init__(self, retriever: BaseRetriever) -> None:
        super().__init__(retriever)
        self._masks: dict[str, tuple[Any, Any, list[float]]] = {}

    def _apply_native_filters(self, filters: MetadataFilters) -> dict[str, Any]:
        corpus, built_in = self._retriever.corpus, self._retriever.corpus_weight_mask
        if (method := self._retriever.bm25.method) in ("bm25l", "bm25+"):
            raise ConfigError(f"{method} gives a score to nodes that are filtered out. Use where= instead.")
        key = filters.model_dump_json()
        cached = self._masks.get(key)
        if cached is None or cached[0] is not corpus or cached[1] is not built_in:
            weighted = zip(built_in or [1] * len(corpus), corpus, strict=True)
            mask = [weight * bool(evaluate_filters(filters, record)) for weight, record in weighted]
            if len(self._masks) >= _MAX_CACHED_MASKS:
                self._masks.clear()
            cached = self._masks[key] = (corpus, built_in, mask)
        return {"corpus_weight_mask": cached[2]}
