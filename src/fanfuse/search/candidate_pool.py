"""The distinct passages of one request, each with a stable candidate id.

Ids and metadata cannot decide alone: stores number their chunks independently, and some write a score
into the metadata. So equal text is the same passage unless something shows that it is two records.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fanfuse.metadata import SOURCE_FIELDS, get_record_fields, is_present
from fanfuse.types import Passage

_LOCATION_FIELDS = (*SOURCE_FIELDS, "doc_id", "document_id", "page", "page_label")
_MAX_COMPARED_RECORDS = 20
"""A text in more records than this is boilerplate. The later ones are known by their id or location alone."""


@dataclass(slots=True)
class _Record:
    candidate_id: int
    ids: dict[str, str]
    location: dict[str, str]


class CandidatePool:
    """Assigns consecutive candidate ids in the order in which passages are added."""

    def __init__(self, id_fields: Sequence[str] = ()) -> None:
        self.passages: list[Passage] = []
        self._fields = frozenset((*_LOCATION_FIELDS, *id_fields))
        self._first_occurrences: dict[Any, tuple[int, Passage, list[str]]] = {}
        """By content: the candidate id, the first occurrence, and the retrievers that returned it."""
        # Only for content that occurs with different ids or metadata, which is rare.
        self._records: dict[Any, list[_Record]] = {}
        self._variants: dict[Any, int] = {}
        self._records_by_key: dict[Any, _Record] = {}
        """By content and id, and by content and location."""

    def add(self, retriever: str, results: Sequence[Passage]) -> dict[int, Passage]:
        """Return `results` by candidate id, in order and without duplicates."""
        candidates: dict[int, Passage] = {}
        for passage in results:
            content = passage.text.strip() or _get_textless_key(passage, retriever)
            if (seen := self._first_occurrences.get(content)) is None:
                candidate_id = len(self.passages)
                self._first_occurrences[content] = (candidate_id, passage, [retriever])
                self.passages.append(passage)
            else:
                candidate_id, first, retrievers = seen
                is_identical = first.id == passage.id and (
                    first.metadata is passage.metadata or _are_equal(first.metadata, passage.metadata)
                )
                if not is_identical or retriever not in retrievers:
                    if is_identical and _is_redundant(passage, first) and content not in self._records:
                        retrievers.append(retriever)
                    else:
                        candidate_id = self._get_variant_id(content, passage, retriever)
            if candidate_id not in candidates:
                candidates[candidate_id] = passage
        return candidates

    def _get_location(self, passage: Passage) -> dict[str, str]:
        return {
            name: str(value)
            for name, value in passage.metadata.items()
            if name in self._fields and is_present(value)
        }

    def _get_variant_id(self, content: Any, passage: Passage, retriever: str) -> int:
        location = self._get_location(passage)
        variant = (content, retriever, passage.id, *location.items())
        if (candidate_id := self._variants.get(variant)) is None:
            candidate_id = self._variants[variant] = self._match_record(content, passage, retriever, location)
        return candidate_id

    def _match_record(self, content: Any, passage: Passage, retriever: str, location: dict[str, str]) -> int:
        if (records := self._records.get(content)) is None:
            candidate_id, first, retrievers = self._first_occurrences[content]
            ids = {} if first.id is None else dict.fromkeys(retrievers, first.id)
            records = self._records[content] = [_Record(candidate_id, ids, self._get_location(first))]
        keys = [(content, passage.id), (content, frozenset(location.items()))]
        match = None
        for record in (*records[:_MAX_COMPARED_RECORDS], *filter(None, map(self._records_by_key.get, keys))):
            is_compatible = (passage.id is None or record.ids.get(retriever, passage.id) == passage.id) and (
                location | record.location == record.location | location
            )
            if is_compatible and (match is None or passage.id in record.ids.values()):
                match = record
        if match is None:
            records.append(match := _Record(len(self.passages), {}, {}))
            self.passages.append(passage)
        else:
            self.passages[match.candidate_id] = _merge_passages(self.passages[match.candidate_id], passage)
        for key in keys:
            self._records_by_key.setdefault(key, match)
        match.location |= location
        if passage.id is not None:
            match.ids[retriever] = passage.id
        return match.candidate_id


def _are_equal(first: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    try:
        return first == other
    except TypeError, ValueError, RuntimeError:  # arrays, tensors and pandas' NA have no one truth value
        return False


def _is_redundant(passage: Passage, first: Passage) -> bool:
    return passage.hidden_keys == first.hidden_keys and (first.native is not None or passage.native is None)


def _get_textless_key(passage: Passage, retriever: str) -> tuple[object, ...]:
    """An image has only its id and metadata. Ids that count from 1 say nothing across stores."""
    fields = ascii(sorted(get_record_fields(passage).items(), key=ascii))
    if passage.id is not None:
        return passage.id, fields, retriever if passage.id.isdigit() else None
    return (fields,) if get_record_fields(passage) else (id(passage),)


def _merge_passages(kept: Passage, other: Passage) -> Passage:
    """Return `kept` with the id, metadata and hidden keys that only `other` has."""
    if kept.native is None and other.native is not None:
        kept, other = other, kept
    if other.hidden_keys and (more := [key for key in other.hidden_keys if key not in kept.hidden_keys]):
        kept = replace(kept, hidden_keys=[*kept.hidden_keys, *more])
    if (kept.id is not None or other.id is None) and other.metadata.keys() <= kept.metadata.keys():
        return kept
    return replace(
        kept, id=other.id if kept.id is None else kept.id, metadata={**other.metadata, **kept.metadata}
    )
