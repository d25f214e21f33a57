"""What a reader returns: a document as a stream of sections, table rows and omissions."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from fanfuse.documents.outline import OutlinedText

_DEFAULT_SHEET_NAME = re.compile(r"Sheet ?\d*")


@dataclass(frozen=True, slots=True)
class Section:
    """Continuous text: a whole file, a page or a slide."""

    text: OutlinedText
    page: int | None = None


@dataclass(frozen=True, slots=True)
class Table:
    """What the rows of one table share."""

    caption: str = ""
    """The title lines above the header. Each row's text repeats them."""
    sheet: str | None = None
    has_dates: bool = False
    """Whether a column holds dates, in which case the file's date says nothing about a row."""
    is_day_first: bool | None = None
    """The order of dates such as 01/02/2026, if the first rows show it."""

    def format_context(self) -> str:
        """Return the lines that follow each row's text: the caption, and the sheet's name if it has one."""
        sheet_line = (
            f"\nSheet: {self.sheet}" if self.sheet and not _DEFAULT_SHEET_NAME.fullmatch(self.sheet) else ""
        )
        return f"\n{self.caption}{sheet_line}" if self.caption else sheet_line


@dataclass(slots=True)
class Row:
    """One record of a table or of a JSON list."""

    number: int
    fields: Mapping[str, Any]
    table: Table


@dataclass(frozen=True, slots=True)
class TableNote:
    """A row that is no record, such as a total or a footnote."""

    number: int
    text: str
    table: Table


@dataclass(frozen=True, slots=True)
class Omission:
    """Something in a file that was not read, or may have been misread."""

    location: str
    reason: str
    invalidates_records: bool = False
    """Whether a caller that looks fields up by name would get wrong results."""


type Part = Section | Row | TableNote | Omission


@dataclass(frozen=True, slots=True)
class Document:
    parts: Iterable[Part]
    title: str | None = None
    date: str | None = None
    """In ISO 8601 format."""
