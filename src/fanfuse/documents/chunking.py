"""Splits a text into chunks at its headings, paragraphs or sentences."""

from collections.abc import Iterable, Iterator

from fanfuse.errors import require_extra

with require_extra("cli"):
    from semantic_text_splitter import MarkdownSplitter, TextSplitter

type Chunk = tuple[int, str]
"""The offset in the text, and the content."""

# The splitter's time is quadratic in a text that has few breaks, so it is given one window at a time.
_CHUNKS_PER_WINDOW = 8


def split_text(text: str, start: int, end: int, chunk_chars: int, *, is_markdown: bool) -> Iterator[Chunk]:
    """Split `text[start:end]` into chunks of at most `chunk_chars` characters."""
    splitter = MarkdownSplitter(chunk_chars) if is_markdown else TextSplitter(chunk_chars)
    window = _CHUNKS_PER_WINDOW * chunk_chars
    while start < end:
        chunks = splitter.chunk_indices(text[start : min(start + window, end)])
        may_be_truncated = start + window < end and chunks and chunks[-1][0] > 0
        consumed = chunks.pop()[0] if may_be_truncated else window
        yield from ((start + offset, chunk) for offset, chunk in chunks)
        start += consumed


def merge_short_chunks(chunks: Iterable[Chunk], min_chars: int) -> Iterator[Chunk]:
    """Join each chunk below `min_chars`, such as a heading before a long paragraph, to the next one."""
    start, pending = 0, ""
    for offset, chunk in chunks:
        start, pending = (start, f"{pending}\n{chunk}") if pending else (offset, chunk)
        if len(pending) >= min_chars:
            yield start, pending
            pending = ""
    if pending:
        yield start, pending
