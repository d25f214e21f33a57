"""Reads JSON: lists of objects as rows, and everything else as `key.path: value` lines."""

import json
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from fanfuse.documents.dates import format_iso_date
from fanfuse.documents.file_io import read_text
from fanfuse.documents.json_values import parse_json
from fanfuse.documents.model import Document, Part, Section, Table
from fanfuse.documents.normalization import normalize_lines
from fanfuse.documents.outline import OutlinedText
from fanfuse.documents.readers.rows import convert_object, parse_json_lines
from fanfuse.metadata import DATE_FIELDS, find_field
from fanfuse.text.sanitization import make_excerpt

_JSON_LINES = re.compile(r"\s*\{.*\}[ \t]*\n\s*\{")
_MAX_PATH_CHARS = 200


def read_document(path: Path) -> Document:
    text = read_text(path)
    if _JSON_LINES.match(text):
        return Document(parse_json_lines(text.split("\n")))
    value = parse_json(text) if text.strip() else None
    if not isinstance(value, dict):
        return Document(_split_object({"": value}))
    title, date_field = value.get("title"), find_field(value, DATE_FIELDS)
    date = format_iso_date(value[date_field]) if date_field else None
    return Document(_split_object(value), title if isinstance(title, str) else None, date)


def is_record_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _split_object(value: dict[str, Any]) -> Iterator[Part]:
    text = OutlinedText()
    for line in _flatten_value({key: item for key, item in value.items() if not is_record_list(item)}, ""):
        text.append(normalize_lines(line) + "\n")
    yield Section(text)
    numbers = count(1)
    for key, items in value.items():
        if is_record_list(items):
            table = Table(make_excerpt(key, _MAX_PATH_CHARS))
            yield from (convert_object(item, next(numbers), table=table) for item in items)


def _flatten_value(value: Any, path: str) -> Iterator[str]:
    if isinstance(value, dict) or (
        isinstance(value, list) and any(isinstance(item, dict | list) for item in value)
    ):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from _flatten_value(item, f"{path[-_MAX_PATH_CHARS:]}.{key}" if path else str(key))
    elif value not in (None, "", []):
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        yield f"{path}: {text}" if path else text
