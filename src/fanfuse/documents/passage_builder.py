"""Turns the parts of one document into passages with ids and metadata."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from fanfuse.documents.dates import format_iso_date
from fanfuse.documents.discovery import SkipCallback, SourceFile
from fanfuse.documents.model import Document, Omission, Row, Section, Table, TableNote
from fanfuse.documents.normalization import normalize_lines, normalize_text
from fanfuse.documents.outline import OutlinedText
from fanfuse.metadata import DATE_FIELDS
from fanfuse.text.sanitization import make_excerpt
from fanfuse.types import FILE_LABEL, Passage

_RESERVED_KEYS = ("source", FILE_LABEL, "title", "doc_id", "date", "position", "page", "sheet", "row")
_DATE_IN_FILE_NAME = re.compile(r"(?<!\d)\d{4}-\d\d-\d\d(?!\d)")
_MAX_TITLE_CHARS = 200
_IDENTIFYING_COLUMN_COUNT = 3


class _Columns(NamedTuple):
    """The metadata key of each column, and the columns that give a row its title and date."""

    keys: dict[str, str]
    title_columns: list[str]
    date_columns: list[str]


class PassageBuilder:
    def __init__(self, file: SourceFile, document: Document, chunk_chars: int, on_skip: SkipCallback) -> None:
        self._document, self._chunk_chars, self._on_skip = document, chunk_chars, on_skip
        self._source = file.path.as_posix()
        # A hash of the real path tells equal names in two directories apart, without revealing either.
        self._doc_id = hashlib.sha256(os.fsencode(os.path.realpath(file.path))).hexdigest()[:16]
        self._metadata: dict[str, Any] = {
            "source": self._source,
            FILE_LABEL: file.label,
            "title": make_excerpt(normalize_text(document.title or ""), _MAX_TITLE_CHARS) or file.path.stem,
            "doc_id": self._doc_id,
        }
        name_date = _DATE_IN_FILE_NAME.search(file.path.stem)
        self._date = (name_date and format_iso_date(name_date[0])) or document.date
        self._chunk_counts: Counter[str] = Counter()  # by doc_id
        self._has_reported_date = False

    def build_passages(self) -> Iterator[Passage]:
        for part in self._document.parts:
            match part:
                case Row():
                    yield from self._build_row(part)
                case Section(text, page):
                    metadata = self._get_metadata() | ({"page": page} if page else {})
                    location = f"{self._source}:{page}" if page else self._source
                    yield from self._number_chunks(text.split(self._chunk_chars), location, metadata)
                case TableNote(number, note, table):
                    chunks = OutlinedText(note + table.format_context()).split(self._chunk_chars)
                    yield from self._number_chunks(
                        chunks, self._locate_row(table, number), self._get_metadata(table)
                    )
                case Omission(location, reason):
                    self._on_skip(f"{self._source}, {location}: {reason}")

    def _get_metadata(self, table: Table | None = None) -> dict[str, Any]:
        metadata = self._metadata.copy()
        if self._date and not (table and table.has_dates):
            metadata["date"] = self._date
        if table and table.sheet:
            metadata["sheet"] = table.sheet
        return metadata

    def _locate_row(self, table: Table, number: int) -> str:
        return f"{self._source}:{table.sheet}:{number}" if table.sheet else f"{self._source}:{number}"

    def _number_chunks(
        self, chunks: Iterable[str], location: str, metadata: dict[str, Any]
    ) -> Iterator[Passage]:
        for number, chunk in enumerate(chunks, 1):
            position = self._chunk_counts[metadata["doc_id"]]
            self._chunk_counts[metadata["doc_id"]] += 1
            yield Passage(
                chunk, f"{location}#{number}" if number > 1 else location, {**metadata, "position": position}
            )

    def _build_row(self, row: Row) -> Iterable[Passage]:
        """A row is a document of its own, unless it has a `doc_id` column that groups it with others."""
        table, columns = row.table, _map_columns(tuple(row.fields))
        location = self._locate_row(table, row.number)
        metadata = self._get_metadata(table)
        metadata["doc_id"] = self._doc_id + location[len(self._source) :]
        metadata["row"] = row.number
        lines = []
        for name, value in row.fields.items():
            if text := value if type(value) is str else _format_value(value):
                lines.append(f"{name}: {text}")
                if len(text) <= self._chunk_chars:  # every chunk would repeat a longer value
                    metadata[columns.keys[name]] = value
        if not lines:
            return ()
        for name in columns.title_columns:
            if title := _format_value(row.fields[name]):
                metadata["title"] = title[:_MAX_TITLE_CHARS]
                break
        if columns.date_columns:
            self._set_date(row, columns.date_columns, metadata)
        chunks = self._split_row(lines, table.format_context())
        if own_doc_id := _format_value(metadata.get("doc_id_column")):
            metadata["doc_id"] = own_doc_id
        elif len(chunks) == 1:
            metadata["position"] = 0
            return (Passage(chunks[0], location, metadata),)
        return self._number_chunks(chunks, location, metadata)

    def _split_row(self, lines: list[str], suffix: str) -> list[str]:
        """`suffix` follows the cells, because a record's first line should say what it is."""
        text = "\n".join(lines)
        if len(text) <= self._chunk_chars:
            return [text + suffix]
        max_chars = self._chunk_chars // 5
        identity = make_excerpt(
            "; ".join(line for line in lines[:_IDENTIFYING_COLUMN_COUNT] if len(line) < max_chars), max_chars
        )
        chunks = OutlinedText(normalize_lines(text)).split(self._chunk_chars)
        return [
            (f"{identity}\n" if index and identity else "") + chunk + suffix
            for index, chunk in enumerate(chunks)
        ]

    def _set_date(self, row: Row, names: list[str], metadata: dict[str, Any]) -> None:
        metadata.pop("date", None)
        if (name := next((name for name in names if row.fields[name]), None)) is None:
            return
        if date := format_iso_date(row.fields[name], row.table.is_day_first):
            metadata["date"] = date
        elif not self._has_reported_date:
            self._has_reported_date = True
            self._on_skip(
                f"{self._source}, the date of row {row.number}: {make_excerpt(str(row.fields[name]), 40)!r} "
                "is ambiguous or no date, so date filters miss such rows. Write dates as YYYY-MM-DD."
            )


@lru_cache(maxsize=64)
def _map_columns(names: tuple[str, ...]) -> _Columns:
    keys = {name: name for name in names}
    for name in keys.keys() & _RESERVED_KEYS:
        while keys[name] in names:
            keys[name] += "_column"
    by_snake_case = {name.lower().replace(" ", "_"): name for name in reversed(names)}
    title_columns, date_columns = (
        [by_snake_case[field] for field in fields if field in by_snake_case]
        for fields in (("title", "name"), DATE_FIELDS)
    )
    return _Columns(keys, title_columns, date_columns)


def _format_value(value: Any) -> str:
    if value in (None, [], {}):
        return ""
    return value if isinstance(value, str) else normalize_text(json.dumps(value, ensure_ascii=False))
