"""`Answerer`, whose answer meets the same fault as its plan."""

from benchmarks.soak.cases import MODES, Case, Outcome
from benchmarks.soak.entries import core, make_outcome
from fanfuse import Answer, Answerer


class Entry(core.Entry):
    stages = 2

    def __init__(self, stores, planner, writer, settings) -> None:
        super().__init__(stores, planner, writer, settings)
        self._answerers = {
            mode: Answerer(self._fanout.with_settings(mode=mode), writer, timeout=settings["timeout"])
            for mode in MODES
        }

    def _configure_for_case(self, case: Case) -> Answerer:
        return self._answerers[case.mode]

    def _make_outcome(self, answer: Answer) -> Outcome:
        return make_outcome(answer.retrieval, (hit.passage for hit in answer.sources))
