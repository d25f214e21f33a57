"""Reads the values that question, qrels and rewrites files have in common."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unicodedata import normalize

from fanfuse.documents import Record
from fanfuse.documents.normalization import normalize_text
from fanfuse.errors import InputError
from fanfuse.evaluation.datasets.dataset import Question, format_names
from fanfuse.text.sanitization import make_excerpt

ID = ("_id", "id", "query id", "question id", "qid")
QUESTION = ("question", "query", "question text", "query text", "text")
_TYPE = ("type", "types", "question type", "query type", "category", "kind")
_HISTORY = ("history", "chat history", "conversation")
_MAX_LITERAL_CHARS = 100_000
# How programs and people write an empty cell: no letter or digit, or one of these.
_MISSING_VALUE = re.compile(
    r"[\W_]*+(?:n\W?a|nan|none|null|nil|empty|not applicable|no history)?[\W_]*+", re.IGNORECASE
)
_BOOLEANS = dict.fromkeys(("true", "yes", "y", "t", "relevant"), True) | dict.fromkeys(
    ("false", "no", "n", "f", "irrelevant", "not relevant", "non relevant"), False
)
_FORMULA = re.compile(r"'*\s*[=+\-@＝＋－＠]")


@contextmanager
def locate_errors(path: Path, record: Record | None = None) -> Iterator[None]:
    """Prefix an InputError with the file and the row."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}, row {record.row}: {error}" if record else f"{path}: {error}") from None


def get_required(record: Record, *names: str) -> Any:
    if (value := record.get(*names)) is None:
        raise InputError(f"{names[0]!r} is missing or empty. The row has: {format_names(record.fields)}.")
    return value


def is_missing(value: Any) -> bool:
    return bool(_MISSING_VALUE.fullmatch(str(value)))


def get_optional(record: Record, *names: str) -> Any:
    """Return the first of the named fields that is filled, or None for a placeholder such as "N/A"."""
    value = record.get(*names)
    return None if is_missing(value) else value


def read_flag(record: Record, *names: str) -> bool | None:
    if (value := get_optional(record, *names)) is None:
        return None
    with suppress(InputError):
        return parse_grade(value) > 0
    raise InputError(f"{names[0]!r} must be true or false, not {make_excerpt(str(value), 60)!r}.")


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula. `parse_text` removes it."""
    return f"'{text}" if _FORMULA.match(text) else text


def parse_text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise InputError(f"{make_excerpt(repr(value), 60)} must be text or a number.")
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return normalize_text(text.removeprefix("'") if _FORMULA.match(text) else text)


def parse_grade(value: Any) -> int:
    if (flag := _BOOLEANS.get(re.sub(r"[\W_]+", " ", str(value)).strip().casefold())) is not None:
        return int(flag)
    with suppress(ValueError):
        if (grade := float(re.sub(r",0{1,2}$", "", parse_text(value)))).is_integer():
            return int(grade)
    raise InputError(f"The grade {make_excerpt(str(value), 60)!r} is not a whole number, true or false.")


def parse_literal(value: Any) -> Any:
    """Parse a cell that holds a list or a dict, as JSON or as a Python literal."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(value[:_MAX_LITERAL_CHARS])
    return value


def parse_names(value: Any) -> list[str]:
    """Parse a list, or one text with `;`, `|` or line breaks between the names."""
    value = parse_literal(value)
    if isinstance(value, str):
        value = re.split(r"[;|\n]", value)
    items = value if isinstance(value, list) else [value]
    return [name for item in items if item is not None and (name := parse_text(item))]


def read_types(record: Record, field: str | None) -> list[str]:
    """Read from the row or its `metadata`, in lower case so that two spellings are one type."""
    names = (field,) if field else _TYPE
    value = get_optional(record, *names)
    if value is None and isinstance(metadata := record.get("metadata"), dict):
        value = Record(record.row, metadata).get(*names)
    if isinstance(value, bool):
        value = str(value)
    return [
        " ".join(normalize("NFKC", name).lower().split()).rstrip(".") or name for name in parse_names(value)
    ]


def check_type_field(questions: Sequence[Question], field: str | None, path: Path) -> None:
    if field is not None and not any(question.types for question in questions):
        raise InputError(f"{path}: no question has a value under {field!r} to be grouped by.")


def read_history(record: Record) -> Any:
    """Plain text is one user turn. In a list of texts, the turns alternate and the user's is first."""
    history = parse_literal(get_optional(record, *_HISTORY)) or []
    if isinstance(history, str):
        if history.startswith(("[{", '["')):
            raise InputError("The history begins like JSON, but is not valid JSON.")
        history = [] if history.casefold() in ("0", "false") else [parse_text(history)]
    if isinstance(history, list) and all(isinstance(turn, str) for turn in history):
        return [
            {"role": ("user", "assistant")[index % 2], "content": turn} for index, turn in enumerate(history)
        ]
    return history
