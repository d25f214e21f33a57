"""Collects queries from the query sources as their inputs become ready, and submits them."""

from collections.abc import Sequence
from contextlib import suppress

from fanfuse.errors import ConfigError
from fanfuse.search.executor import SearchExecutor
from fanfuse.search.protocols import QuerySource
from fanfuse.search.state import Pending, SearchState
from fanfuse.settings import check_retriever_names
from fanfuse.types import Query


class QueryScheduler:
    def __init__(self, state: SearchState, executor: SearchExecutor, sources: Sequence[QuerySource]) -> None:
        self._state = state
        self._executor = executor
        self._sources = sources
        self._completed: dict[int, list[Query]] = {}

    def submit_ready_queries(self) -> list[Query]:
        """Submit every query that is known so far, and return them in the order of their sources."""
        queries: list[Query] = []
        for index, source in enumerate(self._sources):
            if (proposed := self._completed.get(index)) is None:
                proposed = []
                with suppress(Pending):
                    for query in source.propose_queries(self._state):
                        proposed.append(self._submit(source, query))
                    self._completed[index] = proposed
            queries += proposed
        return list(dict.fromkeys(queries))

    def is_finished(self, queries: Sequence[Query]) -> bool:
        """Whether every source has completed, and every search for `queries` has finished."""
        return len(self._completed) == len(self._sources) and all(
            search.is_finished for query in queries for search in self._executor.get_searches(query)
        )

    def reset(self) -> None:
        """Call all sources again, because the plan has been replaced."""
        self._completed.clear()

    def _submit(self, source: QuerySource, query: Query) -> Query:
        if not isinstance(query, Query):
            raise ConfigError(
                f"{type(source).__name__}.propose_queries must yield Query objects, not {query!r:.80}."
            )
        if query.retrievers is not None:
            check_retriever_names(query.retrievers, list(self._state.retriever_weights), "A query")
        query = self._state.restrict_query(query)
        self._executor.submit(query)
        return query
