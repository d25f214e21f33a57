"""Reads CSV, TSV and JSON Lines, one row at a time."""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from fanfuse.documents.file_io import open_text
from fanfuse.documents.json_values import parse_json
from fanfuse.documents.model import Document, Part, Row, Table
from fanfuse.documents.normalization import normalize_text
from fanfuse.documents.tables.delimited import split_delimited
from fanfuse.documents.tables.parser import parse_tables
from fanfuse.errors import InputError

_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_OPENING_FENCE = re.compile(r"```\w*\n")
_JSON_LIST = re.compile(r"\s*\[\s*\{")
_SAMPLE_CHARS = 1_000_000
_UNTITLED_TABLE = Table()


def read_document(path: Path) -> Document:
    return Document(stream_rows(path))


def stream_rows(path: Path) -> Iterator[Part]:
    """Yield the rows of delimited text, JSON Lines or a JSON list, whichever the content is."""
    with open_text(path) as file:
        head = file.readlines(_SAMPLE_CHARS)
        tail: Iterable[str] = file
        if head and _OPENING_FENCE.match(head[0]):  # copied from a chat; the rows keep their numbers
            content = "".join(["\n", *head[1:], *file]).rstrip().removesuffix("```")
            head, tail = io.StringIO(content).readlines(), ()
        start = "".join(head[:100])
        if _JSON_LIST.match(start):
            for number, value in enumerate(parse_json("".join(chain(head, tail))), 1):
                yield convert_object(value, number, "item")
        elif path.suffix.lower() in _JSON_LINES_SUFFIXES or start.lstrip().startswith('{"'):
            yield from parse_json_lines(chain(head, tail))
        else:
            yield from parse_tables(split_delimited(head, tail))


def parse_json_lines(lines: Iterable[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if line := line.lstrip("\ufeff").strip():
            yield convert_object(parse_json(line, number), number, "line")


def convert_object(value: Any, number: int, unit: str = "item", table: Table = _UNTITLED_TABLE) -> Row:
    """Convert the JSON object at line or item `number` to a row."""
    if not isinstance(value, dict):
        raise InputError(
            f"{unit} {number} is not a JSON object. Give one object a line, or one list of objects."
        )
    fields = {
        normalize_text(name): normalize_text(field) if isinstance(field, str) else field
        for name, field in value.items()
    }
    return Row(number, fields, table)
