"""Reads a Word document as it prints with all tracked changes accepted."""

import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import docx
from docx.oxml.ns import qn

from fanfuse.documents.file_io import MAX_PARSED_BYTES, convert_parser_errors
from fanfuse.documents.model import Document, Section
from fanfuse.documents.normalization import (
    collapse_whitespace,
    mark_strikethrough,
    mark_superscript,
    normalize_lines,
)
from fanfuse.documents.outline import OutlinedText
from fanfuse.documents.readers.docx_numbering import Numbering, get_value
from fanfuse.documents.readers.grid import MAX_REPEATED_CHARS, Cell, expand_merged_cells
from fanfuse.documents.readers.office import open_package, parse_xml

_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# Deleted text, formatting, and the second copy of a shape that is stored for older programs.
_SKIPPED_ELEMENTS = ("del", "moveFrom", "pPr", "rPr", "sdtPr", "Fallback")
_HEADING_STYLE = re.compile(r"heading ([1-9])")
_MAX_STYLE_DEPTH = 20
_ENABLED = ("true", "1", "on")


class _Format(NamedTuple):
    """The properties that a paragraph inherits from its style."""

    style_name: str = ""
    outline_level: str | None = None
    list_id: str | None = None
    list_level: str | None = None


def read_document(path: Path) -> Document:
    with convert_parser_errors("DOCX"):
        package = open_package(path, MAX_PARSED_BYTES)
        document = docx.Document(package.file)
        writer = _BodyWriter(document)
        writer.write_blocks(document.element.body)
        writer.write_page_margins()
    title = writer.title or package.title or writer.text.get_only_top_heading()
    return Document([Section(writer.text)], title, package.date)


class _BodyWriter:
    def __init__(self, document: Any) -> None:
        self.text = OutlinedText(is_markdown=True)
        self.title: str | None = None
        self._parts: dict[
            str, list[Any]
        ] = {}  # the root elements, by the last word of their relationship type
        for relationship in document.part.rels.values():
            kind = relationship.reltype.rpartition("/")[2]
            if (
                kind in ("numbering", "footnotes", "endnotes", "header", "footer")
                and not relationship.is_external
            ):
                self._parts.setdefault(kind, []).append(parse_xml(relationship.target_part.blob))
        self._numbering = Numbering(self._parts.get("numbering", [None])[0])
        self._styles = {style.get(qn("w:styleId")): style for style in document.styles.element}
        self._formats: dict[str | None, _Format] = {}
        self._notes = {
            (kind, note.get(qn("w:id"))): note
            for kind in ("footnote", "endnote")
            for root in self._parts.get(f"{kind}s", [])
            for note in root
        }
        self._note_counts = {"footnote": 0, "endnote": 0}
        self._attachments: list[
            tuple[str, Any]
        ] = []  # the notes and text boxes of the current block, labelled

    def write_blocks(self, container: Any) -> None:
        for block in _find_children(container, "p", "tbl"):
            if _get_name(block) == "p":
                self._write_paragraph(block)
            else:
                self._write_table(block)
            while self._attachments:
                label, content = self._attachments.pop(0)
                self.text.append_paragraph(label + self._extract_container(content))

    def write_page_margins(self) -> None:
        """Write each distinct page header and footer once, unless it holds only a page number."""
        self.text.close_headings(1)
        roots = [*self._parts.get("header", []), *self._parts.get("footer", [])]
        for text in dict.fromkeys(map(self._extract_container, roots)):
            if not text.isdigit():
                self.text.append_paragraph(text)

    def _write_paragraph(self, paragraph: Any) -> None:
        paragraph_format = self._get_format(paragraph)
        if paragraph_format.style_name.startswith("toc "):  # a table of contents repeats the headings
            return
        if not (text := self._extract_paragraph(paragraph, paragraph_format)):
            return
        if paragraph_format.style_name == "title" and self.title is None:
            self.title = collapse_whitespace(text)
            self.text.append_heading(0, self.title)
        elif (level := int(paragraph_format.outline_level or 9)) < 9:  # level 9 is body text
            self.text.append_heading(level + 1, collapse_whitespace(text))
        else:
            self.text.append_paragraph(text)

    def _write_table(self, table: Any) -> None:
        rows = _find_rows(table)
        cells = [list(_find_children(row, "tc")) for row in rows]
        if max(map(len, cells), default=0) < 2:  # a frame around ordinary content
            for row_cells in cells:
                for cell in row_cells:
                    self.write_blocks(cell)
            return
        grid: list[list[Cell]] = []
        texts_by_column: dict[int, str] = {}
        for row, row_cells in zip(rows, cells, strict=True):
            column = int(get_value(row, "trPr", "gridBefore") or 0)
            grid.append([Cell("", column)] if column else [])
            for cell in row_cells:
                if get_value(cell, "tcPr", "vMerge") in (None, "restart"):
                    texts_by_column[column] = self._extract_container(cell)
                else:
                    texts_by_column[column] = texts_by_column.get(column, "")[:MAX_REPEATED_CHARS]
                grid[-1].append(Cell(texts_by_column[column], int(get_value(cell, "tcPr", "gridSpan") or 1)))
                column += grid[-1][-1].column_span
        header_rows = takewhile(lambda row: get_value(row, "trPr", "tblHeader") in _ENABLED, rows)
        self.text.append_grid(expand_merged_cells(grid), len(list(header_rows)))

    def _extract_container(self, container: Any) -> str:
        """Return the text of a cell, note or text box, with each row of a nested table on one line."""
        lines: list[str] = []
        for block in _find_children(container, "p", "tbl"):
            if _get_name(block) == "p":
                lines.append(self._extract_paragraph(block, self._get_format(block)))
            else:
                rows = (map(self._extract_container, _find_children(row, "tc")) for row in _find_rows(block))
                lines += (", ".join(row) + ";" for row in rows)
        return "\n".join(filter(None, lines))

    def _extract_paragraph(self, paragraph: Any, paragraph_format: _Format) -> str:
        text = normalize_lines(self._extract_runs(paragraph))
        if not paragraph_format.list_id or (not text and get_value(paragraph, "pPr", "rPr", "del")):
            return text
        level = min(int(paragraph_format.list_level or 0), 8)
        label = self._numbering.advance(paragraph_format.list_id, level)
        return f"{'  ' * level}{label} {text}" if label and text else text

    def _extract_runs(self, element: Any) -> str:
        pieces = []
        for child in element.iterchildren("{*}*"):
            name = _get_name(child)
            if name == "t":
                pieces.append(child.text or "")
            elif name in _CHARACTERS:
                pieces.append(_CHARACTERS[name])
            elif name == "txbxContent":
                self._attachments.append(("", child))
            elif name in ("footnoteReference", "endnoteReference"):
                pieces.append(self._attach_note(name.removesuffix("Reference"), child.get(qn("w:id"))))
            elif name not in _SKIPPED_ELEMENTS and get_value(child, "rPr", "vanish") not in _ENABLED:
                text = self._extract_runs(child)
                pieces.append(_mark_run_format(child, text) if name == "r" else text)
        return "".join(pieces)

    def _attach_note(self, kind: str, note_id: str) -> str:
        if (note := self._notes.pop((kind, note_id), None)) is None:
            return ""
        self._note_counts[kind] += 1
        self._attachments.append((f"{kind.title()} {self._note_counts[kind]}: ", note))
        return f" ({kind} {self._note_counts[kind]})"

    def _get_format(self, paragraph: Any) -> _Format:
        style_id = get_value(paragraph, "pPr", "pStyle")
        if style_id not in self._formats:
            self._formats[style_id] = self._resolve_style(style_id, _MAX_STYLE_DEPTH)
        return _override_format(self._formats[style_id], paragraph)

    def _resolve_style(self, style_id: str | None, max_depth: int) -> _Format:
        if style_id is None or not max_depth or (style := self._styles.get(style_id)) is None:
            return _Format()
        name = (get_value(style, "name") or "").lower()
        inherited = self._resolve_style(get_value(style, "basedOn"), max_depth - 1)._replace(style_name=name)
        if heading := _HEADING_STYLE.fullmatch(name):
            inherited = inherited._replace(outline_level=str(int(heading[1]) - 1))
        return _override_format(inherited, style)


def _override_format(inherited: _Format, element: Any) -> _Format:
    if (properties := element.find(qn("w:pPr"))) is None:
        return inherited
    return _Format(
        inherited.style_name,
        get_value(properties, "outlineLvl") or inherited.outline_level,
        get_value(properties, "numPr", "numId") or inherited.list_id,
        get_value(properties, "numPr", "ilvl") or inherited.list_level,
    )


def _get_name(element: Any) -> str:
    return str(element.tag.rpartition("}")[2])


def _find_children(container: Any, *names: str) -> Iterator[Any]:
    """Yield the children called `names`, also from inside content controls and other wrappers."""
    for child in container.iterchildren("{*}*"):
        if (name := _get_name(child)) in names:
            yield child
        elif name in ("sdt", "sdtContent", "customXml", "ins", "moveTo"):
            yield from _find_children(child, *names)


def _find_rows(table: Any) -> list[Any]:
    return [row for row in _find_children(table, "tr") if get_value(row, "trPr", "del") is None]


def _mark_run_format(run: Any, text: str) -> str:
    if any(get_value(run, "rPr", name) in _ENABLED for name in ("strike", "dstrike")):
        return mark_strikethrough(text)
    return mark_superscript(text) if get_value(run, "rPr", "vertAlign") == "superscript" else text
