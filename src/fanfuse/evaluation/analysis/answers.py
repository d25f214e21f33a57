"""Scores answers against reference answers, and abstentions on unanswerable questions."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from fanfuse.errors import InputError, LLMError, SearchError
from fanfuse.evaluation.analysis.significance import Interval, compute_paired_interval
from fanfuse.evaluation.datasets.dataset import Question
from fanfuse.evaluation.experiment.answering import SystemAnswerer
from fanfuse.evaluation.experiment.recorder import OutageError
from fanfuse.evaluation.experiment.systems import System
from fanfuse.generation.answer import Answer, Status
from fanfuse.text.terms import extract_terms
from fanfuse.text.tokenization import tokenize
from fanfuse.types import Usage

_CITATION = re.compile(r"\[\d+\]")  # a numeric reference answer would match it
_ABSTENTIONS: Sequence[Status] = ("not_found", "chat")


@dataclass(frozen=True, slots=True)
class ScoredAnswer:
    text: str
    status: Status
    score: float
    """The share of the reference answer's terms in `text` or, if unanswerable, 1 for an abstention."""
    usage: Usage


@dataclass(frozen=True, slots=True)
class QuestionAnswers:
    question: Question
    systems: Mapping[str, ScoredAnswer]


@dataclass(frozen=True, slots=True)
class AnswerSummary:
    """One system's means. A value is None if no question measures it."""

    recall: float | None
    """Of the reference answers' terms."""
    recall_gain: Interval | None
    """Over the baseline."""
    answered: float | None
    """The share of the answerable questions on which the system did not abstain."""
    abstained: float | None
    """The share of the unanswerable questions on which it did."""


def collect_answers(
    answerer: SystemAnswerer,
    systems: Sequence[System],
    questions: Sequence[Question],
    progress: Callable[[int, int], object],
) -> tuple[list[QuestionAnswers], dict[str, str]]:
    """Return the answers, and the error of each question that some system failed to answer."""
    results = []
    errors: dict[str, str] = {}
    for index, question in enumerate(questions):
        progress(index, len(questions))
        try:
            answers = {system.name: answerer.answer_question(system, question) for system in systems}
        except OutageError as error:
            errors |= {remaining.id: str(error) for remaining in questions[index:]}
            break
        except (InputError, LLMError, SearchError) as error:
            errors[question.id] = str(error)
        else:
            results.append(
                QuestionAnswers(question, {name: _score_answer(a, question) for name, a in answers.items()})
            )
    progress(len(questions), len(questions))
    return results, errors


def summarize_answers(results: Sequence[QuestionAnswers], baseline: str) -> dict[str, AnswerSummary]:
    answerable = [result.systems for result in results if result.question.is_answerable]
    unanswerable = [result.systems for result in results if not result.question.is_answerable]

    def summarize_system(name: str) -> AnswerSummary:
        abstained = fmean(answers[name].score for answers in unanswerable) if unanswerable else None
        if not answerable:
            return AnswerSummary(None, None, None, abstained)
        scores, baseline_scores = ([answers[key].score for answers in answerable] for key in (name, baseline))
        answered = fmean(answers[name].status not in _ABSTENTIONS for answers in answerable)
        return AnswerSummary(
            fmean(scores), compute_paired_interval(scores, baseline_scores), answered, abstained
        )

    return {name: summarize_system(name) for result in results[:1] for name in result.systems}


def _score_answer(answer: Answer, question: Question) -> ScoredAnswer:
    has_abstained = answer.status in _ABSTENTIONS
    if not question.is_answerable:
        score = float(has_abstained)
    else:
        text = "" if has_abstained else _CITATION.sub(" ", answer.text)
        score = max(_compute_term_recall(text, reference, question.text) for reference in question.answers)
    return ScoredAnswer(answer.text, answer.status, score, answer.usage)


def _compute_term_recall(text: str, reference: str, question: str) -> float:
    """Repeating the question earns nothing, unless the reference answer has no other term."""
    if terms := extract_terms(reference):
        terms = terms - extract_terms(question) or terms
        return len(terms & extract_terms(text, len(text))) / len(terms)
    return float(
        set(tokenize(reference)) <= set(tokenize(text)) and bool(text)
    )  # only stop words, such as "no"
