"""Translators for the stores that take a Python function: `InMemoryVectorStore` and FAISS."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

from fanfuse.errors import ConfigError
from fanfuse.filters import Filter
from fanfuse.langchain.compat import get_faiss_predicate_factory
from fanfuse.langchain.translators.base import FilterTranslator, Translation

_DEPTH_GROWTH_FACTOR = 8


class InMemoryTranslator(FilterTranslator):
    def translate(self, where: Filter) -> Translation:
        return Translation(lambda document: where.matches(document.metadata), True)

    def intersect(self, first: Any, second: Any) -> Any:
        if not (callable(first) and callable(second)):
            raise ConfigError("InMemoryVectorStore takes a function as its filter. Pass a dict as where=.")
        return lambda document: first(document) and second(document)


class FAISSTranslator(FilterTranslator):
    extra_options = ("score_threshold",)

    def translate(self, where: Filter) -> Translation:
        return Translation(where.matches, True)

    def intersect(self, first: Any, second: Any) -> Any:
        matches_first, matches_second = self._to_predicate(first), self._to_predicate(second)
        return lambda metadata: matches_first(metadata) and matches_second(metadata)

    def prepare_search(self, search_type: str, arguments: dict[str, Any]) -> Any:
        """FAISS filters only its top `fetch_k`, so a copy of the store searches a filtered index instead."""
        if not (native := arguments.pop("filter", None)):
            return self.store
        store = copy(self.store)
        store.index = _FilteredIndex(self.store, self._to_predicate(native))
        return store

    def _to_predicate(self, native: Any) -> Callable[[Any], Any]:
        if callable(native):
            return native  # type: ignore[no-any-return]
        create_predicate = get_faiss_predicate_factory(self.store)
        if create_predicate is None or not isinstance(native, Mapping):
            raise ConfigError(
                f"Cannot apply the FAISS filter {native!r:.80}. Pass a function, or use where=."
            )
        # One predicate for each key: FAISS ignores the keys beside `$and`, `$or` and `$not`.
        predicates = [create_predicate({key: value}) for key, value in native.items()]
        return lambda metadata: all(matches(metadata) for matches in predicates)


class _FilteredIndex:
    """A view of a FAISS index that searches deeper until it has `k` matching vectors or has seen all."""

    def __init__(self, store: Any, matches: Callable[[Any], Any]) -> None:
        self._store = store
        self._matches = matches

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store.index, name)

    def search(self, vectors: Any, k: int) -> tuple[Any, Any]:
        store, depth = self._store, k
        while True:
            depth = max(1, min(depth * _DEPTH_GROWTH_FACTOR, store.index.ntotal))
            scores, rows = store.index.search(vectors, depth)
            columns = []
            for column, row in enumerate(rows[0].tolist()):
                if row != -1 and self._matches(
                    store.docstore.search(store.index_to_docstore_id[row]).metadata
                ):
                    columns.append(column)
                    if len(columns) == k:
                        break
            if len(columns) == k or depth >= store.index.ntotal:
                return scores[:, columns], rows[:, columns]
