"""Labelled questions, and the passages they are asked about."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral

from fanfuse.errors import InputError
from fanfuse.filters import Where, intersect_filters
from fanfuse.history import History, validate_history
from fanfuse.limits import validate_question
from fanfuse.text.sanitization import make_excerpt
from fanfuse.types import Message, Passage

MAX_QUESTIONS = 100_000
MAX_TYPES = 200
MAX_GRADE = 100

_MAX_LISTED_NAMES = 5


@dataclass(frozen=True, slots=True, init=False)
class Question:
    """A question and its labels.

    `relevant` is a list of ids or sources, or a grade for each, where 0 is not relevant. `answers` are
    alternative reference answers. An unanswerable question has neither.
    """

    id: str
    text: str
    relevant: Mapping[str, int]
    types: Sequence[str]
    history: Sequence[Message]
    answers: Sequence[str]
    is_answerable: bool
    is_generated: bool
    """Whether a model wrote it from a passage."""

    def __init__(
        self,
        id: str,
        text: str,
        relevant: str | Iterable[str] | Mapping[str, int] = (),
        types: str | Iterable[str] = (),
        history: History = (),
        *,
        answers: str | Iterable[str] = (),
        is_answerable: bool = True,
        is_generated: bool = False,
    ) -> None:
        grades = relevant if isinstance(relevant, Mapping) else dict.fromkeys(_as_iterable(relevant), 1)
        for name, grade in grades.items():
            if not isinstance(grade, Integral) or int(grade) > MAX_GRADE:
                raise InputError(
                    f"The grade of {name!r} must be a whole number up to {MAX_GRADE}, not {grade!r}."
                )
        values = {
            "id": str(id),
            "text": validate_question(text),
            "relevant": {
                str(name): int(grade) for name, grade in grades.items() if grade > 0 and is_answerable
            },
            "types": tuple(dict.fromkeys(map(str, _as_iterable(types)))),
            "history": validate_history(history, text.strip()),
            "answers": tuple(
                dict.fromkeys(filter(str.strip, map(str, _as_iterable(answers) if is_answerable else ())))
            ),
            "is_answerable": is_answerable,
            "is_generated": is_generated,
        }
        for name, value in values.items():
            object.__setattr__(self, name, value)

    @property
    def has_answer_label(self) -> bool:
        return bool(self.answers) or not self.is_answerable

    @property
    def is_labelled(self) -> bool:
        return bool(self.relevant) or self.has_answer_label


@dataclass(frozen=True, slots=True)
class Dataset:
    """Questions, with the passages if they are known, so that the judgements can be checked against them."""

    questions: Sequence[Question]
    passages: Sequence[Passage] = field(default=(), repr=False)
    warnings: Sequence[str] = ()

    def __post_init__(self) -> None:
        check_question_count(len(self.questions))
        if not self.questions:
            raise InputError("There is no question with a relevant document to score it by.")
        ids = Counter(question.id for question in self.questions)
        if duplicates := [id_ for id_, count in ids.items() if count > 1]:
            raise InputError(f"Several questions have the same id: {format_names(duplicates)}.")
        if unjudged := [question.id for question in self.questions if not question.is_labelled]:
            raise InputError(
                f"These questions have no relevant document or answer: {format_names(unjudged)}."
            )
        if (count := len({name for question in self.questions for name in question.types})) > MAX_TYPES:
            raise InputError(f"The questions have {count:,} types; the limit is {MAX_TYPES}.")


def filter_passages(passages: Sequence[Passage], where: Where) -> Sequence[Passage]:
    if not passages or (condition := intersect_filters(where)) is None:
        return passages
    if matching := [passage for passage in passages if condition.matches(passage.metadata)]:
        return matching
    raise InputError(f"None of the {len(passages):,} passages matches where={condition.to_dict()}.")


def select_questions(questions: Sequence[Question], names: Sequence[str]) -> list[Question]:
    """Return the questions with any of these ids, types or texts; with no name, all of them."""
    selected: dict[str, Question] = {}
    for name in names:
        matches = {
            question.id: question
            for question in questions
            if name == question.id or name.casefold() in map(str.casefold, (question.text, *question.types))
        }
        if not matches:
            known = [*(type_ for q in questions for type_ in q.types), *(q.id for q in questions)]
            raise InputError(f"No question has the id, type or text {name!r}. Try: {format_names(known)}.")
        selected |= matches
    return list(selected.values() if names else questions)


def shuffle_questions(questions: Sequence[Question]) -> list[Question]:
    """Shuffle deterministically, whatever the input order. Questions with the same text stay adjacent."""
    return sorted(questions, key=lambda q: (hashlib.sha256(ascii(q.text.casefold()).encode()).digest(), q.id))


def check_question_count(count: int) -> None:
    if count > MAX_QUESTIONS:
        raise InputError(f"There are more questions than the limit of {MAX_QUESTIONS:,}.")


def format_names(names: Iterable[str]) -> str:
    """Format the first few distinct names for a message, with a count of the rest."""
    distinct = list(dict.fromkeys(names))
    text = ", ".join(make_excerpt(name, 160) for name in distinct[:_MAX_LISTED_NAMES])
    return (
        text
        if len(distinct) <= _MAX_LISTED_NAMES
        else f"{text} and {len(distinct) - _MAX_LISTED_NAMES:,} more"
    )


def _as_iterable(names: str | Iterable[str]) -> Iterable[str]:
    return [names] if isinstance(names, str) else names
