"""Finds the tables among a PDF page's lines, from their aligned gaps and drawn borders."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import groupby

from fanfuse.documents.normalization import normalize_lines
from fanfuse.documents.outline import OutlinedText
from fanfuse.documents.readers.pdf_lines import Box, TextLine
from fanfuse.documents.tables.cells import are_labels, classify_cell, has_one_cell

type Range = tuple[float, float]

_MAX_ROW_GAP = 4  # in multiples of the line's height
_MIN_COLUMNS = 3  # two columns are as likely to be a list, and no value can shift in them unnoticed
_MAX_COLUMNS = 100


def format_page(lines: Sequence[TextLine], rules: Sequence[Box]) -> OutlinedText:
    """Write the `lines` as text, with each table as a pipe table."""
    for line in lines:
        _extend_spans_to_borders(line, rules)
    text = OutlinedText()
    prose: list[str] = []
    start = 0
    while start < len(lines):
        end, columns = _find_table_end(lines, start)
        block, start = lines[start:end], end
        if len(block) > 1 and min(len(columns), max(len(line.spans) for line in block)) >= _MIN_COLUMNS:
            text.append(normalize_lines("\n".join(prose)) + "\n" if prose else "")
            for title, rows in _split_tables(_join_offset_headers(_build_rows(block, columns, rules))):
                text.append_grid(rows, caption=title)
            prose.clear()
        else:
            prose += (" ".join(span.text for span in line.spans) for line in block)
    text.append(normalize_lines("\n".join(prose)))
    return text


def _extend_spans_to_borders(line: TextLine, rules: Sequence[Box]) -> None:
    """Give each span the width of its cell, so that its alignment in the cell does not matter."""
    if len(borders := line.find_borders(rules)) > _MIN_COLUMNS:
        for span in line.spans:
            if 0 < (index := bisect(borders, (span.left + span.right) / 2)) < len(borders):
                span.left, span.right = borders[index - 1] + 2, borders[index] - 2


def _find_table_end(lines: Sequence[TextLine], start: int) -> tuple[int, list[Range]]:
    """Return the end of the lines from `start` whose spans form columns, and the x ranges of those."""
    end = start + 1
    columns = _merge_ranges([], lines[start])
    for index in range(end, len(lines)) if 1 < len(columns) <= _MAX_COLUMNS else ():
        line, merged = lines[index], _merge_ranges(columns, lines[index])
        is_distant = lines[index - 1].bottom - line.top > _MAX_ROW_GAP * (line.top - line.bottom)
        # A first line with a cell above several columns groups them, and the table starts below it.
        is_below_group = end == start + 1 and _has_shared_range(merged, _merge_ranges([], line))
        if is_distant or is_below_group or len(merged) > _MAX_COLUMNS or _has_shared_range(merged, columns):
            break
        if len(line.spans) > 1:  # a line with one span belongs to the table only if more rows follow
            columns, end = merged, index + 1
    return end, columns


def _merge_ranges(columns: Sequence[Range], line: TextLine) -> list[Range]:
    merged: list[Range] = []
    for left, right in sorted([*columns, *((span.left, span.right) for span in line.spans)]):
        if merged and left <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], right)
        else:
            merged.append((left, right))
    return merged


def _has_shared_range(merged: Sequence[Range], ranges: Sequence[Range]) -> bool:
    """Whether two of `ranges` lie in the same range of `merged`."""
    starts = [left for left, _ in merged]
    return len({bisect(starts, left) for left, _ in ranges}) < len(ranges)


def _build_rows(lines: Sequence[TextLine], columns: Sequence[Range], rules: Sequence[Box]) -> list[list[str]]:
    """Assign each span to its column, and join the lines of a row whose cells wrap between two borders."""
    middle = (columns[0][0] + columns[-1][1]) / 2
    heights = sorted(
        rule.top for rule in rules if rule.top - rule.bottom < 1 and rule.left <= middle <= rule.right
    )
    rows = []
    for band, band_lines in groupby(lines, key=lambda line: bisect(heights, (line.bottom + line.top) / 2)):
        band_rows = [_assign_columns(line, columns) for line in band_lines]
        cells = [list(filter(None, column)) for column in zip(*band_rows, strict=True)]
        # Rows without a border between them repeat their first or last column.
        is_one_row = 0 < band < len(heights) and len(cells[0]) <= 1 and len(cells[-1]) <= 1
        rows += [["".join(cell) for cell in cells]] if is_one_row else band_rows
    return rows


def _split_tables(rows: list[list[str]]) -> Iterator[tuple[str, list[list[str]]]]:
    """Yield the title and rows of each table. Tables with aligned columns arrive as one list of `rows`.

    A later header has labels where the rows above and below it have numbers: in two columns, or in one if
    a title precedes it.
    """
    cells = [[cell.strip() for cell in row] for row in rows]
    numbers = [{i for i, cell in enumerate(row) if classify_cell(cell) == "number"} for row in cells]
    title, start = "", 0
    for index in range(2, len(rows) - 1):
        has_title = has_one_cell(cells[index - 1])
        end = index - has_title
        if end - start < 2 or not are_labels(cells[index]) or not numbers[index + 1]:
            continue
        labeled = [i for i in set().union(*numbers[start + 1 : end]) - numbers[index] if cells[index][i]]
        if len(labeled) + has_title >= 2:
            yield title, rows[start:end]
            title, start = "".join(cells[end]) if has_title else "", index
    yield title, rows[start:]


def _assign_columns(line: TextLine, columns: Sequence[Range]) -> list[str]:
    cells = [""] * len(columns)
    for span in line.spans:
        distances = [max(left - span.right, span.left - right) for left, right in columns]
        cells[distances.index(min(distances))] += f" {span.text}"
    return cells


def _join_offset_headers(rows: list[list[str]]) -> list[list[str]]:
    """Join a column with only a header to a neighbor with none, as when only the header is centered."""
    columns: list[list[str]] = []
    for column in map(list, zip(*rows, strict=True)):
        pairs = [(column, columns[-1]), (columns[-1], column)] if columns else []
        if any(not any(header_only[1:]) and not body_only[0] for header_only, body_only in pairs):
            columns[-1] = [left + right for left, right in zip(columns[-1], column, strict=True)]
        else:
            columns.append(column)
    return [list(row) for row in zip(*columns, strict=True)]
