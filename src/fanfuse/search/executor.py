"""Runs the searches of one request, each once and within a concurrency limit for each retriever."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from fanfuse.errors import ConfigError
from fanfuse.filters import Filter, intersect_filters
from fanfuse.runtime.job import Job, JobEvent
from fanfuse.runtime.redaction import describe_error
from fanfuse.runtime.runner import Runner
from fanfuse.search.filtering import FilteredResults, FilteredSearch
from fanfuse.search.retrievers import check_options, copy_containers, validate_passages
from fanfuse.settings import Settings
from fanfuse.types import Failure, Query, Retriever


@dataclass(slots=True, eq=False)
class Search:
    """One text under one filter in one retriever."""

    text: str
    where: Filter | None
    retriever: str
    is_finished: bool = False
    results: FilteredResults | None = None
    failures: Sequence[Failure] = ()


class SearchExecutor:
    def __init__(
        self,
        runner: Runner,
        retrievers: Mapping[str, Retriever],
        settings: Settings,
        options: Mapping[str, Any],
        deadline: float | None,
    ) -> None:
        self.retrievers = retrievers
        self.where = intersect_filters(settings["where"])
        self.search_count = 0
        self._runner = runner
        self._settings = settings
        self._options = options
        self._deadline = deadline
        self._searches: dict[tuple[str, Filter | None], dict[str, Search]] = {}
        self._queues: dict[str, list[Search]] = {name: [] for name in retrievers}
        self._running_counts = dict.fromkeys(retrievers, 0)
        self._jobs: dict[Job, list[Search]] = {}
        self._filtered_searches: dict[tuple[str, Filter | None], FilteredSearch] = {}
        for name, retriever in retrievers.items():  # so that a bad option fails before any search
            if options:
                check_options(name, retriever, options)
            self.get_filtered_search(name, self.where)

    def submit(self, query: Query) -> None:
        """Queue the searches of `query` that are new. Its `where` must include the request's filter."""
        searches = self._searches.setdefault((query.text, query.where), {})
        for name in self._list_targets(query):
            if name not in searches:
                searches[name] = Search(query.text, query.where, name)
                self._queues[name].append(searches[name])

    def get_searches(self, query: Query) -> list[Search]:
        """Return the searches of a submitted query, in the order of the retrievers."""
        try:
            return [self._searches[query.text, query.where][name] for name in self._list_targets(query)]
        except KeyError:
            raise ConfigError("The results of a query were read before a query source proposed it.") from None

    def start_queued(self) -> None:
        for name, queue in self._queues.items():
            while queue and self._running_counts[name] < self._settings["max_concurrency"]:
                batch = queue[:1]
                if len(queue) > 1 and hasattr(self.retrievers[name], "search_many"):
                    batch = [search for search in queue if search.where == queue[0].where]
                    queue[:] = [search for search in queue if search.where != batch[0].where]
                else:
                    del queue[0]
                self._start_batch(name, batch)

    def handle_event(self, event: JobEvent) -> None:
        if (batch := self._jobs.pop(event.job, None)) is None:
            return
        self._running_counts[batch[0].retriever] -= 1
        error = event.error
        # A store may reject a field that only a scope uses. That fails the search, not the request.
        if isinstance(error, ConfigError) and batch[0].where == self.where:
            raise error
        messages = event.job.problems if error is None else [describe_error(error)]
        for index, search in enumerate(batch):
            search.results = event.value[index] if error is None else None
            _finish_search(search, messages, timed_out=isinstance(error, TimeoutError))

    def cancel_unfinished(self) -> None:
        for job in self._jobs:
            self._runner.cancel(job)
        for batch in (*self._jobs.values(), *self._queues.values()):
            for search in batch:
                _finish_search(search, ["no reply in time"], timed_out=True)
            batch.clear()
        self._jobs.clear()

    def _list_targets(self, query: Query) -> Iterable[str]:
        if query.retrievers is None:
            return self.retrievers
        return [name for name in self.retrievers if name in query.retrievers]

    def get_filtered_search(self, name: str, where: Filter | None) -> FilteredSearch:
        if (filtered := self._filtered_searches.get((name, where))) is None:
            filtered = FilteredSearch(
                name, self.retrievers[name], where, self._options, self._settings["window"]
            )
            self._filtered_searches[name, where] = filtered
        return filtered

    def _start_batch(self, name: str, batch: list[Search]) -> None:
        retriever: Any = self.retrievers[name]
        filtered = self.get_filtered_search(name, batch[0].where)
        texts = [search.text for search in batch]
        job = Job(
            "search",
            retriever.search_many if len(batch) > 1 else retriever,
            (texts if len(batch) > 1 else texts[0], filtered.depth),
            copy_containers(filtered.options),
            deadline=self._deadline,
            collect=partial(_check_batch, filtered, len(batch)),
        )
        self.search_count += len(batch)
        self._running_counts[name] += 1
        self._jobs[self._runner.start(job)] = batch


def _finish_search(search: Search, messages: Iterable[str], *, timed_out: bool) -> None:
    search.is_finished = True
    search.failures = [Failure("search", text, search.retriever, search.text, timed_out) for text in messages]


def _check_batch(filtered: FilteredSearch, query_count: int, returned: Any) -> list[FilteredResults]:
    lists = list(returned) if query_count > 1 else [returned]
    if len(lists) != query_count:
        raise ValueError(f"search_many returned {len(lists)} lists for {query_count} queries")
    return [filtered.check_results(validate_passages(passages, filtered.depth)) for passages in lists]
