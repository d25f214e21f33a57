"""Reads the visible sheets of an Excel workbook, with values as their number formats show them."""

import re
from collections.abc import Iterator
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any

from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.cell import range_boundaries

from fanfuse.documents.file_io import MAX_FILE_BYTES, convert_parser_errors
from fanfuse.documents.model import Document, Omission, Part
from fanfuse.documents.normalization import normalize_text
from fanfuse.documents.readers.grid import MAX_REPEATED_CHARS
from fanfuse.documents.readers.office import Package, open_package
from fanfuse.documents.tables.cells import Line
from fanfuse.documents.tables.parser import parse_tables
from fanfuse.errors import InputError

MAX_SHEET_CELLS = 20_000_000
MAX_SHEET_ROWS = 1_048_576

# openpyxl's streaming mode reports neither of these.
_MERGED_RANGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]{1,3}\d{1,7}:[A-Z]{1,3}\d{1,7})""")
_FORMULA_WITHOUT_VALUE = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")
_CURRENCY = re.compile(r'\[\$([^]-]+)[^]]*]|"([^"]*)"|([$€£¥])')
_NON_DISPLAYED = re.compile(r"\[[^]$]*]|\[\$-[^]]*]|[_*].")


def read_document(path: Path) -> Document:
    with convert_parser_errors("XLSX"):
        package = open_package(path, MAX_FILE_BYTES)
    return Document(_stream_sheets(package), package.title, package.date)


def _stream_sheets(package: Package) -> Iterator[Part]:
    with convert_parser_errors("XLSX"):
        reader = ExcelReader(package.file, read_only=True, data_only=True, keep_links=False)
        reader.read()
        part_names = {sheet.name: relationship.target for sheet, relationship in reader.parser.find_sheets()}
        for sheet in reader.wb.worksheets:
            location = f"sheet {sheet.title!r}"
            if sheet.sheet_state != "visible":
                yield Omission(location, "hidden. Unhide it to have it read.")
                continue
            merged_ranges, has_uncomputed_formula = _scan_sheet(reader.archive.read(part_names[sheet.title]))
            if has_uncomputed_formula:
                yield Omission(location, "formulas with no stored value. Save it from a spreadsheet program.")
            yield from parse_tables(_read_lines(sheet, merged_ranges), sheet.title)


def _scan_sheet(xml: bytes) -> tuple[list[Any], bool]:
    """Return the bounds of the merged ranges, and whether a formula was never computed."""
    cell_tags = (
        xml[xml.rfind(b"<c ", 0, match.start()) : match.start()]
        for match in _FORMULA_WITHOUT_VALUE.finditer(xml)
    )
    return (
        [range_boundaries(reference.decode()) for reference in _MERGED_RANGE.findall(xml)],
        any(b't="str"' not in tag for tag in cell_tags),  # a text formula may have computed ""
    )


def _read_lines(sheet: Any, merged_ranges: list[Any]) -> Iterator[Line]:
    sheet.reset_dimensions()  # some programs declare a range that is too small, or the whole sheet
    ranges_by_row: dict[int, list[tuple[int, int, int]]] = {}
    for left, top, right, bottom in merged_ranges:
        ranges_by_row.setdefault(top, []).append((left - 1, right, bottom))
    open_ranges: list[tuple[int, int, int, str]] = []  # start and end column, last row, text
    cell_count = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = ["" if cell.value is None else _format_cell(cell) for cell in row]
        filled_count = len(cells) - cells.count("")
        open_ranges = [merged for merged in open_ranges if merged[2] >= number]
        for start, end, bottom in ranges_by_row.get(number, ()):
            # A title across the table stays one cell.
            if start < len(cells) and cells[start] and (filled_count > 1 or end == start + 1):
                open_ranges.append((start, end, bottom, cells[start][:MAX_REPEATED_CHARS]))
        for start, end, _, text in open_ranges if filled_count else ():
            cells += [""] * (end - len(cells))
            cells[start:end] = [cell or text for cell in cells[start:end]]
            cell_count += end - start
        if (cell_count := cell_count + len(cells)) > MAX_SHEET_CELLS:
            raise InputError(f"sheet {sheet.title!r} is over the limit of {MAX_SHEET_CELLS:,} cells.")
        if number > MAX_SHEET_ROWS:
            raise InputError(f"sheet {sheet.title!r} is over the limit of {MAX_SHEET_ROWS:,} rows.")
        if filled_count:
            yield number, cells


def _format_cell(cell: Any) -> str:
    match value := cell.value:
        case str():
            return normalize_text(value)
        case bool():
            return str(value).upper()
        case int() | float():
            return _format_number(value, cell.number_format)
        case datetime():
            return value.date().isoformat() if value.time() == time() else value.isoformat(" ", "seconds")
        case timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            return f"{'-' if value < timedelta() else ''}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(value)


def _format_number(value: float, number_format: str) -> str:
    """Keep the format's percent sign, unit and zero padding. No digit is rounded away."""
    prefix, suffix, is_percent, integer_digits, decimals = _parse_number_format(number_format)
    number = Decimal(f"{value:.15g}" if isinstance(value, float) else value)
    integer, _, fraction = f"{abs(number.scaleb(2) if is_percent else number):f}".partition(".")
    fraction = fraction.rstrip("0").ljust(decimals, "0")
    digits = f"{integer.zfill(integer_digits)}.{fraction}".rstrip(".")
    return f"{'-' if value < 0 else ''}{prefix}{digits}{suffix}"


@lru_cache(maxsize=256)
def _parse_number_format(number_format: str) -> tuple[str, str, bool, int, int]:
    """Return the prefix, the suffix, whether it is a percentage, and the least integer and decimal digits."""
    pattern = _NON_DISPLAYED.sub("", number_format[:255]).split(";")[0]
    digits = re.search(
        r"([#0,]*[#0])(?:\.(0*)#*)?(,*)", _CURRENCY.sub(lambda match: " " * len(match[0]), pattern)
    )
    # Trailing commas scale the value and inner literals split it, so their labels would mislabel it.
    if digits is None or digits[3] or "0" in _CURRENCY.sub("", pattern[digits.end() :]):
        return "", "", False, 0, 0
    prefix, suffix = (
        "".join(map("".join, _CURRENCY.findall(side))).strip()
        for side in (pattern[: digits.start()], pattern[digits.end() :])
    )
    is_percent = "%" in _CURRENCY.sub("", pattern)
    suffix = "%" if is_percent else f" {suffix}" if suffix else ""
    return prefix, suffix, is_percent, digits[1].count("0"), len(digits[2] or "")
