"""Sorts the rows of a sheet or CSV file into tables, with their records, totals and notes."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise

from fanfuse.documents.model import Omission, Part, Row, TableNote
from fanfuse.documents.tables.cells import Line, has_column_sums, has_one_cell, is_total, take_block
from fanfuse.documents.tables.headers import (
    MAX_CAPTION_CHARS,
    MAX_TITLE_ROWS,
    Header,
    combine_headers,
    describe_groups,
    find_header_index,
    find_next_header,
    is_group_row,
    is_record,
    is_subheader,
    is_unit_row,
    name_columns,
)

SAMPLE_ROWS = 50
_MAX_SUMMED_ROWS = 1_000
_READ_AS_HEADER = "read as the header of a new table. If it is a record, move it to the last row."
_READ_AS_RECORD = "read as a record. If it is the header of a new table, put an empty row above it."
_READ_AS_TOTAL = "read as a totals row, as it has the sums of the rows above. If it is a record, move it up."


def parse_tables(lines: Iterable[Line], sheet: str | None = None) -> Iterator[Part]:
    """Classify `lines` as they stream past. Tables may follow each other."""
    return _TableParser(lines, sheet).parse()


class _TableParser:
    def __init__(self, lines: Iterable[Line], sheet: str | None) -> None:
        self._remaining, self._sheet = iter(lines), sheet
        self._window = list(islice(self._remaining, SAMPLE_ROWS))
        gaps = [later[0] - earlier[0] for earlier, later in pairwise(self._window)]
        self._row_step = 2 if len(gaps) > 1 and min(gaps) > 1 else 1  # some exporters double each newline

    def parse(self) -> Iterator[Part]:
        header_index = find_header_index(self._window)
        while self._window:
            header = yield from self._parse_header(header_index)
            header_index = yield from self._parse_body(header)

    def _parse_header(self, header_index: int) -> Generator[Part, None, Header]:
        window = self._window
        preamble = window[:header_index]
        del window[:header_index]
        window += islice(self._remaining, max(SAMPLE_ROWS - len(window), 0))
        titles = [line for line in preamble if has_one_cell(line[1])]
        if len(caption := "\n".join(_join_cells(cells) for _, cells in titles)) > MAX_CAPTION_CHARS:
            caption, titles = "", []
        number, cells = window[0]
        if len(window) > 2 and is_subheader(cells, window[1][1], window[2:]):
            cells = combine_headers(cells, window[1][1])
            del window[:2]
        elif is_group_row(cells, window[1:]):
            caption = f"{caption}\n{describe_groups(cells, window[1][1])}".strip()
            cells = window[1][1]
            del window[:2]
        elif is_record(cells, take_block(window[1:], self._row_step)):
            cells = [""] * max(len(row) for _, row in window)
            reason = "it looks like a record, not a header, so the columns have no names. Add a header row."
            yield Omission(self._locate_row(number), reason, invalidates_records=True)
        else:
            del window[0]
        if len(window) > 1 and is_unit_row(window[0][1], window[1:]):
            units = zip(name_columns(cells), window.pop(0)[1], strict=False)
            caption = f"{caption}\n{'; '.join(f'{name} in {unit}' for name, unit in units if unit)}".strip()
        header = Header(cells, take_block(window, self._row_step), caption, self._sheet)
        if notes := [_join_cells(line[1]) for line in preamble if line not in titles]:
            yield TableNote(preamble[0][0], "\n".join(notes), header.table)
        if self._sheet and not window:  # a sheet's only row is a remark, not a header
            yield TableNote(number, _join_cells(cells), header.table)
        return header

    def _parse_body(self, header: Header) -> Generator[Part, None, int]:
        """Yield the rows up to the next table, and return the index of that table's header in the window."""
        window, previous_number, has_reported_header = self._window, 0, False
        records: list[list[str]] = []
        while window:
            if len(window) <= MAX_TITLE_ROWS + 2:
                window += islice(self._remaining, SAMPLE_ROWS)
            number, cells = window[0]
            follows_gap = number > previous_number + self._row_step
            if previous_number and (next_header := find_next_header(header, window, follows_gap)):
                location = self._locate_row(window[next_header.title_count][0])
                if next_header.certainty == "probable":
                    yield Omission(location, _READ_AS_HEADER)
                if next_header.certainty != "possible":
                    return next_header.title_count
                if not has_reported_header:
                    has_reported_header = True
                    yield Omission(location, _READ_AS_RECORD)
            if previous_number and follows_gap and _is_footer(header, window):
                yield TableNote(number, "\n".join(_join_cells(row) for _, row in window), header.table)
                window.clear()
                break
            if previous_number and is_total(cells):
                yield TableNote(number, _format_total(header, cells), header.table)
            elif _is_last_row(window, self._row_step) and has_column_sums(cells, records):
                yield Omission(self._locate_row(number), _READ_AS_TOTAL)
                yield TableNote(number, _format_total(header, cells), header.table)
            elif cells != header.cells:  # concatenated exports repeat the header
                if len(records) < _MAX_SUMMED_ROWS:
                    records.append(cells)
                yield Row(number, header.get_fields(number, cells), header.table)
            previous_number = window.pop(0)[0]
        return 0

    def _locate_row(self, number: int) -> str:
        return f"sheet {self._sheet!r}, row {number}" if self._sheet else f"row {number}"


def _is_last_row(window: Sequence[Line], row_step: int) -> bool:
    """Whether the file ends after `window[0]`, or an empty row follows."""
    return len(window) == 1 or window[1][0] > window[0][0] + row_step


def _is_footer(header: Header, window: Sequence[Line]) -> bool:
    """Whether the last rows of a table each hold one remark."""
    return (
        header.width > 1
        and len(window) <= MAX_TITLE_ROWS
        and all(has_one_cell(row) and " " in row[0] for _, row in window)
    )


def _format_total(header: Header, cells: list[str]) -> str:
    names = chain(header.names, (f"column {index + 1}" for index in range(len(header.names), len(cells))))
    (_, label), *values = ((name, cell) for name, cell in zip(names, cells, strict=False) if cell)
    return f"{label.rstrip(':')} ({'; '.join(f'{name}: {value}' for name, value in values)})"


def _join_cells(cells: list[str]) -> str:
    key, *values = filter(None, cells)
    return f"{key.rstrip(':')}: {values[0]}" if len(values) == 1 else " | ".join([key, *values])
