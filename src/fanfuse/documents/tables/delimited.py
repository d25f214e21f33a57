"""Splits delimited text into cells as spreadsheets save it: with any usual separator."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

from fanfuse.documents.file_io import MAX_FILE_BYTES
from fanfuse.documents.normalization import normalize_text
from fanfuse.documents.tables.cells import MAX_COLUMNS, Line
from fanfuse.documents.tables.parser import SAMPLE_ROWS
from fanfuse.errors import InputError

# On a tie the first wins: a comma is the most likely to be punctuation.
_SEPARATORS = "\t;|,"
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)
_LIST_ITEM = re.compile(r"(?:[^\w\s]|o|\w{1,2}[.)]|[\w ]+:)\t|\t+[^\t]*$")  # bullet, number, label, indent


def split_delimited(head: Sequence[str], tail: Iterable[str]) -> Iterator[Line]:
    """Yield the rows that are not empty. The separator is inferred from `head`, the file's first lines."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))  # the default is 128 kB a cell
    if head and (declaration := _DECLARED_SEPARATOR.match(head[0])):
        return _split_rows(chain(head[1:], tail), declaration[1])
    widths = {separator: _count_widths(head, separator) for separator in _SEPARATORS}
    separator = max(widths, key=lambda separator: max(widths[separator].values(), default=0))
    if not widths[separator]:
        return _split_rows(chain(head, tail), ",")
    return _split_rows(chain(head, tail), separator, widths[separator].most_common(1)[0][0])


def _count_widths(head: Sequence[str], separator: str) -> Counter[int]:
    """Count the sample's rows by cell count. The result is empty if `separator` splits under half."""
    widths: Counter[int] = Counter()
    with suppress(InputError):  # a wrong separator fails on quotes; a real error is raised again later
        for _, cells in islice(_split_rows(head, separator), SAMPLE_ROWS):
            widths[len(cells)] += 1
    unsplit_count = widths.pop(1, 0)
    return widths if widths.total() >= unsplit_count else Counter()


def _split_rows(lines: Iterable[str], separator: str, width: int = 0) -> Iterator[Line]:
    escaped = re.escape(separator)
    quoted_prefix = re.compile(rf'(?<![^{escaped}])("[^"{escaped}\n]+")([^"{escaped}\n][^{escaped}\n]*)')
    lines = (quoted_prefix.sub(_quote_cell, line) if '"' in line else line for line in lines)
    number = 0
    try:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        for number, cells in enumerate(reader, 1):
            if len(cells) > MAX_COLUMNS:
                raise InputError(f"row {number} is over the limit of {MAX_COLUMNS:,} columns.")
            is_printable = "".join(cells).isprintable()
            if not is_printable and separator == "\t" and width and _spans_cells(cells, width):
                raise InputError(
                    f"row {number} has a cell that opens with a quote and runs over what look like other "
                    "cells. Remove the quote, or save the table as CSV."
                )
            if any(cells := list(map(str.strip if is_printable else normalize_text, cells))):
                yield number, cells
    except csv.Error as error:
        raise InputError(f"row {number + 1} has a stray or unclosed quote ({error}).") from None


def _quote_cell(match: re.Match[str]) -> str:
    """Quote a cell such as `"Free returns" applies`, whose own quotes are text."""
    return '"' + match[0].replace('"', '""') + '"' if match[2].strip() else match[1]


def _spans_cells(cells: list[str], width: int) -> bool:
    """Whether `cells` would be whole rows if their quotes were text, as they often are between tabs."""
    if not any("\t" in cell for cell in cells):
        return False
    first, *later = lines = "\t".join(cells).split("\n")
    is_list = bool(later) and all(map(_LIST_ITEM.match, later))
    return first.count("\t") == lines[-1].count("\t") == width - 1 and not is_list
