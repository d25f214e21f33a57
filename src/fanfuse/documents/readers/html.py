"""Reads the visible content of an HTML page: headings, paragraphs, lists, code and tables."""

import re
from itertools import takewhile
from pathlib import Path

from lxml import etree

from fanfuse.documents.dates import format_iso_date
from fanfuse.documents.file_io import read_text
from fanfuse.documents.model import Document, Section
from fanfuse.documents.normalization import (
    collapse_whitespace,
    mark_strikethrough,
    mark_superscript,
    normalize_lines,
)
from fanfuse.documents.outline import OutlinedText
from fanfuse.documents.readers.grid import Cell, expand_merged_cells
from fanfuse.errors import InputError

type Element = etree._Element

_HEADING_TAGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_BLOCK_TAGS = frozenset(
    """address article aside blockquote body caption center dd details dialog div dl dt fieldset figcaption
    figure footer form header hr legend li main ol option p pre section summary table td th tr ul""".split()  # noqa: SIM905
).union(_HEADING_TAGS)
_INVISIBLE_TAGS = ("title", "script", "style", "template", "noscript", "svg", "iframe", "nav", "del")
_HIDDEN_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_DATE_NAMES = (
    *("article:published_time", "date", "dc.date", "dcterms.date", "datepublished"),
    *("article:modified_time", "dcterms.modified", "datemodified", "last-modified"),
)
_WHITESPACE = re.compile(r"\s+")
_PERMALINK_TEXTS = ("¶", "#", "§")


def read_document(path: Path) -> Document:
    root = _parse_html(read_text(path))
    title = collapse_whitespace(root.findtext("head/title") or "")
    text = OutlinedText(title=title, is_markdown=True)
    _BlockWriter(text).write_root(root)
    return Document([Section(text)], title or text.get_only_top_heading(), _find_date(root))


def append_html(text: OutlinedText, source: str) -> None:
    _BlockWriter(text).write_root(_parse_html(source))


def _parse_html(source: str) -> Element:
    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True)
    root = etree.fromstring(normalize_lines(source).encode(), parser)
    if parser.error_log.filter_from_fatals():  # the parser stopped there, so the rest would be lost
        raise InputError("its HTML is past the limit of 256 nested elements or 10 MB in one element.")
    return etree.Element("html") if root is None else root


def _find_date(root: Element) -> str | None:
    values = {
        (meta.get("property") or meta.get("name") or meta.get("itemprop") or "").lower(): meta.get("content")
        for meta in root.iter("meta")
    }
    times = [time.get("datetime") for time in root.iter("time")]
    # One of several `time` elements may be the date of a comment or an event.
    candidates = [*map(values.get, _DATE_NAMES), *(times if len(times) == 1 else ())]
    return next(filter(None, map(format_iso_date, candidates)), None)


class _BlockWriter:
    def __init__(self, text: OutlinedText) -> None:
        self._text = text
        self._inline: list[str] = []
        self._list_marker = ""

    def write_root(self, root: Element) -> None:
        self._write_children(root)
        self._end_paragraph()

    def _write_children(self, element: Element) -> None:
        self._inline.append(_WHITESPACE.sub(" ", element.text or ""))
        number = _parse_integer(element.get("start"), 1)
        for child in element:
            if child.tag == "li" and _is_visible(child):
                self._end_paragraph()
                number = _parse_integer(child.get("value"), number)
                indent = "  " * sum(1 for _ in child.iterancestors("li"))
                self._list_marker = indent + (f"{number}. " if element.tag == "ol" else "- ")
                number += 1
            if _is_visible(child):
                self._write_element(child)
            self._inline.append(_WHITESPACE.sub(" ", child.tail or ""))

    def _write_element(self, element: Element) -> None:
        if element.tag in ("br", "img", "sup", "input") or _is_struck(element):
            self._inline.append(_extract_text(element))
            return
        if element.tag not in _BLOCK_TAGS:
            self._write_children(element)
            return
        self._end_paragraph()
        if element.tag in _HEADING_TAGS:
            if name := collapse_whitespace(_extract_text(element)):
                self._text.append_heading(int(element.tag[1]), name)
        elif element.tag == "pre":
            self._text.append_paragraph(f"```\n{_extract_text(element).strip('\n')}\n```")
        elif element.tag != "table" or not self._write_table(element):
            self._write_children(element)
            self._end_paragraph()
        if element.tag == "li":
            self._list_marker = ""

    def _write_table(self, table: Element) -> bool:
        """Write a table of data. Return False for a table that only lays out the page."""
        row_elements = table.xpath("thead/tr | thead/*/tr") + table.xpath("tr | *[not(self::thead)]/tr")
        rows = [
            list(filter(_is_visible, row.iterchildren("th", "td")))
            for row in row_elements
            if _is_visible(row)
        ]
        has_structure = next(table.iterdescendants("table", "h1", "h2"), None) is not None
        has_header = bool(table.xpath("thead | tr/th | tbody/tr/th"))
        if max(map(len, rows), default=0) < 2 or (has_structure and not has_header):
            return False
        grid = expand_merged_cells(map(_convert_cell, row) for row in rows)
        header_rows = takewhile(lambda row: all(cell.tag == "th" for cell in row), rows)
        caption = collapse_whitespace(" ".join(map(_extract_text, table.iterchildren("caption"))))
        self._text.append_grid(grid, max(len(list(header_rows)), len(table.xpath("thead/tr"))), caption)
        return True

    def _end_paragraph(self) -> None:
        lines = map(collapse_whitespace, "".join(self._inline).split("\n"))
        if paragraph := "\n".join(filter(None, lines)):
            self._text.append_paragraph(self._list_marker + paragraph)
            self._list_marker = ""
        self._inline.clear()


def _is_visible(element: Element) -> bool:
    role = element.get("role")
    if element.tag in _INVISIBLE_TAGS or role in ("navigation", "search"):
        return False
    if element.tag == "a" and element.text in _PERMALINK_TEXTS:
        return False
    is_hidden = element.get("hidden") is not None or _HIDDEN_STYLE.search(element.get("style", ""))
    return not is_hidden or role in ("tabpanel", "region")  # one click shows a tab or an accordion panel


def _extract_text(element: Element) -> str:
    """Return the visible text in `element`, with its own whitespace and a newline around each block."""
    if element.tag == "br":
        return "\n"
    if element.tag == "img":
        return f" {element.get('alt', '')} "
    if element.tag == "input":
        return "" if element.get("type") != "checkbox" else "☐ " if element.get("checked") is None else "☒ "
    pieces = [element.text or ""]
    for child in element:
        pieces += [_extract_text(child) if _is_visible(child) else "", child.tail or ""]
    text = "".join(pieces)
    if element.tag == "sup":
        return mark_superscript(text)
    text = mark_strikethrough(text) if _is_struck(element) else text
    return f"\n{text}\n" if element.tag in _BLOCK_TAGS else text


def _is_struck(element: Element) -> bool:
    return element.tag in ("s", "strike") or "line-through" in element.get("style", "")


def _convert_cell(cell: Element) -> Cell:
    column_span, row_span = (max(_parse_integer(cell.get(name), 1), 1) for name in ("colspan", "rowspan"))
    return Cell(collapse_whitespace(_extract_text(cell)), min(column_span, 1000), row_span)


def _parse_integer(value: str | None, default: int) -> int:
    return int(value) if value and value.strip().isdecimal() and len(value) < 10 else default
