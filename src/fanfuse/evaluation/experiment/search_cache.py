"""Caches searches, so that another mode or setting costs only the fusion."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import batched
from typing import Any

from fanfuse.evaluation.experiment.jobs import run_blocking
from fanfuse.filters import Filter, intersect_filters
from fanfuse.runtime.job import Job, JobEvent, get_current_job
from fanfuse.search.filtering import FilteredSearch
from fanfuse.search.retrievers import check_options, copy_containers, validate_passages
from fanfuse.settings import Settings
from fanfuse.types import Passage, Retriever

_MIN_DEPTH = 100
_MAX_CACHED_PASSAGES = 200_000
_QUERIES_PER_BATCH = 64


class CachedRetriever:
    """Searches each query and pushed-down filter once, `depth` deep, and cuts every window from that list.

    Filters are pushed down or post-filtered as they are without the cache. A failed search is not cached.
    """

    def __init__(self, name: str, retriever: Any, options: Mapping[str, Any], settings: Settings) -> None:
        if options:
            check_options(name, retriever, options)
        if hasattr(retriever, "with_cached_queries"):
            retriever = retriever.with_cached_queries()
        self.depth = max(_MIN_DEPTH, 2 * settings["window"])
        self.accepts_feedback = getattr(retriever, "accepts_feedback", True)
        self._retriever = retriever
        self._settings = settings
        self._has_native_where = "where" in options
        self._build_search = partial(FilteredSearch, name, retriever, options=options)
        self._base_search = self._build_search(
            intersect_filters(settings["where"]), window=settings["window"]
        )
        self._lists: OrderedDict[tuple[str, object, int], list[Passage]] = OrderedDict()
        self._is_prefix_stable = True

    def __call__(self, query: str, k: int, where: Filter | None = None) -> list[Passage]:
        search = self._build_search(where, window=k)
        depth = search.depth if where is None else k  # the caller has already deepened a post-filtered search
        return search.check_results(self._fetch(query, search, self._extend_depth(depth))[:depth]).passages

    def can_push_down(self, where: Filter) -> bool:
        return self._build_search(where, window=1).depth == 1

    def fetch_neighbors(
        self, passages: Sequence[Passage], where: Filter | None = None
    ) -> list[list[Passage | None]]:
        search = self._build_search(where, window=1)
        fetch = getattr(self._retriever, "fetch_neighbors", None)
        pairs = (
            fetch(passages, **copy_containers(search.options)) if fetch else [(None, None)] * len(passages)
        )
        return [[p if p and search.check_results([p]).passages else None for p in pair] for pair in pairs]

    def search_past_window(self, query: str, where: Filter | None) -> list[Passage]:
        """Return the list that the configured window is cut from."""
        search = self._build_search(where, window=self._settings["window"])
        passages = self._fetch(query, search, max(search.depth, self.depth))
        return self._build_search(where, window=self.depth).check_results(passages).passages

    def probe_depth(self, queries: Sequence[str]) -> None:
        """Stop cutting lists if the order depends on `k`, as it can in approximate and hybrid search.

        A retriever that rejects a `k` above the window, as some web searches do, is searched no deeper.
        """
        search = self._base_search
        supports_window = supports_depth = False
        for query in queries:
            with suppress(Exception):  # it will fail again in a retrieval, which reports it
                exact = self._fetch(query, search, search.depth)
                supports_window = True
                deep = self._fetch(query, search, self._extend_depth(search.depth))
                supports_depth = True
                if [passage.text for passage in deep[: search.depth]] != [passage.text for passage in exact]:
                    self._is_prefix_stable = False
        if supports_window and not supports_depth:
            self.depth = self._settings["window"]

    def prefetch(self, queries: Iterable[str]) -> None:
        """Search in batches where the retriever can, which embeds the queries much faster."""
        if not (self._is_prefix_stable and hasattr(self._retriever, "search_many")):
            return
        search = self._base_search
        k = self._extend_depth(search.depth)
        uncached = [q for q in dict.fromkeys(queries) if self._build_key(q, search, k) not in self._lists]
        uncached.sort(key=len)  # an embedder pads a batch to its longest text
        for batch in batched(uncached, _QUERIES_PER_BATCH, strict=False):
            event = self._run(
                self._retriever.search_many, (list(batch), k), search, partial(_validate_lists, k=k)
            )
            if event.error is not None or event.job.problems or len(event.value) != len(batch):
                return
            for query, passages in zip(batch, event.value, strict=True):
                self._store(self._build_key(query, search, k), passages)

    def _extend_depth(self, depth: int) -> int:
        return max(depth, self.depth) if self._is_prefix_stable else depth

    def _fetch(self, query: str, search: FilteredSearch, k: int) -> list[Passage]:
        """Return the retriever's unchecked results."""
        key = self._build_key(query, search, k)
        if (passages := self._lists.get(key)) is not None:
            return passages
        event = self._run(self._retriever, (query, k), search, partial(validate_passages, window=k))
        if event.error is not None:
            raise event.error
        if event.job.problems:
            get_current_job().problems.extend(event.job.problems)
        else:
            self._store(key, event.value)
        return list(event.value)

    def _build_key(self, query: str, search: FilteredSearch, k: int) -> tuple[str, object, int]:
        return query, None if self._has_native_where else search.options.get("where"), k

    def _store(self, key: tuple[str, object, int], passages: list[Passage]) -> None:
        self._lists[key] = passages
        if len(self._lists) * self.depth > _MAX_CACHED_PASSAGES:
            self._lists.popitem(last=False)

    def _run(
        self, target: Retriever, args: Sequence[Any], search: FilteredSearch, collect: Callable[[Any], Any]
    ) -> JobEvent:
        job = Job("search", target, args, copy_containers(search.options), collect=collect)
        return run_blocking(job, self._settings["timeout"])


def _validate_lists(lists: Iterable[Any], k: int) -> list[list[Passage]]:
    return [validate_passages(passages, k) for passages in lists]
