"""What query sources and stages may read about a request."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from fanfuse.filters import Filter, intersect_filters
from fanfuse.fusion.fused_ranking import FusedRanking
from fanfuse.planning.plan import Plan, PlannedQuery
from fanfuse.planning.standalone import StandaloneCheck, check_standalone, concatenate_user_turns
from fanfuse.search.candidate_pool import CandidatePool
from fanfuse.search.executor import Search, SearchExecutor
from fanfuse.settings import Settings
from fanfuse.types import Failure, Message, Passage, Query, RankedList


class Pending(BaseException):
    """A query source read a value that is not ready. The scheduler calls that source again later."""


class SearchState:
    """The question, plan and finished searches of one request. Sources and stages must not modify it.

    Reading a plan or search that is unfinished suspends a query source, so timing cannot affect its output.
    """

    def __init__(
        self, question: str, history: Sequence[Message], settings: Settings, executor: SearchExecutor
    ) -> None:
        self.question = question
        self.history = history
        self.settings = settings
        self.where = executor.where
        self.retrievers = executor.retrievers
        self.retriever_weights = cast(Mapping[str, float], settings["weights"])
        self.original_query = Query(question, "original", self.where)
        self.search_lists: Sequence[RankedList] = ()
        """The lists as they were searched, before any fusion stage. Set when all searches have finished."""
        self.fused = FusedRanking((), settings["rrf_k"])
        """The result of RRF, for ranking stages."""
        self.is_overdue = False
        """Whether a retriever that has not answered the question yet is treated as hung."""
        self._executor = executor
        self._pool = CandidatePool(settings["id_fields"])
        self._plan: Plan | None = None
        self._partial_plan: Sequence[PlannedQuery] = ()
        self._candidates: dict[Search, Mapping[int, Passage]] = {}
        self._fusions: dict[tuple[RankedList, ...], FusedRanking] = {}
        self._computed: dict[object, Any] = {}

    @property
    def passages(self) -> Sequence[Passage]:
        """The request's distinct passages, indexed by candidate id."""
        return self._pool.passages

    @property
    def plan(self) -> Plan:
        if self._plan is None:
            raise Pending
        return self._plan

    def iterate_planned_queries(self) -> Iterator[PlannedQuery]:
        """Yield the plan's queries, each as soon as the LLM has written it."""
        yield from self._partial_plan
        yield from self.plan.queries[len(self._partial_plan) :]

    @cached_property
    def standalone_check(self) -> StandaloneCheck:
        standalone = self.plan.standalone if self.history else None
        if self.settings["adaptive_weights"]:
            return check_standalone(standalone, self.question, self.history)
        return StandaloneCheck(standalone)

    @property
    def standalone_question(self) -> str:
        """The question in words that need no history, if the plan has them, or else as it was asked."""
        return self.standalone_check.standalone or self.question

    @cached_property
    def main_query(self) -> Query:
        """The query that stands for the question. For a follow-up it depends on the plan."""
        if self.standalone_check.is_anaphoric and self.settings["merged_query"]:
            return Query(concatenate_user_turns(self.question, self.history), "merged", self.where)
        if self.standalone_question == self.question:
            return self.original_query
        return Query(self.standalone_question, "rewrite", self.where)

    def get_lists(self, query: Query) -> list[RankedList]:
        """Return the ranked list of each retriever that answered `query` and has a weight above 0."""
        if query is not self.original_query and not self._candidates:
            self.get_lists(self.original_query)  # candidate ids are assigned in a fixed order
        query = self.restrict_query(query)
        lists = []
        for search in self._get_finished_searches(query):
            weight = query.weight * self.retriever_weights[search.retriever]
            if search.results is not None and weight > 0:
                if search not in self._candidates:
                    self._candidates[search] = self._pool.add(search.retriever, search.results.passages)
                lists.append(RankedList(query, search.retriever, self._candidates[search], weight))
        return lists

    def get_results(self, query: Query) -> dict[str, Sequence[Passage]]:
        """Return the passages for `query` by retriever, without the retrievers that failed or hang."""
        responsive = self.list_responsive_retrievers()
        searches = [
            s for s in self._executor.get_searches(self.restrict_query(query)) if s.retriever in responsive
        ]
        if not all(search.is_finished for search in searches):
            raise Pending
        return {search.retriever: search.results.passages for search in searches if search.results}

    def list_responsive_retrievers(self) -> list[str]:
        searches = self._executor.get_searches(self.original_query)
        return [search.retriever for search in searches if search.is_finished or not self.is_overdue]

    def is_pushed_down(self, retriever: str, where: Filter | None) -> bool:
        return self._executor.get_filtered_search(retriever, where).is_pushed_down

    def get_failures(self, query: Query) -> list[Failure]:
        searches = self._get_finished_searches(self.restrict_query(query))
        return [failure for search in searches for failure in search.failures]

    def fuse(self, lists: Sequence[RankedList]) -> FusedRanking:
        """Fuse `lists` with the request's settings."""
        if (fused := self._fusions.get(key := tuple(lists))) is None:
            fused = FusedRanking(lists, self.settings["rrf_k"], self.settings["score_weight"])
            self._fusions[key] = fused
        return fused

    def compute_once[Value](self, compute: Callable[[SearchState], Value]) -> Value:
        """Return `compute(self)`, evaluated once for this request, so that stages can share a result."""
        if compute not in self._computed:
            self._computed[compute] = compute(self)
        return cast(Value, self._computed[compute])

    def restrict_query(self, query: Query) -> Query:
        """Intersect the query's filter with the request's."""
        if query.where is self.where:
            return query
        return replace(query, where=intersect_filters(self.where, query.where))

    def update_plan(self, plan: Plan | None, partial_plan: Sequence[PlannedQuery] = ()) -> None:
        """Called by the pipeline as the LLM's reply arrives."""
        self._plan = plan
        self._partial_plan = () if plan else partial_plan

    def _get_finished_searches(self, query: Query) -> list[Search]:
        searches = self._executor.get_searches(query)
        if not all(search.is_finished for search in searches):
            raise Pending
        return searches
