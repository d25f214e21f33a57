"""Runs a system on a question with an injected plan."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fanfuse.errors import SearchError
from fanfuse.evaluation.datasets.dataset import Question
from fanfuse.evaluation.experiment.plans import Recording
from fanfuse.evaluation.experiment.search_cache import CachedRetriever
from fanfuse.evaluation.experiment.systems import System
from fanfuse.retrieval.fanout import Fanout
from fanfuse.retrieval.result import Retrieval
from fanfuse.settings import Settings
from fanfuse.types import Retriever


class SystemRunner:
    """`recordings` are by question id and system name. `settings` are those of the diagnosed system."""

    def __init__(
        self,
        retrievers: Mapping[str, Retriever],
        options: Mapping[str, Any],
        recordings: Mapping[str, Mapping[str, Recording]],
        settings: Settings,
    ) -> None:
        self._retrievers = retrievers
        self._options = options
        self.recordings = recordings
        self.caches = {
            name: CachedRetriever(name, retriever, options, settings)
            for name, retriever in retrievers.items()
        }

    def build_fanout(self, system: System, question: Question, *, is_cached: bool = True) -> Fanout:
        """`skip_llm` is explicit, because an injected plan would otherwise turn `auto` into `full`."""
        system = system.route(question)
        plan = self.recordings[question.id][system.name].plan
        plan = replace(plan, queries=plan.queries[: system.resolved["num_queries"]], is_generated=True)
        settings = system.settings | {"plan": plan, "skip_llm": system.resolved["skip_llm"]}
        retrievers = self.caches if is_cached else self._retrievers
        return Fanout({name: retrievers[name] for name in system.retrievers}, **settings)

    def retrieve(self, system: System, question: Question, *, is_cached: bool = True) -> Retrieval:
        """Return a complete retrieval, or raise `SearchError`."""
        fanout = self.build_fanout(system, question, is_cached=is_cached)
        options = None if is_cached else self._options  # the caches apply them
        return require_complete(fanout.retrieve(question.text, history=question.history, options=options))

    def prefetch(self, questions: Sequence[Question], max_query_count: int) -> None:
        """Search the questions and their plans' unscoped queries in batches."""
        texts = [question.text for question in questions]
        for question in questions:
            for recording in self.recordings[question.id].values():
                texts += (query.text for query in recording.plan.queries[:max_query_count] if not query.scope)
        for cache in self.caches.values():
            cache.prefetch(texts)


def require_complete(retrieval: Retrieval) -> Retrieval:
    """Raise `SearchError` for a partial retrieval, whose metrics would mislead."""
    if retrieval.failures:
        raise SearchError("; ".join(dict.fromkeys(map(str, retrieval.failures))), retrieval.failures)
    return retrieval
