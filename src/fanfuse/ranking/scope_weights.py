"""Weights scoped searches by the confidence in their scope, and keeps a result of the unscoped question."""

from dataclasses import replace
from itertools import islice

from fanfuse.queries.scoped import Confidence, ScopedSearch, has_scope, list_scoped_searches
from fanfuse.ranking.derived_lists import build_bonus_list, select_primary_lists
from fanfuse.search.state import SearchState
from fanfuse.settings import get_fusion_depth
from fanfuse.types import Hit, Provenance, RankedList

_WEIGHT_RATIOS = {Confidence.HIGH: 4.0, Confidence.MEDIUM: 1.0, Confidence.LOW: 0.25}
"""The weight of one scoped line, as a multiple of the total weight of the unscoped queries."""
_MIXED_PLAN_RATIO = 2.0
"""The limit if the plan also has lines without a scope, whose results must remain in the top k."""
_MIN_TOP_K = 5
"""With fewer hits, none is reserved for the unscoped question."""


class ScopeWeights:
    def adjust_lists(self, state: SearchState, lists: list[RankedList]) -> list[RankedList]:
        searches = list_scoped_searches(state)
        ratios = {query: _WEIGHT_RATIOS[s.confidence] for s in searches for query in s.scoped_queries}
        unscoped = (
            [ranked for ranked in select_primary_lists(lists) if ranked.query not in ratios] if ratios else []
        )
        if not unscoped:
            return lists
        if _has_unscoped_line(state):
            ratios = {query: min(ratio, _MIXED_PLAN_RATIO) for query, ratio in ratios.items()}
        retriever_total = sum(
            map(state.retriever_weights.__getitem__, dict.fromkeys(r.retriever for r in unscoped))
        )
        unit = sum(ranked.weight for ranked in unscoped) / retriever_total
        return [
            replace(ranked, weight=ranked.weight * unit * ratios[ranked.query])
            if ranked.query in ratios
            else ranked
            for ranked in lists
        ]


class ScopePriority:
    """Ranks first the best passage of each confident scope, and then the other passages inside one."""

    def adjust_lists(self, state: SearchState, lists: list[RankedList]) -> list[RankedList]:
        searches = [
            s for s in list_scoped_searches(state) if s.confidence is Confidence.HIGH and s.scoped_queries
        ]
        if not searches or not (scores := state.fuse(lists).scores):
            return lists
        added = []
        if len(searches) > 1:
            # Without this, passages that are mediocre for every line outrank the best one for each.
            best_ids = [id_ for search in searches for id_ in _find_best_candidate(state, lists, search)]
            bonuses = dict.fromkeys(best_ids, next(iter(scores.values())))
            added.append(build_bonus_list(state, bonuses, Provenance.SCOPE, "best in its scope"))
        if _is_fully_scoped(state, searches):
            filters = {query.where for search in searches for query in search.scoped_queries if query.where}
            inside = [
                id_ for id_ in scores if any(where.matches(state.passages[id_].metadata) for where in filters)
            ]
            inside = inside[: get_fusion_depth(state.settings)]
            outside_score = next((score for id_, score in scores.items() if id_ not in inside), 0.0)
            if inside and scores[inside[-1]] < outside_score:
                added.append(
                    build_bonus_list(
                        state, dict.fromkeys(inside, outside_score), Provenance.SCOPE, "inside the scope"
                    )
                )
        return [*lists, *added]


class UnscopedResult:
    """A scope may be wrong, so the last of the top k is the question's own best passage if it is missing."""

    def rank_hits(self, state: SearchState, hits: list[Hit]) -> list[Hit]:
        top_k = state.settings["top_k"]
        if top_k < _MIN_TOP_K or not any(search.scoped_queries for search in list_scoped_searches(state)):
            return hits
        lists = [ranked for ranked in state.search_lists if ranked.query == state.main_query]
        best_id = next(iter(state.fuse(lists).scores), None)
        for index in range(top_k, len(hits)):
            if hits[index].candidate_id == best_id:
                return [*hits[: top_k - 1], hits[index], *hits[top_k - 1 : index], *hits[index + 1 :]]
        return hits


def _find_best_candidate(state: SearchState, lists: list[RankedList], search: ScopedSearch) -> list[int]:
    return list(
        islice(state.fuse([ranked for ranked in lists if ranked.query in search.scoped_queries]).scores, 1)
    )


def _has_unscoped_line(state: SearchState) -> bool:
    questions = (state.question, state.plan.standalone)
    return any(not has_scope(planned) and planned.text not in questions for planned in state.plan.queries)


def _is_fully_scoped(state: SearchState, searches: list[ScopedSearch]) -> bool:
    """Whether every line has a confident scope, which every retriever with results was searched in."""
    answered = {ranked.retriever for ranked in state.search_lists if ranked.candidates}
    return (
        not _has_unscoped_line(state)
        and len(searches) == len(list_scoped_searches(state))
        and all(
            answered <= {name for query in s.scoped_queries for name in query.retrievers or ()}
            for s in searches
        )
    )
