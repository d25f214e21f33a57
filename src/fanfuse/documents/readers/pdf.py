"""Reads the text, tables and filled form fields of a PDF's pages with PDFium."""

import ctypes
import math
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import pypdfium2
import pypdfium2.raw as pdfium

from fanfuse.documents.dates import format_iso_date
from fanfuse.documents.file_io import convert_parser_errors, read_bytes
from fanfuse.documents.model import Document, Omission, Part, Section
from fanfuse.documents.normalization import collapse_whitespace
from fanfuse.documents.readers.pdf_lines import Box, Glyph, TextLine, group_lines, insert_field
from fanfuse.documents.readers.pdf_tables import format_page
from fanfuse.errors import InputError
from fanfuse.text.sanitization import make_excerpt

MAX_PAGES = 20_000

_MAX_RULES = 5_000  # a page with more holds a drawing
_PDFIUM_LOCK = threading.Lock()  # PDFium is not thread-safe, even across documents
_DATE = re.compile(r"(?:D:)?(\d{4})(\d\d)(\d\d)")
_LINE_END_HYPHENS = (0x02, 0xFFFE)  # PDFium's markers
_CHECKABLE_FIELDS = (pdfium.FPDF_FORMFIELD_CHECKBOX, pdfium.FPDF_FORMFIELD_RADIOBUTTON)
_PASSWORD_FIELD_FLAG = 1 << 13


def read_document(path: Path) -> Document:
    data = read_bytes(path)
    parts: list[Part] = []
    scanned_pages, opening_text = [], ""
    with _PDFIUM_LOCK, convert_parser_errors("PDF"), closing(_open_pdf(data)) as pdf:
        pdf.init_forms()
        if len(pdf) > MAX_PAGES:
            raise InputError(f"{len(pdf):,} pages is over the limit of {MAX_PAGES:,}.")
        for number in range(1, len(pdf) + 1):
            with closing(pdf[number - 1]) as page:
                lines, rules = _read_page(page, pdf.formenv)
                if lines:
                    parts.append(Section(format_page(lines, rules), number))
                    opening_text = opening_text or " ".join(
                        span.text for line in lines for span in line.spans
                    )
                elif any(page.get_objects([pdfium.FPDF_PAGEOBJ_IMAGE])):
                    scanned_pages.append(str(number))
        title, created, modified = map(pdf.get_metadata_value, ("Title", "CreationDate", "ModDate"))
    if not parts:
        raise InputError("the PDF holds no text. If it is a scan, run OCR on it first.")
    if scanned_pages:
        parts.append(
            Omission(f"page {make_excerpt(', '.join(scanned_pages), 60)}", "only pictures. A scan needs OCR.")
        )
    # Programs fill the title with "untitled" or a template's name, so the first page must bear it out.
    title_words = re.findall(r"\w+", title.casefold())
    is_confirmed = 2 * sum(word in opening_text.casefold() for word in title_words[:50]) >= len(
        title_words[:50]
    )
    date = _DATE.match(created or modified)  # signing or annotating a PDF changes its ModDate
    return Document(parts, title if is_confirmed else None, date and format_iso_date("-".join(date.groups())))


def _open_pdf(data: bytes) -> Any:
    try:
        return pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code == pdfium.FPDF_ERR_PASSWORD:
            raise InputError("the PDF needs a password.") from None
        raise


def _read_page(page: Any, form: Any) -> tuple[list[TextLine], list[Box]]:
    """Return the page's lines of text and its drawn rules."""
    with closing(page.get_textpage()) as text_page:
        glyphs = list(_read_glyphs(text_page.raw))
        page_turns = _get_quarter_turns(text_page.raw, text_page.count_chars() // 2)
    rules = [_rotate_box(rule, page_turns) for rule in islice(_read_rules(page), _MAX_RULES)]
    lines = group_lines(glyphs, rules)
    for name, value, box in _read_fields(page, form) if form else ():
        insert_field(lines, name, value, _rotate_box(box, page_turns))
    return lines, rules


def _read_glyphs(text_page: Any) -> Iterator[Glyph]:
    codes = [
        pdfium.FPDFText_GetUnicode(text_page, index) for index in range(pdfium.FPDFText_CountChars(text_page))
    ]
    spaces = [index for index, code in enumerate(codes) if code == 0x20]
    implied_spaces = {index for index in spaces if pdfium.FPDFText_IsGenerated(text_page, index)}
    stores_spaces = len(spaces) - len(implied_spaces) > len(spaces) / 10
    rectangle = pdfium.FS_RECTF()
    follows_space, quarter_turns, high_surrogate = True, 0, ""
    for index, code in enumerate(codes):
        text = "\N{SOFT HYPHEN}" if code in _LINE_END_HYPHENS else chr(min(code, sys.maxunicode))
        if text.isspace():
            follows_space = True
        elif 0xD800 <= code < 0xDC00:
            high_surrogate = text
        elif text >= " ":
            if high_surrogate:
                text = (high_surrogate + text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            if follows_space:
                quarter_turns = _get_quarter_turns(text_page, index)
            pdfium.FPDFText_GetLooseCharBox(text_page, index, rectangle)
            box = Box(rectangle.left, rectangle.bottom, rectangle.right, rectangle.top)
            is_space_implied = stores_spaces and index - 1 in implied_spaces
            yield Glyph(text, _rotate_box(box, quarter_turns), follows_space, is_space_implied)
            follows_space, high_surrogate = False, ""


def _get_quarter_turns(text_page: Any, index: int) -> int:
    angle = max(pdfium.FPDFText_GetCharAngle(text_page, index), 0)  # clockwise, or -1 for no character
    return int(round(angle / (math.pi / 2)) % 4)


def _rotate_box(box: Box, quarter_turns: int) -> Box:
    for _ in range(quarter_turns):
        box = Box(-box.top, box.left, -box.bottom, box.right)
    return box


def _read_rules(page: Any) -> Iterator[Box]:
    """Yield the horizontal and vertical segments of the page's paths."""
    x, y = ctypes.c_float(), ctypes.c_float()
    for path in islice(page.get_objects([pdfium.FPDF_PAGEOBJ_PATH], max_depth=1), _MAX_RULES):
        matrix, start = path.get_matrix(), (0.0, 0.0)
        for index in range(min(pdfium.FPDFPath_CountSegments(path), _MAX_RULES)):
            segment = pdfium.FPDFPath_GetPathSegment(path, index)
            pdfium.FPDFPathSegment_GetPoint(segment, x, y)
            end = matrix.on_point(x.value, y.value)
            (left, right), (bottom, top) = map(sorted, zip(start, end, strict=True))
            is_line = pdfium.FPDFPathSegment_GetType(segment) == pdfium.FPDF_SEGMENT_LINETO
            if is_line and min(right - left, top - bottom) < 0.5 and max(right - left, top - bottom) > 4:
                yield Box(left, bottom, right, top)
            start = end


def _read_fields(page: Any, form: Any) -> Iterator[tuple[str, str, Box]]:
    """Yield each filled field's name, value and box."""
    box = pdfium.FS_RECTF()
    for index in range(pdfium.FPDFPage_GetAnnotCount(page)):
        annotation = pdfium.FPDFPage_GetAnnot(page, index)
        try:
            is_hidden = pdfium.FPDFAnnot_GetFlags(annotation) & pdfium.FPDF_ANNOT_FLAG_HIDDEN
            # The flags are -1 for an annotation that is no field.
            if is_hidden or pdfium.FPDFAnnot_GetFormFieldFlags(form, annotation) & _PASSWORD_FIELD_FLAG:
                continue
            if pdfium.FPDFAnnot_GetFormFieldType(form, annotation) in _CHECKABLE_FIELDS:
                value = "☒" if pdfium.FPDFAnnot_IsChecked(form, annotation) else "☐"
            else:
                value = _read_string(pdfium.FPDFAnnot_GetFormFieldValue, form, annotation)
            name = _read_string(pdfium.FPDFAnnot_GetFormFieldAlternateName, form, annotation)
            name = name or _read_string(pdfium.FPDFAnnot_GetFormFieldName, form, annotation)
            if value and pdfium.FPDFAnnot_GetRect(annotation, box):
                yield name, value, Box(box.left, box.bottom, box.right, box.top)
        finally:
            pdfium.FPDFPage_CloseAnnot(annotation)


def _read_string(getter: Any, form: Any, annotation: Any) -> str:
    buffer = ctypes.create_string_buffer(getter(form, annotation, None, 0))
    getter(form, annotation, ctypes.cast(buffer, ctypes.POINTER(pdfium.FPDF_WCHAR)), len(buffer))
    return collapse_whitespace(buffer.raw[:-2].decode("utf-16-le", "replace"))
