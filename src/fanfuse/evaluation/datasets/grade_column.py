"""Finds the column that says whether a row's document is relevant."""

import re
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fanfuse.documents import Record
from fanfuse.errors import InputError
from fanfuse.evaluation.datasets import fields
from fanfuse.evaluation.datasets.dataset import format_names
from fanfuse.metadata import split_field_name

_STANDARD_NAMES = ("grade", "relevance", "score")
# Matches a name in snake case, such as is_relevant, human_label or relevance_score.
_GRADE_NAME = re.compile(
    r"(?!num|n_|count|total)(?:\w+_)?(?:(?:ir|non|not)?relevan[a-z]+|q?rel|label|grade|rating|judge?ment|negative)"
    r"(?:_score|_level|_value|_flag)?"
)
_NEGATION = re.compile(r"(?:ir|non|not)relevan\w+|not|non|negative")
_MAX_INFERRED_GRADE = 4


@dataclass(frozen=True, slots=True)
class GradeColumn:
    name: str

    def read_grade(self, record: Record) -> int:
        """An empty cell means 1 under a standard name. Under any other it may be an unticked box."""
        if (value := fields.get_optional(record, self.name)) is None:
            if _has_standard_name(self.name):
                return 1
            raise InputError(f"{self.name!r} is empty. Write 1 for a relevant document, and 0 for any other.")
        grade = fields.parse_grade(value)
        return int(grade <= 0) if _is_negated(self.name) else grade


def find_grade_columns(
    records: Sequence[Record], question_keys: Sequence[Hashable], document_columns: Collection[str]
) -> list[GradeColumn]:
    """Return the columns whose name and values are those of grades. Raise if another might hold grades."""
    columns, unidentified = [], []
    for name in dict.fromkeys(name for record in records for name in record.fields):
        cells = [record.fields.get(name) for record in records]
        grades = [_parse_grade_or_none(cell) for cell in cells if not fields.is_missing(cell)]
        is_small = bool(grades) and all(
            grade is not None and grade <= _MAX_INFERRED_GRADE for grade in grades
        )
        if name in document_columns:  # `relevant` is a flag only next to another column of documents
            columns += [name] * (is_small and len(document_columns) > 1 and _has_grade_name(name))
        elif _has_grade_name(name):  # but `label` may hold a topic, and `negative` the id of a document
            columns += [name] * (is_small if _is_negated(name) else 2 * grades.count(None) < len(grades))
        elif is_small and _marks_some_rows(cells, question_keys):
            unidentified.append(name)
    names = (name for record in records for name in record.fields if _has_standard_name(name))
    if not (columns := columns or list(dict.fromkeys(names))) and unidentified:
        raise InputError(
            f"The column {format_names(map(repr, unidentified))} may say which documents are relevant. "
            "If it does, name it 'grade'. Otherwise remove it, or add a column 'grade' with 1 in each row."
        )
    return [GradeColumn(name) for name in columns]


def read_grade(record: Record, columns: Sequence[GradeColumn]) -> int:
    grades = [column.read_grade(record) for column in columns] or [1]
    if min(grades) <= 0 < max(grades):
        names = format_names(repr(column.name) for column in columns)
        raise InputError(f"The columns {names} disagree on whether the document is relevant. Keep one.")
    return max(grades)


def _has_standard_name(name: str) -> bool:
    return "".join(split_field_name(name)) in _STANDARD_NAMES


def _has_grade_name(name: str) -> bool:
    is_numbered = name[-1:].isdigit()  # "relevant 2" holds a second document
    return _has_standard_name(name) or (
        not is_numbered and bool(_GRADE_NAME.fullmatch("_".join(split_field_name(name))))
    )


def _is_negated(name: str) -> bool:
    return any(map(_NEGATION.fullmatch, split_field_name(name)))


def _parse_grade_or_none(value: Any) -> int | None:
    with suppress(InputError):
        return fields.parse_grade(value)
    return None


def _marks_some_rows(cells: Sequence[Any], question_keys: Sequence[Hashable]) -> bool:
    """Whether some question has both a positive and a zero value."""
    signs = {
        (key, (_parse_grade_or_none(cell) or 0) > 0) for key, cell in zip(question_keys, cells, strict=True)
    }
    return len(signs) > len(set(question_keys))
