"""The question itself and the plan's sub-queries that have no scope."""

from collections.abc import Iterator

from fanfuse.queries.scoped import has_scope, prepend_scope
from fanfuse.search.state import SearchState
from fanfuse.types import Query


class Rewrites:
    def propose_queries(self, state: SearchState) -> Iterator[Query]:
        yield state.original_query
        plan = state.settings["plan"]
        is_follow_up = bool(state.history) and (plan is None or plan.is_generated)
        for index, planned in enumerate(state.iterate_planned_queries()):
            if is_follow_up and index == 0 and planned.retrievers is None:
                # The standalone question, whose results resolve the scopes.
                yield Query(planned.text, "rewrite", state.where)
            elif not (has_scope(planned) and state.settings["scopes"]):
                yield Query(prepend_scope(planned), "rewrite", state.where, retrievers=planned.retrievers)
        if state.main_query.kind == "rewrite":  # an injected plan need not list its standalone question
            yield state.main_query
