"""The conventional metadata keys of a passage: its source, document, date and position."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import Any

from fanfuse.text.stop_words import make_word_set
from fanfuse.types import Passage

SOURCE_FIELDS = ("source", "url", "file_path", "file_name", "filename", "path", "title")
"""Keys that name the origin of a passage, in order of preference."""
DOCUMENT_FIELDS = ("doc_id", "document_id", "doc", "ref_doc_id", "parent_id")
"""Keys whose value is shared by all chunks of one document."""
NAME_FIELDS = ("title", *SOURCE_FIELDS[:-1], "publisher", "doc", "document", "doc_id", "document_id")
"""Keys that a scope is resolved against by default, in order of preference."""
DATE_FIELDS = ("date", "published_at", "published", "publication_date", "updated_at", "created_at")
POSITION_FIELDS = ("position", "chunk_index", "chunk", "start_index", "start_char_idx", "start")
"""Keys that order the chunks of one document."""

_PATH_OR_URL = re.compile(r"\w/\w|\w\.(?!com$|org$|net$)[a-z]{2,4}$")
_FIELD_NAME_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_CHUNK_FIELD_PARTS = make_word_set(
    """chunk page pages section heading headings header index idx offset start end position split seq score
    distance similarity rank relevance embedding vector tokens window text content highlight hash uuid"""
)
_TIMESTAMP_RANGE = range(10**8, 10**10)  # Unix seconds from 1973 on; a smaller integer is a year or an id


def is_present(value: object) -> bool:
    """Whether a metadata value is set. Data frames store an empty cell as NaN or NA."""
    return bool(value) if isinstance(value, str) else str(value) not in ("None", "nan", "<NA>")


def find_field(metadata: Mapping[str, Any], fields: Iterable[str]) -> str | None:
    """Return the first of `fields` that has a value in `metadata`."""
    return next((field for field in fields if field in metadata and is_present(metadata[field])), None)


def get_source_name(passage: Passage) -> str | None:
    """Return the first of the passage's `SOURCE_FIELDS`, or else its id."""
    field = find_field(passage.metadata, SOURCE_FIELDS)
    return passage.id if field is None else str(passage.metadata[field])


def get_document_key(passage: Passage, document_field: str | None) -> str | None:
    """Return what the chunks of one document share: `document_field`, a conventional id, a path or a URL."""
    metadata = passage.metadata
    if field := find_field(metadata, [document_field] if document_field else DOCUMENT_FIELDS):
        return str(metadata[field])
    field = None if document_field else find_field(metadata, SOURCE_FIELDS)
    # A source such as "Reuters" is not one document.
    return str(metadata[field]) if field and _PATH_OR_URL.search(str(metadata[field])) else None


def parse_date(value: object) -> date | None:
    """Read a date, a datetime, an ISO 8601 string or Unix seconds or milliseconds; else return None."""
    if isinstance(value, date):
        return value.date() if isinstance(value, datetime) else value
    if isinstance(value, int | float):
        seconds = value / 1000 if _TIMESTAMP_RANGE.stop <= value < 1000 * _TIMESTAMP_RANGE.stop else value
        is_timestamp = _TIMESTAMP_RANGE.start <= seconds < _TIMESTAMP_RANGE.stop
        return datetime.fromtimestamp(seconds, UTC).date() if is_timestamp else None
    try:
        return date.fromisoformat(value[:10]) if isinstance(value, str) else None
    except ValueError:
        return None


def split_field_name(field: str) -> list[str]:
    """Split a snake_case or camelCase key into lower-case words."""
    return [part.lower() for part in _FIELD_NAME_PART.findall(field)]


def get_record_fields(passage: Passage) -> dict[str, Any]:
    """Return the metadata of the record, without the keys that vary between its chunks or searches."""
    return {
        name: value
        for name, value in passage.metadata.items()
        if isinstance(value, str | int | float | list | tuple) and value != "" and value == value  # not NaN
        if _is_record_field(str(name))
    }


@lru_cache(maxsize=1024)
def _is_record_field(field: str) -> bool:
    parts = split_field_name(field)
    is_bookkeeping = (
        field.startswith("_") or field in DOCUMENT_FIELDS or parts in (["id"], ["pk"], ["sheet"], ["row"])
    )
    return not is_bookkeeping and _CHUNK_FIELD_PARTS.isdisjoint(parts)
