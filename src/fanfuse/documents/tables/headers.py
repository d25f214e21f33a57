"""Recognizes a table's header, and the titles, group labels and units around it."""

from collections.abc import Sequence
from itertools import pairwise, zip_longest
from statistics import multimode
from typing import Literal, NamedTuple

from fanfuse.documents.dates import infer_day_first
from fanfuse.documents.model import Table
from fanfuse.documents.tables.cells import (
    MAX_COLUMNS,
    VALUE_TYPES,
    Line,
    are_labels,
    classify_cell,
    count_filled,
    find_first_filled,
    get_filled_width,
    has_one_cell,
    infer_column_types,
    is_period,
    take_block,
)
from fanfuse.errors import InputError

MAX_TITLE_ROWS = 3
_MAX_NOTE_ROWS = 10
MAX_CAPTION_CHARS = 300
_MAX_NAME_CHARS = 500
_MAX_LATER_NAME_CHARS = 60
_MAX_UNIT_CHARS = 12


class Header:
    """The columns of one table, with the types that its first records have."""

    def __init__(self, cells: list[str], body: Sequence[Line], caption: str, sheet: str | None) -> None:
        self.cells = cells
        self.names = name_columns(cells)
        self.is_complete = all(cells)
        self.width = get_filled_width(cells)
        self.types = infer_column_types(body)
        self._number_column = self.types.index("number") if "number" in self.types else MAX_COLUMNS
        is_day_first = infer_day_first(cell for _, row in body for cell in row)
        self.table = Table(caption, sheet, "date" in self.types, is_day_first)

    def has_text_for_number(self, cells: list[str]) -> bool:
        """Whether a word stands in the first column of numbers: a quick test for another table's header."""
        return self._number_column < len(cells) and cells[self._number_column][:1].isalpha()

    def get_fields(self, number: int, cells: list[str]) -> dict[str, str]:
        """Map the column names to `cells`. An unnamed column is included only where it is filled."""
        if self.is_complete and len(cells) == len(self.names):
            return dict(zip(self.names, cells, strict=True))
        names = self.names
        if any(cells[len(names) :]):
            if self.table.sheet is None:
                raise InputError(
                    f"row {number} has {len(cells)} cells, but the header has {len(names)}. "
                    "Put quotes around cells that hold the separator, and remove notes above the header."
                )
            names = name_columns(self.cells + [""] * (len(cells) - len(names)))
        columns = zip_longest(names, self.cells, cells, fillvalue="")
        return {name: cell for name, title, cell in columns if title or cell}


class _NextHeader(NamedTuple):
    title_count: int
    certainty: Literal["certain", "probable", "possible"]


def find_header_index(sample: Sequence[Line]) -> int:
    """Find the first row that is neither a title nor a note, such as the date of an export."""
    counts = [count_filled(cells) for _, cells in sample]
    usual_count = max(multimode(count for count in counts if count > 1), default=1)
    if usual_count == 1:  # a single column, whose title shows only by the empty row below it
        return int(len(sample) > 2 and sample[0][0] + 1 < sample[1][0] == sample[2][0] - 1)
    for index, ((number, cells), (next_number, next_cells)) in enumerate(pairwise(sample)):
        count = counts[index]
        # With one filled cell, ",a" is still a header: that of a data frame with its index.
        is_title = count == 1 and (
            find_first_filled(cells) <= find_first_filled(next_cells) or are_labels(next_cells)
        )
        is_set_apart = next_number > number + 1 and (count < min(usual_count, 3) or 2 * count <= usual_count)
        is_note = (
            usual_count > 4 or _precedes_header(sample[index:])
            if count == 2
            else _is_wide_note(sample[index:])
        )
        is_group_header = count > 1 and (
            is_subheader(cells, next_cells, sample[index + 2 :]) or is_group_row(cells, sample[index + 1 :])
        )
        if not (is_title or is_set_apart or is_note) or is_group_header:
            return index
    return 0


def _precedes_header(lines: Sequence[Line]) -> bool:
    """Whether the first of `lines`, which has two filled cells, is a key and value above the header."""
    key, value = filter(None, lines[0][1])
    wider_indexes = (index for index, line in enumerate(lines[:_MAX_NOTE_ROWS]) if count_filled(line[1]) > 2)
    wider_index = next(wider_indexes, None)
    if key.endswith(":") or classify_cell(value) == "date":
        return are_labels(lines[1][1]) or (wider_index is not None and are_labels(lines[wider_index][1]))
    if wider_index is not None:
        return _is_header(lines[wider_index:])
    return classify_cell(value) != "text" and _is_header(lines[1:])


def _is_wide_note(lines: Sequence[Line]) -> bool:
    """Whether the first of `lines` is a note above the header, such as "Exported,2026-01-06,by,Ann"."""
    if not _is_header(lines[1:]):
        return False
    cells, types = lines[0][1], infer_column_types(take_block(lines[2:]))
    has_key = any(cell.endswith(":") for cell in cells) or "date" in map(classify_cell, cells)
    is_like_record = all(
        classify_cell(cell) == column_type
        for cell, column_type in zip(cells, types, strict=False)
        if column_type in VALUE_TYPES
    )
    return has_key and not is_like_record and "empty" not in map(classify_cell, lines[1][1])


def _is_header(lines: Sequence[Line]) -> bool:
    """Whether the first of `lines` holds labels only, and one of them is above a column of other values."""
    (_, cells), *body = lines
    types = infer_column_types(take_block(body))
    return are_labels(cells) and any(
        cell and cell_type in VALUE_TYPES for cell, cell_type in zip(cells, types, strict=False)
    )


def is_record(cells: list[str], body: Sequence[Line]) -> bool:
    """Whether a table's first row has the same types as the rows below it, so that it has no header."""
    if body and all(next(filter(None, row)).endswith(":") for row in (cells, body[0][1])):
        return True  # a form, with a label and a value in each row
    matches = []
    for index, (cell, column_type) in enumerate(zip(cells, infer_column_types(body), strict=False)):
        column = [row[index] for _, row in body if index < len(row) and row != cells]
        if cell and column_type in VALUE_TYPES:
            is_label = is_period(cell) and not any(map(is_period, column))
            matches.append(not is_label and classify_cell(cell) == column_type)
    if matches:
        return all(matches)
    repeats = (
        cell
        for _, row in body
        if row != cells
        for cell, other in zip(cells, row, strict=False)
        if cell == other
    )
    return sum(map(bool, repeats)) > 1


def is_subheader(upper: list[str], lower: list[str], body: Sequence[Line]) -> bool:
    """Whether `lower` names the columns below group labels in `upper`, each of which spans several."""
    start = find_first_filled(upper)
    spanned = [
        index
        for index in range(start + 1, min(len(upper), len(lower)))
        if upper[index] in ("", upper[index - 1]) and lower[index]
    ]
    # The first column has its name in one row only, or in a cell that is merged across both.
    first = min(start, find_first_filled(lower))
    has_two_names = len({upper[first], lower[first]} - {""}) > 1
    if not spanned or (has_two_names and (first + 1 not in spanned or are_labels(lower))):
        return False
    types = infer_column_types(take_block(body))
    return all(
        index < len(types)
        and types[index] == "number"
        and (is_period(lower[index]) or classify_cell(lower[index]) != "number")
        for index in spanned
    )


def is_group_row(cells: list[str], lines: Sequence[Line]) -> bool:
    """Whether `cells` holds labels that span columns of a header that is complete by itself: `lines[0]`."""
    start = find_first_filled(cells)
    spans_columns = cells[start + 1 : start + 2] in ([""], [cells[start]])
    return (
        spans_columns
        and len(lines) > 1
        and count_filled(lines[0][1]) >= get_filled_width(cells) - start
        and _is_header(lines)
    )


def describe_groups(groups: list[str], names: list[str]) -> str:
    names_by_group: dict[str, list[str]] = {}
    group = ""
    for cell, name in zip_longest(groups, names, fillvalue=""):
        if group := cell or group:
            names_by_group.setdefault(group, []).extend(filter(None, [name]))
    return "; ".join(f"{group}: {', '.join(names)}" for group, names in names_by_group.items())[
        :MAX_CAPTION_CHARS
    ]


def is_unit_row(cells: list[str], body: Sequence[Line]) -> bool:
    """Whether `cells` holds only short labels, such as "kg" or "$", each above a column of numbers."""
    types = infer_column_types(take_block(body))
    return not cells[0] and all(
        not cell
        or (column_type == "number" and len(cell) <= _MAX_UNIT_CHARS and classify_cell(cell) != "number")
        for cell, column_type in zip_longest(cells, types, fillvalue="")
    )


def combine_headers(upper: list[str], lower: list[str]) -> list[str]:
    names, group = [], ""
    for upper_cell, lower_cell in zip_longest(upper, lower, fillvalue=""):
        group = upper_cell or (group if lower_cell else "")
        names.append(" ".join(filter(None, dict.fromkeys([group, lower_cell]))))
    return names


def find_next_header(header: Header, window: Sequence[Line], follows_gap: bool) -> _NextHeader | None:
    """If a new table starts at `window[0]`, find its header, which follows its titles."""
    if not (follows_gap or header.has_text_for_number(window[0][1]) or has_one_cell(window[0][1])):
        return None
    index = 0
    while index < min(MAX_TITLE_ROWS, len(window) - 1) and has_one_cell(window[index][1]):
        index += 1
    cells = window[index][1]
    if index + 1 == len(window) or not are_labels(cells):
        return None
    if cells == header.cells:
        return _NextHeader(index, "certain") if index else None
    if any(label.endswith("?") or len(label) > _MAX_LATER_NAME_CHARS for label in cells):
        return None
    next_cells, is_set_apart = window[index + 1][1], follows_gap or index > 0
    columns = list(zip(header.types, map(classify_cell, cells), map(classify_cell, next_cells), strict=False))
    has_new_columns = header.width < get_filled_width(cells) == get_filled_width(next_cells) or any(
        old_type == "text" and new_type in ("number", "date") for old_type, _, new_type in columns
    )
    mismatch_count = sum(
        old_type in VALUE_TYPES and label_type == "text" for old_type, label_type, _ in columns
    )
    if has_new_columns + mismatch_count + is_set_apart > 2:
        return _NextHeader(index, "certain")
    # "Cord,on request" is a record: the column names of one table agree in letter case.
    labels = cells if is_set_apart else cells + header.cells
    has_uniform_case = len({label[0].isupper() for label in labels if label[:1].isalpha()}) == 1
    if has_uniform_case and has_new_columns + mismatch_count + is_set_apart == 2:
        return _NextHeader(index, "probable")
    if has_uniform_case and mismatch_count == 1 and not index:
        return _NextHeader(index, "possible")
    return None


def name_columns(header: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for position, title in enumerate(header, 1):
        name = " ".join(title.split())[:_MAX_NAME_CHARS] or f"column {position}"
        while name in names:
            name = f"{name} ({position})"
        names[name] = None
    return list(names)
