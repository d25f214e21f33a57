"""Searches the planned queries that name a document, a source or a range of dates."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property
from itertools import chain

from fanfuse.filters import Filter, intersect_filters
from fanfuse.history import format_transcript
from fanfuse.planning.plan import PlannedQuery
from fanfuse.search.date_range import build_date_filter
from fanfuse.search.name_index import NameIndex, NameMatch, build_value_filter
from fanfuse.search.state import Pending, SearchState
from fanfuse.text.names import MAX_NAME_CHARS, extract_name_words, find_words_in_text
from fanfuse.text.sanitization import make_excerpt
from fanfuse.text.terms import MAX_ANALYZED_CHARS
from fanfuse.types import Passage, Query, Scope

type _Results = Mapping[str, Sequence[Passage]]

_MAX_MENTIONS = 2


class Confidence(Enum):
    """How likely the answer is to be inside a scope."""

    HIGH = auto()
    MEDIUM = auto()
    """The name matches in part or matches a section heading, or the planner did not give it as a scope."""
    LOW = auto()
    """The name is not in the conversation, so the LLM may have invented it."""


class ScopedQueries:
    """Each line advances on its own, so that one which waits for a search does not delay the next."""

    def propose_queries(self, state: SearchState) -> Iterator[Query]:
        is_pending = False
        for search in iterate_scoped_searches(state):
            try:
                yield from search.propose_queries()
            except Pending:
                is_pending = True
        if is_pending:
            raise Pending


def has_scope(planned: PlannedQuery) -> bool:
    return bool(planned.scope or planned.after or planned.before)


def prepend_scope(planned: PlannedQuery) -> str:
    """Return the text for a search without the scope's filter."""
    name, text = planned.scope, planned.text
    return f"{name[:MAX_NAME_CHARS]} {text}" if name and name.lower() not in text.lower() else text


def iterate_scoped_searches(state: SearchState) -> Iterator[ScopedSearch]:
    """Yield a search for each scoped line and, if the user named none, for each mentioned document."""
    searches = state.compute_once(_create_search_cache)
    explicit = []
    for planned in filter(has_scope, state.iterate_planned_queries()):
        if state.history and planned.text == state.plan.standalone and _has_other_scoped_line(state, planned):
            continue
        explicit.append(searches.setdefault(repr(planned), ScopedSearch(state, planned)))
        yield explicit[-1]
    if state.plan.needs_search and not any(search.is_in_conversation for search in explicit):
        for name in state.compute_once(find_mentioned_names)[:_MAX_MENTIONS]:
            planned = PlannedQuery(_select_text(state, name), name)
            yield searches.setdefault(name, ScopedSearch(state, planned, is_inferred=True))


def list_scoped_searches(state: SearchState) -> list[ScopedSearch]:
    """Return the scoped searches in the order of the plan, once searching has ended."""
    started = state.compute_once(_create_search_cache).values()
    return [
        search
        for search in started
        if (search.scope.where if search.is_inferred else search.planned in state.plan.queries)
    ]


def find_mentioned_names(state: SearchState) -> list[str]:
    return state.compute_once(build_first_index).find_mentions(state.main_query.text)


class ScopedSearch:
    """One scoped line: the queries that it leads to and, as they finish, its outcome."""

    def __init__(self, state: SearchState, planned: PlannedQuery, *, is_inferred: bool = False) -> None:
        self.planned = planned
        self.is_inferred = is_inferred
        self.scope = Scope(planned.scope or _format_dates(planned))
        self.confidence = Confidence.HIGH
        self.scoped_queries: Sequence[Query] = ()
        self.notes: dict[str, None] = {}
        self._state = state
        self._dates: Mapping[str, Filter | None] = {}
        self._proposed: list[Query] | None = None

    def propose_queries(self) -> Iterator[Query]:
        if self._proposed is None:
            proposed = []
            for query in self._run():
                proposed.append(query)
                yield query
            self._proposed = proposed
        else:
            yield from self._proposed

    def _run(self) -> Iterator[Query]:
        index, match = self._state.compute_once(build_first_index), self._first_match
        self._dates = self._date_filters
        if self.planned.scope and match is None:
            yield from self._lookups
            index, match = self._second_match
            if match is None and self.is_inferred:
                return
        queries = self._build_queries(index, match)
        self._record_match(match, queries)
        yield from queries
        if self.confidence is not Confidence.HIGH and not self.is_inferred:
            yield self._build_plain_query(self.planned.retrievers)
        results = self._collect_results(self.scoped_queries)
        targets = [name for query in self.scoped_queries for name in query.retrievers or ()]
        if failed := [
            name
            for name in self._state.list_responsive_retrievers()
            if name in targets and name not in results
        ]:
            self._add_note(
                f"could not be searched in {', '.join(map(repr, failed))}, so plain search was used"
            )
            yield self._build_plain_query(failed)
        if results and not any(results.values()):
            yield self._build_plain_query(self.planned.retrievers)
            if any(self._dates.values()):
                self._add_note("has no results between its dates, so the dates were ignored")
                self._dates = {}
                self._record_match(match, self._build_queries(index, match))
                yield from self.scoped_queries
            else:
                self._add_note("has no results for its query, so plain search was used")

    def _record_match(self, match: NameMatch | None, queries: Sequence[Query]) -> None:
        self.scoped_queries = [query for query in queries if query.where != self._state.where]
        if self.planned.scope and match is None:
            self._add_note("matches no document or source, so it was searched as plain text")
            return
        dates = list(filter(None, self._dates.values()))
        names = build_value_filter(match.values) if match else None
        self.scope = replace(self.scope, where=intersect_filters(names, {"$or": dates} if dates else None))
        if match is None:
            return
        if match.missing_words:
            self._add_note(f"matches only without the words {' '.join(match.missing_words)!r}")
        elif match.is_corrected:
            self._add_note("matches no name exactly, so a similar spelling was used")
        if not self.is_in_conversation:
            self.confidence = Confidence.LOW
        elif match.missing_words or match.is_section or self.is_inferred:
            self.confidence = Confidence.MEDIUM

    def _build_queries(self, index: NameIndex, match: NameMatch | None) -> list[Query]:
        """Return one query for each distinct filter and text that the retrievers need."""
        state = self._state
        targets: dict[tuple[str, Filter | None], list[str]] = {}
        for name in self._list_targets():
            names = build_value_filter(index.select_values(match.values, name)) if match else None
            where = intersect_filters(state.where, names, self._dates.get(name))
            # A retriever that is post-filtered needs the name in the text to return the document at all.
            text = self.planned.text if names and state.is_pushed_down(name, where) else self._plain_text
            targets.setdefault((text, where), []).append(name)
        return [
            Query(
                text,
                "rewrite",
                where,
                retrievers=names,
                scope=None if where == state.where else self.scope.text,
            )
            for (text, where), names in targets.items()
        ]

    def _build_plain_query(self, retrievers: Sequence[str] | None) -> Query:
        return Query(self._plain_text, "rewrite", self._state.where, retrievers=retrievers)

    def _collect_results(self, queries: Sequence[Query]) -> dict[str, list[Passage]]:
        results: dict[str, list[Passage]] = {}
        for query in queries:
            for name, passages in self._state.get_results(query).items():
                results.setdefault(name, []).extend(passages)
        return results

    def _list_targets(self) -> Sequence[str]:
        return list(self._state.retrievers) if self.planned.retrievers is None else self.planned.retrievers

    def _add_note(self, outcome: str) -> None:
        self.notes[f"The scope “{make_excerpt(self.scope.text, 80)}” {outcome}."] = None

    @cached_property
    def _plain_text(self) -> str:
        return prepend_scope(self.planned) if self.is_in_conversation else self.planned.text

    @cached_property
    def _first_match(self) -> NameMatch | None:
        name = self.planned.scope
        return self._state.compute_once(build_first_index).match_name(name) if name else None

    @cached_property
    def _lookups(self) -> list[Query]:
        """Searches that may return a document which the question's searches did not."""
        index = self._state.compute_once(build_first_index)
        lookups = [] if self.is_inferred else self._build_queries(index, None)
        if guess := index.guess_paths(self.planned.scope or ""):
            lookups += self._build_queries(index, guess)
        return lookups

    @cached_property
    def _second_match(self) -> tuple[NameIndex, NameMatch | None]:
        index = NameIndex(
            self._collect_results([self._state.main_query, *self._lookups]), self._state.settings
        )
        return index, index.match_name(self.planned.scope or "")

    @cached_property
    def _date_filters(self) -> dict[str, Filter | None]:
        after, before, field = self.planned.after, self.planned.before, self._state.settings["date_field"]
        if not (after or before):
            return {}
        results = self._state.compute_once(_get_first_results)
        all_passages = list(chain.from_iterable(results.values()))
        filters = {
            name: build_date_filter(after, before, results.get(name) or all_passages, field)
            for name in self._list_targets()
        }
        if not any(filters.values()):
            self._add_note(
                "has dates that were ignored: no result has an ISO date or timestamp in date_field"
            )
        return filters

    @cached_property
    def is_in_conversation(self) -> bool:
        """Whether the LLM was given the name or the words that select it. A caller's plan is trusted."""
        state, name = self._state, self.planned.scope
        if not name or ((plan := state.settings["plan"]) is not None and not plan.is_generated):
            return True
        context = (
            f"{state.question}\n{format_transcript(state.history)}\n{state.settings['description'] or ''}"
        )
        words = extract_name_words(name)
        typed = find_words_in_text(words, context[: 2 * MAX_ANALYZED_CHARS])
        if typed.issuperset(words) or name.lower() in context.lower():
            return True
        match = self._first_match
        return not typed.isdisjoint(match.key_words if match else words[:1])


def _has_other_scoped_line(state: SearchState, planned: PlannedQuery) -> bool:
    return any(line is not planned and has_scope(line) for line in state.plan.queries)


def _select_text(state: SearchState, name: str) -> str:
    """Return what to search for in a mentioned document: the lines about it, or else the question."""
    question = state.main_query.text
    lines = [line.text for line in state.plan.queries if line.retrievers is None and line.text != question]
    text = " ".join([line for line in lines if name in line] or lines or [question])
    return " ".join(text.replace(name, " ").split())[:MAX_ANALYZED_CHARS] or name


def _format_dates(planned: PlannedQuery) -> str:
    bounds = {"from": planned.after, "until": planned.before}
    return " ".join(f"{label} {day}" for label, day in bounds.items() if day)


def _create_search_cache(state: SearchState) -> dict[str, ScopedSearch]:
    return {}


def _get_first_results(state: SearchState) -> _Results:
    return state.get_results(state.main_query)


def build_first_index(state: SearchState) -> NameIndex:
    return NameIndex(state.compute_once(_get_first_results), state.settings)
