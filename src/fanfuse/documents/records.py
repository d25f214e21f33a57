"""Reads the rows of CSV, TSV, XLSX and JSON Lines files, and the objects of a JSON list."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fanfuse.documents.discovery import log_skip
from fanfuse.documents.file_io import prefix_errors
from fanfuse.documents.formats import get_reader_name, read_document
from fanfuse.documents.model import Omission, Row
from fanfuse.documents.readers.rows import stream_rows
from fanfuse.errors import InputError

_NON_ALPHANUMERIC = re.compile(r"[\W_]+")


@dataclass(frozen=True, slots=True)
class Record:
    """One row. Cells of a table are trimmed text, and JSON values keep their types."""

    row: int
    """As a spreadsheet numbers it; in JSON Lines, the line; in a JSON list, the index from 1."""
    fields: Mapping[str, Any]

    def get(self, *names: str) -> Any:
        """Return the first of the named fields that is filled, ignoring letter case and punctuation."""
        filled = {
            _normalize_name(name): value for name, value in self.fields.items() if value not in (None, "")
        }
        return next((filled[name] for name in map(_normalize_name, names) if name in filled), None)


def read_records(path: str | os.PathLike[str]) -> list[Record]:
    """Read the records, without titles, notes and totals. An InputError names the file, row and cause."""
    with prefix_errors(Path(path)):
        return list(_stream_records(Path(path)))


def _stream_records(path: Path) -> Iterator[Record]:
    for part in read_document(path).parts if get_reader_name(path) == "xlsx" else stream_rows(path):
        if isinstance(part, Row):
            yield Record(part.number, part.fields)
        elif isinstance(part, Omission):
            if part.invalidates_records:
                raise InputError(f"{part.location}: {part.reason}")
            log_skip(f"{path}, {part.location}: {part.reason}")


def _normalize_name(name: str) -> str:
    return _NON_ALPHANUMERIC.sub("", name).casefold()
