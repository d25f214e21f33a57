"""Reads YAML: a list of mappings as rows, and anything else as written, with its comments."""

from pathlib import Path
from typing import Any

import yaml

from fanfuse.documents.dates import format_iso_date
from fanfuse.documents.file_io import read_text
from fanfuse.documents.model import Document, Section
from fanfuse.documents.readers.json import is_record_list
from fanfuse.documents.readers.rows import convert_object
from fanfuse.documents.readers.source_code import MAX_SOURCE_BYTES, outline_by_indentation
from fanfuse.errors import InputError
from fanfuse.metadata import DATE_FIELDS, find_field
from fanfuse.serialization import MAX_DEPTH

MAX_ALIAS_CHARS = 10_000_000

# Scalars stay text as typed: the country NO is not False, and version 1.10 is not 1.1. No tag runs code.
_LOADER = yaml.CBaseLoader


def read_document(path: Path) -> Document:
    source = read_text(path, MAX_SOURCE_BYTES)
    value = parse_yaml(source)
    if is_record_list(value):
        return Document(convert_object(_merge_keys(item), number) for number, item in enumerate(value, 1))
    return Document([Section(outline_by_indentation(source))], *get_title_and_date(value))


def parse_yaml(source: str) -> Any:
    """Return the value of a single document, or None for several documents or for invalid YAML.

    Templates and front matter are often invalid, yet useful as text. Past a limit, raise InputError.
    """
    try:
        _check_limits(source)
        return yaml.load(source, _LOADER)
    except yaml.YAMLError:
        return None


def get_title_and_date(value: Any) -> tuple[str | None, str | None]:
    fields = (
        {key.lower(): item for key, item in value.items() if isinstance(item, str)}
        if isinstance(value, dict)
        else {}
    )
    date_field = find_field(fields, DATE_FIELDS)
    return fields.get("title"), format_iso_date(fields[date_field]) if date_field else None


def _check_limits(source: str) -> None:
    """Measure the nesting and the size with aliases expanded, without expanding them."""
    anchors: dict[str | None, tuple[int, int]] = {}  # size and depth
    stack: list[list[Any]] = [[None, 0, 0]]  # for each open collection: anchor, size, depth of its children
    alias_chars = 0
    for event in yaml.parse(source, _LOADER):
        anchor, size, depth = None, 0, 0
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append([event.anchor, 1, 0])
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, size, depth = stack.pop()
            depth += 1
        elif isinstance(event, yaml.ScalarEvent):
            anchor, size = event.anchor, len(event.value) + 1
        elif isinstance(event, yaml.AliasEvent):
            size, depth = anchors.get(event.anchor, (0, 0))
            alias_chars += size
        anchors[anchor] = size, depth
        stack[-1][1:] = stack[-1][1] + size, max(stack[-1][2], depth)
        if len(stack) - 1 + depth > MAX_DEPTH:
            raise InputError(f"its YAML is nested deeper than the limit of {MAX_DEPTH} levels.")
        if alias_chars > MAX_ALIAS_CHARS:
            raise InputError(f"its YAML aliases expand past the limit of {MAX_ALIAS_CHARS:,} characters.")


def _merge_keys(mapping: dict[str, Any]) -> dict[str, Any]:
    """Apply the merge key `<<`. A mapping's own values win, then those of the earlier base."""
    merged = {key: value for key, value in mapping.items() if key != "<<"}
    bases = mapping.get("<<", [])
    for base in bases if isinstance(bases, list) else [bases]:
        if isinstance(base, dict):
            merged |= {key: value for key, value in _merge_keys(base).items() if key not in merged}
    return merged
