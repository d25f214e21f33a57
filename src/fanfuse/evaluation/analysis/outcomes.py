"""Runs every system on every question, and keeps what the report needs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from fanfuse.errors import SearchError
from fanfuse.evaluation.analysis.candidates import rank_candidates
from fanfuse.evaluation.analysis.costs import Cost, compute_cost
from fanfuse.evaluation.analysis.diagnosis import Diagnosis, Miss
from fanfuse.evaluation.analysis.presence import PRESENCE_SETTINGS, SourceRanks, rank_sources
from fanfuse.evaluation.analysis.rank_matrix import RankMatrix, build_rank_matrix
from fanfuse.evaluation.datasets.dataset import Question
from fanfuse.evaluation.datasets.qrels import QrelsMatcher
from fanfuse.evaluation.experiment.answering import SystemAnswerer
from fanfuse.evaluation.experiment.runner import SystemRunner
from fanfuse.evaluation.experiment.systems import System
from fanfuse.retrieval.result import Retrieval
from fanfuse.settings import Settings, get_fusion_depth
from fanfuse.types import Hit

TIMED_QUESTION_COUNT = 5
PACKED_QUESTION_COUNT = 20
_PROBE_COUNT = 3
_QUESTIONS_PER_BATCH = 32


@dataclass(frozen=True, slots=True)
class Outcome:
    """One question under every system. Whole retrievals would be too large to keep."""

    question: Question
    rankings: Mapping[str, Sequence[str]]
    costs: Mapping[str, Cost]
    skipped_llm: str | None
    misses: Sequence[Miss]
    rank_matrix: RankMatrix
    source_ranks: SourceRanks


@dataclass(frozen=True, slots=True)
class OutcomeCollector:
    runner: SystemRunner
    systems: Sequence[System]
    diagnosed: System
    matcher: QrelsMatcher
    answerer: SystemAnswerer

    @property
    def baseline(self) -> System:
        return [system for system in self.systems if system.is_single_query][-1]

    def collect_outcomes(
        self, questions: Sequence[Question], progress: Callable[[int, int], object]
    ) -> tuple[list[Outcome], dict[str, str]]:
        """Return the outcomes, and the error of each question for which a search failed."""
        outcomes, errors = [], {}
        max_query_count = max(system.resolved["num_queries"] for system in self.systems)
        for cache in self.runner.caches.values():
            cache.probe_depth([question.text for question in questions[:_PROBE_COUNT]])
        for index, question in enumerate(questions):
            progress(index, len(questions))
            if index % _QUESTIONS_PER_BATCH == 0:
                self.runner.prefetch(questions[index : index + _QUESTIONS_PER_BATCH], max_query_count)
            try:
                outcomes.append(self._build_outcome(question))
            except SearchError as error:
                errors[question.id] = str(error)
                if not outcomes and len(errors) == min(len(questions), _QUESTIONS_PER_BATCH):
                    raise SearchError(
                        f"A search failed for every question tried: {error}", error.failures
                    ) from None
        progress(len(questions), len(questions))
        return outcomes, errors

    def time_searches(
        self, questions: Sequence[Question], progress: Callable[[int, int], object]
    ) -> dict[str, list[float]]:
        """Return each system's seconds for uncached retrievals of a sample, without the LLM."""
        sample = _sample_evenly(questions, TIMED_QUESTION_COUNT)
        seconds: dict[str, list[float]] = {system.name: [] for system in self.systems}
        for count, question in enumerate(sample, 1):
            for system in self.systems:
                with suppress(SearchError):  # no score depends on this run
                    retrieval = self.runner.retrieve(system, question, is_cached=False)
                    seconds[system.name].append(retrieval.timings["total"])
            progress(count, len(sample))
        return seconds

    def count_prompt_tokens(self, system: System, questions: Sequence[Question]) -> list[int]:
        """Return the size of the answer's prompt for a sample of `questions`."""
        contexts = []
        for question in _sample_evenly(questions, PACKED_QUESTION_COUNT):
            with suppress(SearchError):
                contexts.append(self.answerer.pack_context(system, question))
        return [context.prompt_tokens for context in contexts if context]

    def _build_outcome(self, question: Question) -> Outcome:
        results = {system.name: self.runner.retrieve(system, question) for system in self.systems}
        recordings = self.runner.recordings[question.id]
        diagnosis = self._diagnose(question, results[self.diagnosed.name])
        return Outcome(
            question,
            {name: self.matcher.build_ranking(result.hits, question) for name, result in results.items()},
            {name: compute_cost(result, recordings[name]) for name, result in results.items()},
            diagnosis.retrieval.skipped_llm,
            diagnosis.list_misses(),
            build_rank_matrix(diagnosis),
            self._rank_sources(diagnosis),
        )

    def _diagnose(self, question: Question, retrieval: Retrieval) -> Diagnosis:
        settings = self.diagnosed.route(question).resolved
        unreranked = retrieval
        if settings["reranker"] is not None:
            changes = Settings(reranker=None, top_k=get_fusion_depth(settings), window=settings["window"])
            unreranked = self.runner.retrieve(self.diagnosed.with_settings(changes), question)
        fused = rank_candidates(unreranked, settings)
        packed = self._pack_hits(question, retrieval)
        return Diagnosis(question, retrieval, fused, packed, settings, self.matcher, self.runner.caches)

    def _rank_sources(self, diagnosis: Diagnosis) -> SourceRanks:
        retrieval, fused = diagnosis.retrieval, diagnosis.fused
        if retrieval.skipped_llm or diagnosis.settings["reranker"] is not None:
            retrieval = self.runner.retrieve(
                self.diagnosed.with_settings(PRESENCE_SETTINGS), diagnosis.question
            )
            fused = rank_candidates(retrieval, diagnosis.settings)
        return rank_sources(retrieval, fused, diagnosis.settings["id_fields"])

    def _pack_hits(self, question: Question, retrieval: Retrieval) -> Sequence[Hit]:
        if self.answerer.max_context_tokens is None or not retrieval.hits:
            return retrieval.hits
        context = self.answerer.pack_context(self.diagnosed, question)
        return context.sources if context else ()


def _sample_evenly(questions: Sequence[Question], max_count: int) -> list[Question]:
    count = min(len(questions), max_count)
    return [questions[index * len(questions) // count] for index in range(count)]
