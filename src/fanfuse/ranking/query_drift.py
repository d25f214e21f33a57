"""Lowers the weight of rewrites that have drifted from the question's topic."""

from collections.abc import Collection, Sequence, Set
from dataclasses import replace

from fanfuse.search.state import SearchState
from fanfuse.text.terms import extract_terms, have_topic_overlap
from fanfuse.types import Query, RankedList

_MIN_RESULT_OVERLAP = 0.2
"""The fraction of its results that a rewrite in other terms must share with the question."""
_DRIFTED_TOTAL_WEIGHT = 0.75
"""A translation looks like drift, so together these rewrites weigh a little less than the question."""


class QueryDrift:
    """A rewrite keeps its weight if it shares terms or results with the question."""

    def adjust_lists(self, state: SearchState, lists: list[RankedList]) -> list[RankedList]:
        rankings: dict[Query, list[Collection[int]]] = {}
        for ranked in lists:
            rankings.setdefault(ranked.query, []).append(ranked.candidates)
        question_results = set[int]().union(*rankings.pop(state.main_query, ()))
        if not question_results:
            return lists
        rewrites = [query for query in rankings if query.kind == "rewrite" and query.where == state.where]
        drifted = [
            query
            for query in rewrites
            if _has_drifted(query, rankings[query], state.main_query, question_results)
        ]
        if not drifted:
            return lists
        factors = dict.fromkeys(drifted, _DRIFTED_TOTAL_WEIGHT / len(drifted))
        for query in rankings:
            if query.kind == "merged" and (included := [r for r in rewrites if r.text in query.text]):
                factors[query] = sum(rewrite not in drifted for rewrite in included) / len(included)
        adjusted = (
            replace(ranked, weight=ranked.weight * factors.get(ranked.query, 1.0)) for ranked in lists
        )
        return [ranked for ranked in adjusted if ranked.weight > 0]


def _has_drifted(
    rewrite: Query, rankings: Sequence[Collection[int]], question: Query, question_results: Set[int]
) -> bool:
    shared_count = sum(candidate_id in question_results for ranking in rankings for candidate_id in ranking)
    overlap = shared_count / max(1, sum(min(len(ranking), len(question_results)) for ranking in rankings))
    return overlap < _MIN_RESULT_OVERLAP and not have_topic_overlap(
        extract_terms(question.text), extract_terms(rewrite.text)
    )
