"""`Fanout` itself."""

from contextlib import closing
from itertools import islice

from benchmarks.soak.cases import Case, Outcome
from benchmarks.soak.entries import make_outcome
from fanfuse import Fanout, Retrieval


class Entry:
    stages = 1
    """How many timeouts, one after the other, make up the deadline."""

    def __init__(self, stores, planner, writer, settings) -> None:
        self._fanout = Fanout(list(stores), planner, **settings)

    def ask(self, case: Case) -> Outcome:
        with closing(
            self._configure_for_case(case).events(case.question, **_build_arguments(case))
        ) as events:
            if case.fault == "cancel":  # a sync caller leaves by closing the events
                list(islice(events, 1 + int(case.cancel_after * 20)))
                return Outcome(was_cancelled=True)
            *_, result = events
        return self._make_outcome(result)

    async def aask(self, case: Case) -> Outcome:
        *_, result = [
            event
            async for event in self._configure_for_case(case).aevents(case.question, **_build_arguments(case))
        ]
        return self._make_outcome(result)

    def _configure_for_case(self, case: Case):
        return self._fanout.with_settings(mode=case.mode)

    def _make_outcome(self, retrieval: Retrieval) -> Outcome:
        return make_outcome(retrieval, (hit.passage for hit in retrieval.hits))


def _build_arguments(case: Case) -> dict:
    return {"history": case.history, "options": {"filter": case.filter}}
