"""Classifies a table's cells and rows by the type of their values."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise, zip_longest
from typing import Literal

from fanfuse.documents.dates import is_date

type Line = tuple[int, list[str]]
"""A row's number and its trimmed cells, of which at least one is filled."""
type CellType = Literal["empty", "number", "date", "code", "text"]
MAX_COLUMNS = 16_384  # as many as a spreadsheet has
_MAX_TYPED_CHARS = 40
VALUE_TYPES = ("number", "date", "code")
_NUMBER = re.compile(r"[-+−(]?(?:[$€£¥]|[A-Z]{3} )? ?-?\d[\d.,' ]*(?:[eE][-+]?\d+)? ?(?:[%$€£¥)]|[A-Z]{3})?")
_AMOUNT = re.compile(r"[$€£¥]? ?(-?\d+(?:[.,]\d+)?) ?[$€£¥%]?")
_MIN_SUMMED_ROWS = 3  # of three numbers, one is often the sum of the others by chance
_YEAR = re.compile(r"(?:19|20)\d\d")
_CODE = re.compile(r"(?=.*\d)[A-Z\d]+(?:[-_./][A-Z\d]+)*|\S+@\S+|https?://\S+")
_MISSING_VALUE = re.compile(r"\W*|#?n/?a|nan|null|none|tb[acd]", re.IGNORECASE)
_TOTAL_LABEL = re.compile(
    r"(?:(?:grand |sub-?)?total[se]?|sum|(?:zwischen|gesamt)?summe|gesamt|[合总小總][计計])(?: \(.*\))?:?",
    re.IGNORECASE,
)


def classify_cell(cell: str) -> CellType:
    if len(cell) > _MAX_TYPED_CHARS:
        return "text"
    if _MISSING_VALUE.fullmatch(cell):
        return "empty"
    if not cell.isdigit() and any(map(str.isdigit, cell)) and is_date(cell):
        return "date"
    return "number" if _NUMBER.fullmatch(cell) else "code" if _CODE.fullmatch(cell) else "text"


def infer_column_types(body: Sequence[Line]) -> list[CellType]:
    """Return the type that three quarters of each column's filled cells have, or else text."""
    types: list[CellType] = []
    for column in zip_longest(*(cells for _, cells in body if not is_total(cells)), fillvalue=""):
        counts = Counter(filter("empty".__ne__, map(classify_cell, filter(None, column))))
        cell_type, count = counts.most_common(1)[0] if counts else ("empty", 0)
        types.append(cell_type if 4 * count >= 3 * counts.total() else "text")
    return types


def take_block(lines: Sequence[Line], row_step: int = 1) -> Sequence[Line]:
    """Return the `lines` before an empty row or a change from values to labels, where a table may start."""
    for index, ((number, cells), (next_number, next_cells)) in enumerate(pairwise(lines), 1):
        if next_number > number + row_step or (are_labels(next_cells) and not are_labels(cells)):
            return lines[:index]
    return lines


def are_labels(cells: list[str]) -> bool:
    labels = list(filter(None, cells))
    return len(set(labels)) == len(labels) > 1 and all(
        classify_cell(label) == "text" or (index > 0 and is_period(label))
        for index, label in enumerate(labels)
    )


def is_period(cell: str) -> bool:
    return bool(_YEAR.fullmatch(cell) or re.fullmatch(r"(?:[QH]|FY)\d+", cell))


def find_first_filled(cells: list[str]) -> int:
    return next(index for index, cell in enumerate(cells) if cell)


def count_filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def has_one_cell(cells: list[str]) -> bool:
    return count_filled(cells) == 1


def is_total(cells: list[str]) -> bool:
    if not _TOTAL_LABEL.fullmatch(cells[0] or next(filter(None, cells))):
        return False
    types = set(map(classify_cell, islice(filter(None, cells), 1, None)))
    return types - {"empty"} == {"number"}


def has_column_sums(cells: list[str], records: Sequence[list[str]]) -> bool:
    """Whether `cells` holds one label, in any language, and then the sums of the columns of `records`."""
    label_index = find_first_filled(cells)
    totals = [(index, cell) for index, cell in enumerate(cells) if cell and index > label_index]
    if len(records) < _MIN_SUMMED_ROWS or not totals or classify_cell(cells[label_index]) != "text":
        return False
    for index, cell in totals:
        if not (total := _parse_amount(cell)) or math.isnan(total):
            return False
        amounts = [_parse_amount(row[index]) for row in records if index < len(row) and row[index]]
        if total in amounts or not math.isclose(total, sum(amounts)):
            return False
    return True


def _parse_amount(cell: str) -> float:
    """Return NaN for text, and for a number with both digit groups and decimals."""
    match = _AMOUNT.fullmatch(cell)
    return float(match[1].replace(",", ".")) if match else math.nan


def get_filled_width(cells: list[str]) -> int:
    return max((index for index, cell in enumerate(cells, 1) if cell), default=0)
