"""Lays out the cells of a document's table, with a merged cell's text in each position that it covers."""

from collections.abc import Iterable
from typing import NamedTuple

from fanfuse.errors import InputError

MAX_MERGED_CELLS = 100_000
MAX_REPEATED_CHARS = 200


class Cell(NamedTuple):
    text: str
    column_span: int = 1
    row_span: int = 1


def expand_merged_cells(rows: Iterable[Iterable[Cell]]) -> list[list[str]]:
    grid: list[list[str]] = []
    open_spans: dict[int, tuple[str, int]] = {}  # by column: the text, and the first row without it
    repeat_count = 0
    for row_index, cells in enumerate(rows):
        open_spans = {column: span for column, span in open_spans.items() if span[1] > row_index}
        row = {column: text for column, (text, _) in open_spans.items()}
        repeat_count += len(row)
        column = 0
        for cell in cells:
            while column in row:
                column += 1
            if (repeat_count := repeat_count + cell.column_span - 1) > MAX_MERGED_CELLS:
                break
            for covered in range(column, column + cell.column_span):
                row[covered] = cell.text[:MAX_REPEATED_CHARS]
                open_spans[covered] = row[covered], row_index + cell.row_span
            row[column] = cell.text
        if repeat_count > MAX_MERGED_CELLS:
            raise InputError(
                f"a table's merged cells cover more than the limit of {MAX_MERGED_CELLS:,} cells."
            )
        grid.append([row.get(column, "") for column in range(max(row, default=-1) + 1)])
    return grid
