"""Wraps a LangChain retriever, vector store or Runnable as a fanfuse retriever."""

import sqlite3
import threading
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from langchain_core.runnables import Runnable
from langchain_core.vectorstores import VectorStore

from fanfuse.adapters.results import forward_nested_problems
from fanfuse.adapters.wrapper import ComponentWrapper
from fanfuse.errors import ConfigError
from fanfuse.filters import Filter
from fanfuse.langchain.callbacks import close_cancelled_runs
from fanfuse.langchain.composition import AnyRunnable, Enclosure, replace_retrievers
from fanfuse.langchain.convert import to_passage
from fanfuse.langchain.runnables import has_single_connection, is_async, is_async_only
from fanfuse.langchain.targets import SearchTarget, VectorStoreTarget, get_directly_searched_store
from fanfuse.langchain.translators.base import FilterTranslator
from fanfuse.langchain.translators.registry import TranslatorCache
from fanfuse.types import Retriever

_NO_ENCLOSURE = Enclosure()
_single_connection_lock = threading.Lock()  # one for all such stores, as several may share a connection


def as_retriever(retriever: Any) -> Retriever:
    if not isinstance(retriever, Runnable | VectorStore):
        raise ConfigError(f"A {type(retriever).__name__} is not a retriever, a vector store or a Runnable.")
    return _RetrieverWrapper(retriever)


class _RetrieverWrapper(ComponentWrapper):
    """Implements the pushdown protocol of `fanfuse.search.filtering`. The user's objects are only copied."""

    def __init__(self, retriever: AnyRunnable | VectorStore) -> None:
        runnable = self._runnable = (
            retriever.as_retriever() if isinstance(retriever, VectorStore) else retriever
        )
        self._bare_target: SearchTarget | None = None
        self._translators = TranslatorCache()
        self._has_single_connection = has_single_connection(runnable)
        super().__init__(retriever, is_async=is_async(runnable), is_async_only=is_async_only(runnable))

    def __call__(self, query: str, k: int, where: Any = None, **options: Any) -> Any:
        if self._is_async_only:
            return self._acall(query, k, where, **options)
        for translator in self._list_stale_translators(where):
            translator.refresh_schema()
        runnable = self._build_runnable(k, where, options)
        try:
            with (
                _single_connection_lock if self._has_single_connection else nullcontext(),
                forward_nested_problems(),
            ):
                return _to_passages(runnable.invoke(query))
        except NotImplementedError:
            if not hasattr(self, "acall"):
                raise
            return self._acall(query, k, where, **options)
        except sqlite3.ProgrammingError as error:
            if "same thread" not in str(error):
                raise
            raise ConfigError(
                "The store's SQLite connection works only in the thread that opened it, and searches run in "
                "worker threads. Open it with sqlite3.connect(..., check_same_thread=False)."
            ) from error

    async def _acall(self, query: str, k: int, where: Any = None, **options: Any) -> Any:
        for translator in self._list_stale_translators(where):
            await translator.arefresh_schema()
        runnable = self._build_runnable(k, where, options)
        async with close_cancelled_runs(None) as config:
            with forward_nested_problems():
                return _to_passages(await runnable.ainvoke(query, config))

    @property
    def accepts_feedback(self) -> bool:
        """A feedback query quotes a passage, so it may go only to the store that returned the passage."""
        first, *others = self._list_targets()
        return first.accepts_feedback and not others

    @property
    def has_fixed_depth(self) -> bool:
        return not all(target.returns_requested_depth for target in self._list_targets())

    def can_push_down(self, where: Filter) -> bool:
        return all(target.can_push_down(where) for target in self._list_targets())

    def check_options(self, options: Mapping[str, Any]) -> None:
        for target in self._list_targets():
            target.check_options(options)

    def list_native_filters(self, options: Mapping[str, Any]) -> list[Any]:
        """Return the filters that every inner retriever has: a result may come from any of them."""
        first, *others = (target.list_native_filters(options) for target in self._list_targets())
        return [native for native in first if all(native in filters for filters in others)]

    def _build_runnable(self, k: int, where: Any, options: Mapping[str, Any]) -> AnyRunnable:
        if not isinstance(where, Filter | None):  # the store's own argument, from `options`
            where, options = None, {**options, "where": where}
        return replace_retrievers(
            self._runnable,
            lambda leaf, enclosure: self._create_target(leaf, enclosure).build_runnable(k, where, options),
            _NO_ENCLOSURE,
        )

    def _list_targets(self) -> list[SearchTarget]:
        targets = []

        def collect_target(leaf: AnyRunnable, enclosure: Enclosure) -> AnyRunnable:
            targets.append(self._create_target(leaf, enclosure))
            return leaf

        replace_retrievers(self._runnable, collect_target, _NO_ENCLOSURE)
        return targets

    def _create_target(self, leaf: AnyRunnable, enclosure: Enclosure) -> SearchTarget:
        if (store := get_directly_searched_store(leaf)) is not None:
            return VectorStoreTarget(leaf, enclosure, self._translators.get_translator(store))
        if enclosure is not _NO_ENCLOSURE:
            return SearchTarget(leaf, enclosure)
        if self._bare_target is None:
            self._bare_target = SearchTarget(leaf, enclosure)
        return self._bare_target

    def _list_stale_translators(self, where: Any) -> list[FilterTranslator]:
        if not isinstance(where, Filter):
            return []
        translators = (target.translator for target in self._list_targets())
        return [translator for translator in translators if translator and translator.has_stale_schema(where)]


def _to_passages(results: Any) -> Any:
    return list(map(to_passage, results)) if isinstance(results, list | tuple) else results
