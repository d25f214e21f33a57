"""Reads the slides of a PowerPoint presentation, with their tables, charts and speaker notes."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pptx
from pptx.enum.shapes import PP_PLACEHOLDER
from pptx.oxml.ns import qn
from pptx.shapes.group import GroupShape

from fanfuse.documents.file_io import MAX_PARSED_BYTES, convert_parser_errors
from fanfuse.documents.model import Document, Omission, Part, Section
from fanfuse.documents.normalization import collapse_whitespace, mark_superscript, normalize_lines
from fanfuse.documents.outline import OutlinedText
from fanfuse.documents.readers.grid import Cell, expand_merged_cells
from fanfuse.documents.readers.office import open_package, parse_xml

_MARGIN_PLACEHOLDERS = (PP_PLACEHOLDER.SLIDE_NUMBER, PP_PLACEHOLDER.FOOTER, PP_PLACEHOLDER.DATE)
_DEFAULT_TITLE = "PowerPoint Presentation"


def read_document(path: Path) -> Document:
    parts: list[Part] = []
    with convert_parser_errors("PPTX"):
        package = open_package(path, MAX_PARSED_BYTES)
        title = None if package.title == _DEFAULT_TITLE else package.title
        for number, slide in enumerate(pptx.Presentation(package.file).slides, 1):
            if slide.element.get("show") in ("0", "false"):
                parts.append(Omission(f"slide {number}", "hidden. Unhide it to have it read."))
                continue
            text = _read_slide(slide)
            parts.append(Section(text, number))
            if number == 1:
                title = text.get_only_top_heading() or title
    return Document(parts, title, package.date)


def _read_slide(slide: Any) -> OutlinedText:
    text, title_shape = OutlinedText(is_markdown=True), slide.shapes.title
    if title_shape is not None and (title := collapse_whitespace(_extract_text(title_shape.element))):
        text.append_heading(1, title)
    for shape in _list_shapes(slide.shapes):
        if shape == title_shape or (
            shape.is_placeholder and shape.placeholder_format.type in _MARGIN_PLACEHOLDERS
        ):
            continue
        if getattr(shape, "has_table", False):
            text.append_grid(expand_merged_cells(map(_convert_row, shape.table.rows)))
        elif getattr(shape, "has_chart", False):
            _append_chart(text, shape.chart.element)
        else:
            text.append_paragraph(_extract_text(shape.element))
    for relationship in slide.part.rels.values():
        if relationship.reltype.endswith("/diagramData"):  # SmartArt
            text.append_paragraph(_extract_text(parse_xml(relationship.target_part.blob)))
    notes_shape = slide.notes_slide.notes_placeholder if slide.has_notes_slide else None
    if notes_shape is not None and (notes := _extract_text(notes_shape.element)):
        text.append_paragraph(f"Speaker notes: {notes}")
    return text


def _list_shapes(shapes: Iterable[Any]) -> Iterator[Any]:
    """Yield the shapes from top to bottom, then left to right, with those of a group together."""
    for shape in sorted(shapes, key=lambda shape: (shape.top or 0, shape.left or 0)):
        yield from _list_shapes(shape.shapes) if isinstance(shape, GroupShape) else [shape]


def _extract_text(element: Any) -> str:
    lines = []
    for paragraph in element.iter(qn("a:p")):
        if line := "".join(
            map(_extract_run, paragraph.iterchildren(qn("a:r"), qn("a:fld"), qn("a:br")))
        ).strip():
            properties = paragraph.find(qn("a:pPr"))
            lines.append("  " * (0 if properties is None else min(int(properties.get("lvl", 0)), 8)) + line)
    return normalize_lines("\n".join(lines))


def _extract_run(run: Any) -> str:
    text = "\n" if run.tag == qn("a:br") else run.findtext(qn("a:t")) or ""
    properties = run.find(qn("a:rPr"))
    is_raised = properties is not None and float(properties.get("baseline", "0").rstrip("%")) > 0
    return mark_superscript(text) if is_raised else text


def _convert_row(row: Any) -> list[Cell]:
    return [
        Cell(
            _extract_text(cell.text_frame._element),
            *((cell.span_width, cell.span_height) if cell.is_merge_origin else ()),
        )
        for cell in row.cells
        if not cell.is_spanned
    ]


def _append_chart(text: OutlinedText, chart: Any) -> None:
    """Append the values that the chart caches, one row for each category and one column for each series."""
    caption = collapse_whitespace(" ".join(map(_extract_text, chart.iter(qn("c:title")))))
    columns: list[list[str]] = []
    for series in chart.iter(qn("c:ser")):
        name = " ".join(series.xpath("c:tx//c:v/text()"))
        categories, values = (
            {point.get("idx"): point.findtext(qn("c:v")) or "" for point in series.xpath(f"({path})//c:pt")}
            for path in ("c:cat | c:xVal", "c:val | c:yVal")
        )
        indexes = list(categories or values)
        if (labels := ["", *(categories.get(index, "") for index in indexes)]) not in columns:
            columns.append(labels)
        columns.append([name, *(values.get(index, "") for index in indexes)])
    text.append_grid(list(zip_longest(*columns, fillvalue="")), caption=caption)
