"""The results of an evaluation, which the reports read."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fanfuse.errors import InputError
from fanfuse.evaluation.analysis.answers import AnswerSummary, QuestionAnswers
from fanfuse.evaluation.analysis.comparison import Group
from fanfuse.evaluation.analysis.costs import Cost
from fanfuse.evaluation.analysis.diagnosis import CAUSE_DESCRIPTIONS, Cause, Miss
from fanfuse.evaluation.analysis.presence import Presence, SourceRanks, compute_presence
from fanfuse.evaluation.analysis.rank_matrix import RankMatrix
from fanfuse.evaluation.analysis.tuning import Tuning
from fanfuse.evaluation.analysis.verdict import Verdict
from fanfuse.evaluation.datasets.dataset import Question, select_questions


@dataclass(frozen=True, slots=True)
class QuestionResult:
    question: Question
    scores: Mapping[str, Mapping[str, float]]
    """By system and measure."""
    rewrites: Sequence[str]
    """This and the rest describe the diagnosed system."""
    skipped_llm: str | None
    misses: Sequence[Miss]
    rank_matrix: RankMatrix = field(repr=False)
    source_ranks: SourceRanks = field(repr=False)


@dataclass(frozen=True, slots=True)
class Results:
    verdict: Verdict
    warnings: Sequence[str]
    """What was omitted or may bias the verdict."""
    notes: Sequence[str]
    """How the figures were measured."""
    cutoff: int
    baseline: str
    diagnosed: str
    groups: Sequence[Group]
    """All questions first, then each type."""
    costs: Mapping[str, Cost]
    tuning: Tuning | None
    questions: Sequence[QuestionResult]
    left_out: Mapping[str, str]
    """The error of each question whose plan or search failed. No system is scored on these."""
    answer_scores: Mapping[str, AnswerSummary]
    """By system. It is empty unless an LLM answered questions that have a reference answer or none."""
    answers: Sequence[QuestionAnswers]

    @property
    def measures(self) -> dict[str, str]:
        """Each measure's key and title."""
        k = self.cutoff
        return {"ndcg": f"nDCG@{k}", "recall": f"Recall@{k}", "mrr": f"MRR@{k}", "first": "First"}

    @property
    def causes(self) -> dict[Cause, int]:
        """How many of the diagnosed system's misses have each cause."""
        counts = Counter(miss.cause for result in self.questions for miss in result.misses)
        return {cause: counts[cause] for cause in CAUSE_DESCRIPTIONS if counts[cause]}

    def select(self, *names: str) -> list[QuestionResult]:
        """Return the questions with any of these ids, types or texts; with no name, all of them."""
        for id_ in filter(self.left_out.__contains__, names):
            raise InputError(f"Question {id_} was not scored: {self.left_out[id_]}")
        by_id = {result.question.id: result for result in self.questions}
        return [
            by_id[question.id] for question in select_questions([r.question for r in self.questions], names)
        ]

    def presence(self, *names: str, limit: int | None = 20) -> list[Presence]:
        """Return each source's share of the selected questions' sub-queries, by descending share."""
        return compute_presence([result.source_ranks for result in self.select(*names)], limit)
