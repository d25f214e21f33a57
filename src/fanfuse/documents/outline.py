"""A text with the headings and table headers that each of its chunks must repeat."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

from fanfuse.documents.chunking import merge_short_chunks, split_text
from fanfuse.documents.normalization import collapse_whitespace
from fanfuse.errors import InputError
from fanfuse.text.sanitization import make_excerpt

MAX_TEXT_CHARS = 256 * 2**20
_MAX_HEADER_ROWS = 3
_MAX_HEADER_CHARS = 8_000


class OutlinedText:
    """Built by appending text, headings and tables in reading order. A `title` is above every heading."""

    def __init__(self, text: str = "", *, title: str | None = None, is_markdown: bool = False) -> None:
        self._top_headings: list[str] = []
        self._is_markdown = is_markdown
        self._pieces: list[str] = []
        self._length = 0
        self._headings = {0: title} if title else {}  # by level
        self._context_offsets: list[int] = []
        self._contexts: list[tuple[tuple[str, ...], str]] = []  # the headings, and the table header
        self._table_spans: list[tuple[int, int]] = []
        self._mark_context()
        self.append(text)

    def append(self, text: str) -> None:
        self._pieces.append(text)
        self._length += len(text)
        if self._length > MAX_TEXT_CHARS:
            raise InputError(f"its text is over the limit of {MAX_TEXT_CHARS:,} characters.")

    def append_paragraph(self, text: str) -> None:
        if text.strip():
            self.append(f"{text}\n\n")

    def append_heading(self, level: int, name: str, markup: str | None = None) -> None:
        """Append `markup`, or else `name` as a Markdown heading. It ends the headings at or below `level`."""
        self.close_headings(level)
        self.append(markup or f"{'#' * min(max(level, 1), 6)} {name}\n\n")
        self._headings[level] = name
        self._mark_context()
        if level == 1:
            self._top_headings.append(name)

    def get_only_top_heading(self) -> str | None:
        """Return the level 1 heading if there is exactly one, in which case it is the text's title."""
        return self._top_headings[0] if len(self._top_headings) == 1 else None

    def close_headings(self, level: int) -> None:
        self._headings = {outer: name for outer, name in self._headings.items() if outer < level}
        self._mark_context()

    def append_table(self, header: str, body: str) -> None:
        start = self._length
        self.append(header)
        self._mark_context(header.strip()[:_MAX_HEADER_CHARS])
        self.append(body)
        self._mark_context()
        self._table_spans.append((start, self._length))

    def append_grid(
        self, rows: Sequence[Sequence[str]], header_row_count: int = 1, caption: str = ""
    ) -> None:
        """Append `rows` as a pipe table. A merged cell's text is expected in each cell that it covers."""
        if not (rows := [row for row in rows if any(row)]):
            self.append_paragraph(caption)
            return
        header_row_count = min(max(header_row_count, 1), _MAX_HEADER_ROWS)
        # A header row with merged cells is a title or a grouping, so the column names are in the next row.
        while header_row_count < min(_MAX_HEADER_ROWS, len(rows) - 1) and any(
            left and left == right for left, right in pairwise(rows[header_row_count - 1])
        ):
            header_row_count += 1
        lines = [_format_row(row) for row in rows]
        header = "".join([f"{caption}\n" if caption else "", *lines[:header_row_count]])
        self.append_table(header, "".join(["|---" * len(rows[0]), "|\n", *lines[header_row_count:]]))
        self.append("\n")

    def split(self, chunk_chars: int) -> Iterator[str]:
        """Yield the chunks, each after the headings and the table header that it starts under."""
        text = "".join(self._pieces).rstrip()
        # A long table is split by itself and as plain text, so that it breaks between rows.
        long_tables = (span for span in self._table_spans if span[1] - span[0] > chunk_chars)
        segments = enumerate(pairwise([0, *chain.from_iterable(long_tables), len(text)]))
        chunks = chain.from_iterable(
            split_text(text, start, end, chunk_chars, is_markdown=self._is_markdown and index % 2 == 0)
            for index, (start, end) in segments
        )
        for offset, chunk in merge_short_chunks(chunks, chunk_chars // 10):
            headings, header = self._contexts[bisect_right(self._context_offsets, offset) - 1]
            context = [make_excerpt(heading, chunk_chars // 5) for heading in dict.fromkeys(headings)]
            yield "\n".join(filter(None, [*context, header, chunk]))

    def _mark_context(self, table_header: str = "") -> None:
        self._context_offsets.append(self._length)
        self._contexts.append((tuple(self._headings.values()), table_header))


def _format_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(collapse_whitespace(cell).replace("|", "\\|") for cell in cells) + " |\n"
