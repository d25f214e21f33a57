"""One query that concatenates the question and its rewrites."""

from collections.abc import Iterator

from fanfuse.planning.standalone import concatenate_user_turns
from fanfuse.queries.scoped import has_scope
from fanfuse.search.state import SearchState
from fanfuse.types import Query

_WEIGHT = 2.0
_ANAPHORIC_WEIGHT = 4.0
"""When no other query names the subject of a follow-up."""
_MIN_REWRITES = 2
_MAX_EXPANSION_RATIO = 5
"""The question is repeated once for each time that the rewrites exceed this multiple of its length."""
_MAX_REPEATS = 3


class MergedQuery:
    def propose_queries(self, state: SearchState) -> Iterator[Query]:
        check = state.standalone_check
        if state.history and check.standalone is None:
            text = concatenate_user_turns(state.question, state.history)
            yield Query(text, "merged", weight=_ANAPHORIC_WEIGHT if check.is_anaphoric else 1.0)
            return
        question = state.main_query.text
        # A query that is limited to some retrievers must not reach the others through this one.
        rewrites = [q.text for q in state.plan.queries if q.text != question and q.retrievers is None]
        if len(rewrites) >= _MIN_REWRITES and not any(map(has_scope, state.plan.queries)):
            expansion = " ".join(sorted(rewrites))
            repeats = min(_MAX_REPEATS, 1 + len(expansion) // (_MAX_EXPANSION_RATIO * len(question)))
            yield Query(" ".join([*[question] * repeats, expansion]), "merged", weight=_WEIGHT)
