"""Reads labelled questions from a table or a JSON file."""

import hashlib
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fanfuse.documents import Record, read_records
from fanfuse.errors import InputError
from fanfuse.evaluation.datasets import fields
from fanfuse.evaluation.datasets.dataset import Dataset, Question, check_question_count, format_names
from fanfuse.evaluation.datasets.generated_file import GENERATED, find_stale_questions
from fanfuse.evaluation.datasets.grade_column import GradeColumn, find_grade_columns, read_grade
from fanfuse.metadata import get_source_name
from fanfuse.types import Passage

# A column's name without case or punctuation. Numbers allow "source 1" and "source 2".
_DOCUMENT_COLUMN = re.compile(
    r"(?:(?:relevant|expected|gold)(?:ids?)?"
    r"|(?:relevant|expected|gold)?(?:(?:doc|document|passage|source|file)(?:ids?|s)?|corpusids?))\d*"
)
_ANSWER = (
    "answer",
    "answers",
    "reference answer",
    "expected answer",
    "gold answer",
    "ground truth",
    "reference",
)
_UNANSWERABLE = ("unanswerable", "not found")


def read_questions(
    path: str | os.PathLike[str], passages: Iterable[Passage] = (), *, type_field: str | None = None
) -> Dataset:
    """Read one question a row: `question`, and any of `relevant`, `answer` and `answerable`.

    `id`, `type`, `history` and `grade` are optional. Rows that repeat a question add to its qrels. With
    `passages`, the qrels are checked against them before anything is searched.
    """
    path, passages = Path(path), list(passages)
    records = read_records(path)
    row_questions = []
    for record in records:
        with fields.locate_errors(path, record):
            row_questions.append(_read_question(record, type_field))
    ids = [question.id for question in row_questions]
    check_question_count(len(set(ids)))
    columns = dict.fromkeys(name for record in records for name in record.fields)
    document_columns = [
        name for name in columns if _DOCUMENT_COLUMN.fullmatch(re.sub(r"[\W_]+", "", name).casefold())
    ]
    with fields.locate_errors(path):
        grade_columns = find_grade_columns(records, ids, document_columns)
    document_columns = [name for name in document_columns if GradeColumn(name) not in grade_columns]
    names = (name for passage in passages for name in (passage.id, get_source_name(passage)))
    names_with_commas = {name for name in names if name and "," in name}

    questions: dict[str, Question] = {}
    qrels: dict[str, dict[str, int]] = {id_: {} for id_ in ids}
    for record, question in zip(records, row_questions, strict=True):
        with fields.locate_errors(path, record):
            questions[question.id] = _merge_rows(questions.get(question.id, question), question)
            for name, grade in _read_qrels(record, document_columns, grade_columns, names_with_commas):
                if (qrels[question.id].get(name, grade) > 0) != (grade > 0):
                    raise InputError(f"{name!r} is marked both relevant and not relevant to this question.")
                qrels[question.id][name] = grade
    merged = [replace(question, relevant=qrels[id_]) for id_, question in questions.items()]
    if not any(question.is_labelled for question in merged):
        hint = f" The first row has: {format_names(records[0].fields)}." if records else ""
        raise InputError(f"{path}: no question has an id or a source under 'relevant', or an 'answer'.{hint}")
    fields.check_type_field(merged, type_field, path)

    warnings = []
    if unlabelled := [repr(question.text) for question in merged if not question.is_labelled]:
        warnings.append(f"Questions with no relevant document are left out: {format_names(unlabelled)}.")
    if stale_ids := find_stale_questions(merged, zip(ids, records, strict=True), passages):
        warnings.append(
            "Generated questions whose 'excerpt' is no longer in their relevant passage are left out: "
            f"{format_names(stale_ids)}. To keep one, check its 'relevant' and empty its 'excerpt'."
        )
    if not (
        kept := [question for question in merged if question.is_labelled and question.id not in stale_ids]
    ):
        raise InputError(f"{path}: {warnings[-1]}")
    return Dataset(kept, passages, warnings)


def _read_question(record: Record, type_field: str | None) -> Question:
    """Read everything but the qrels."""
    value = fields.parse_literal(fields.get_optional(record, *_ANSWER))
    values = value if isinstance(value, list) else [value]
    # An object, such as a span with offsets, is some other tool's data.
    answers = [fields.parse_text(str(item)) for item in values if isinstance(item, str | int | float)]
    types = fields.read_types(record, type_field)
    is_answerable = (
        fields.read_flag(record, "answerable", "is answerable", "has answer") is not False
        and not fields.read_flag(record, "unanswerable", "is unanswerable", "is impossible")
        and not any(text.casefold().rstrip(".") in _UNANSWERABLE for text in answers)
        and "unanswerable" not in types
    )
    question = Question(
        "",
        fields.parse_text(fields.get_required(record, *fields.QUESTION)),
        (),
        types,
        fields.read_history(record),
        answers=answers,
        is_answerable=is_answerable,
        is_generated=str(record.get("origin")).casefold() == GENERATED,
    )
    if (id_ := record.get(*fields.ID)) is None:
        # Not the row number, or an inserted row would give every later question another's rewrites.
        id_ = hashlib.sha256(json.dumps([question.text, question.history]).encode()).hexdigest()[:12]
    return replace(question, id=fields.parse_text(id_))


def _read_qrels(
    record: Record,
    columns: Sequence[str],
    grade_columns: Sequence[GradeColumn],
    names_with_commas: Collection[str],
) -> Iterator[tuple[str, int]]:
    for column in columns:
        value = fields.parse_literal(record.fields.get(column))
        if isinstance(value, dict):
            yield from ((fields.parse_text(name), fields.parse_grade(grade)) for name, grade in value.items())
            continue
        for name in fields.parse_names(value):
            is_one_name = isinstance(value, list) or (
                "," in name and any(n.endswith(name) for n in names_with_commas)
            )
            parts = [name] if is_one_name else filter(None, map(str.strip, name.split(",")))
            yield from ((part, read_grade(record, grade_columns)) for part in parts)


def _merge_rows(earlier: Question, later: Question) -> Question:
    if (earlier.text, earlier.history) != (later.text, later.history):
        raise InputError(f"An earlier, different question has the same id, {later.id!r}.")
    return replace(
        earlier,
        types=[*earlier.types, *later.types],
        answers=[*earlier.answers, *later.answers],
        is_answerable=earlier.is_answerable and later.is_answerable,
    )
