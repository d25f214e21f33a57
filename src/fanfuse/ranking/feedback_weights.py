"""Weights the results of feedback queries."""

from dataclasses import replace

from fanfuse.queries.feedback import find_named_passages
from fanfuse.ranking.derived_lists import get_max_retriever_weight, select_primary_lists
from fanfuse.search.state import SearchState
from fanfuse.types import RankedList

_FEEDBACK_FRACTION = 0.5


class FeedbackWeights:
    """Scales the feedback lists to a fixed total, and removes the passages that they were built from."""

    def adjust_lists(self, state: SearchState, lists: list[RankedList]) -> list[RankedList]:
        feedback = [ranked for ranked in lists if ranked.query.kind == "feedback"]
        if not feedback:
            return lists
        adjusted = select_primary_lists(lists)
        named = state.compute_once(find_named_passages)
        total_weight = sum(ranked.weight for ranked in adjusted)
        scale = _FEEDBACK_FRACTION * total_weight / (get_max_retriever_weight(state) * len(feedback))
        for ranked in feedback:
            if candidates := {id_: passage for id_, passage in ranked.candidates.items() if id_ not in named}:
                adjusted.append(replace(ranked, candidates=candidates, weight=ranked.weight * scale))
        return adjusted
