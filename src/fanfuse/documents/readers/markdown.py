"""Reads Markdown as written, and finds its headings and tables with markdown-it-py."""

import re
from pathlib import Path

from markdown_it import MarkdownIt

from fanfuse.documents.file_io import read_text
from fanfuse.documents.model import Document, Section
from fanfuse.documents.normalization import normalize_lines
from fanfuse.documents.outline import OutlinedText
from fanfuse.errors import InputError, require_extra

MAX_MARKDOWN_CHARS = 16_000_000

_PARSER = MarkdownIt("commonmark").enable("table").disable(["inline", "text_join"])
_FRONT_MATTER = re.compile(r"---\n(?=[\w-]+:)(.*?)\n---(?:\n|\Z)", re.DOTALL)
_TABLE_TAG = re.compile(r"<(/?)table\b[^<>]*>", re.IGNORECASE)


def read_document(path: Path) -> Document:
    source = normalize_lines(read_text(path))
    if len(source) > MAX_MARKDOWN_CHARS:
        raise InputError(f"{len(source):,} characters is over the limit of {MAX_MARKDOWN_CHARS:,}.")
    title = date = None
    if front_matter := _FRONT_MATTER.match(source):
        with require_extra("cli"):
            from fanfuse.documents.readers.yaml import get_title_and_date, parse_yaml

        title, date = get_title_and_date(parse_yaml(front_matter[1]))
    text = OutlinedText(front_matter[0] if front_matter else "", title=title, is_markdown=True)
    _append_blocks(text, source[front_matter.end() if front_matter else 0 :])
    return Document([Section(text)], title or text.get_only_top_heading(), date)


def _append_blocks(text: OutlinedText, source: str) -> None:
    line_offsets = [0, *(newline.end() for newline in re.finditer("\n", source)), len(source)]
    tokens = _PARSER.parse(source)
    consumed = 0
    for index, token in enumerate(tokens):
        if token.map is None or token.type not in ("heading_open", "table_open", "html_block"):
            continue
        start, end = (line_offsets[line] for line in token.map)
        if start < consumed:
            continue
        if token.type == "html_block":
            consumed = _append_html_tables(text, source, consumed, start, end)
        elif token.type == "table_open":
            body_start = line_offsets[token.map[0] + 1]
            text.append(source[consumed:start])
            text.append_table(source[start:body_start], source[body_start:end])
            consumed = end
        elif token.level == 0:  # a heading in a quotation or a list item starts no section
            text.append(source[consumed:start])
            text.append_heading(int(token.tag[1]), tokens[index + 1].content, source[start:end])
            consumed = end
    text.append(source[consumed:])


def _append_html_tables(text: OutlinedText, source: str, consumed: int, start: int, end: int) -> int:
    """Convert each table that opens in `source[start:end]`. Return the offset up to which text is appended.

    A table may end in a later block, because an empty line ends an HTML block.
    """
    if source.startswith("<!--", start) or not _TABLE_TAG.search(source, start, end):
        return consumed
    with require_extra("cli"):
        from fanfuse.documents.readers.html import append_html

    depth = 0
    for tag in _TABLE_TAG.finditer(source, start):
        if depth == 0:
            if tag.start() >= end:
                break
            start = tag.start()
        if tag[1] and depth == 1:
            text.append(source[consumed:start])
            append_html(text, source[start : tag.end()])
            consumed = tag.end()
        depth = max(depth + (-1 if tag[1] else 1), 0)
    if depth:  # never closed: the rest stays as written
        text.append(source[consumed:])
        return len(source)
    return consumed
