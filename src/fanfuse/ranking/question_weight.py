"""Sets the RRF weight of the question as it was typed."""

from dataclasses import replace

from fanfuse.queries.skip_rule import get_skip_reason
from fanfuse.search.state import SearchState
from fanfuse.types import RankedList

_FOLLOW_UP_WEIGHT = 0.75
"""When another query stands for the question."""
_SKIP_RULE_WEIGHT = 4.0
"""When the skip rule matches and the plan is used anyway."""


class QuestionWeight:
    def adjust_lists(self, state: SearchState, lists: list[RankedList]) -> list[RankedList]:
        if state.main_query != state.original_query:
            factor = _FOLLOW_UP_WEIGHT
        elif state.plan.queries and not state.history and state.compute_once(get_skip_reason):
            factor = _SKIP_RULE_WEIGHT
        else:
            return lists
        return [
            replace(ranked, weight=factor * ranked.weight) if ranked.query.kind == "original" else ranked
            for ranked in lists
        ]
