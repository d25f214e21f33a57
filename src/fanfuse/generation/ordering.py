"""Groups the chunks of each document, sorts them into document order, and finds their overlap."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

from fanfuse.metadata import DOCUMENT_FIELDS, POSITION_FIELDS, SOURCE_FIELDS, find_field
from fanfuse.types import Passage

_MIN_OVERLAP_CHARS = 12
_MAX_OVERLAP_CHARS = 4_000
_MAX_CHAINED_CHUNKS = 32
_PAGE_FIELDS = ("page", "page_number", "page_label")
_CHUNK_INDEX_FIELDS = ("position", "chunk_index", "chunk")
_NUMBERED_ID = re.compile(r"(.*[\W_]|\D*)(\d{1,9})")


def group_by_document(passages: Sequence[Passage], document_field: str | None = None) -> list[list[int]]:
    """Return the indexes of each document's passages in document order, best-ranked document first."""
    groups: dict[Hashable, list[int]] = {}
    for index, passage in enumerate(passages):
        groups.setdefault(_get_document_key(passage, document_field) or index, []).append(index)
    return [_sort_chunks(indexes, passages) if len(indexes) > 1 else indexes for indexes in groups.values()]


def find_overlap(previous: str, text: str) -> int:
    """Return the length of the longest proper prefix of `text` with which `previous` ends."""
    tail, prefix = previous[-_MAX_OVERLAP_CHARS:].rstrip(), text[:_MIN_OVERLAP_CHARS]
    start = tail.find(prefix, max(len(tail) - len(text.rstrip()) + 1, 0))
    while start >= 0 and not text.startswith(tail[start:]):
        start = tail.find(prefix, start + 1)
    return len(tail) - start if start >= 0 else 0


def may_overlap(previous: Passage, passage: Passage) -> bool:
    """Return False if the chunks' indexes show a gap, so that text which they share is no overlap."""
    indexes = _read_numbers((previous, passage), _CHUNK_INDEX_FIELDS)
    return indexes is None or indexes[1] - indexes[0] <= 1


def _get_document_key(passage: Passage, document_field: str | None) -> Hashable:
    metadata = passage.metadata
    if field := find_field(metadata, (document_field,) if document_field else DOCUMENT_FIELDS):
        return (str(metadata[field]),)
    source = tuple((field, str(metadata[field])) for field in SOURCE_FIELDS if metadata.get(field))
    return source or getattr(passage.native, "ref_doc_id", None)  # the document of a LlamaIndex node


def _sort_chunks(indexes: list[int], passages: Sequence[Passage]) -> list[int]:
    """Sort by page, then by the first that all chunks have: a position, a numbered id, or overlap."""
    chunks = [passages[index] for index in indexes]
    pages = _read_numbers(chunks, _PAGE_FIELDS) or [0] * len(chunks)
    positions = _read_numbers(chunks, POSITION_FIELDS) or _read_id_numbers(chunks) or _chain_overlaps(chunks)
    return [index for *_, index in sorted(zip(pages, positions, indexes, strict=True))]


def _read_numbers(chunks: Sequence[Passage], fields: Sequence[str]) -> list[float] | None:
    """Return the values of the first field that is a number in all chunks, or in all their nodes."""
    for field in fields:
        values: list[Any] = [
            chunk.metadata.get(field, getattr(chunk.native, field, None)) for chunk in chunks
        ]
        try:
            return list(map(float, values))
        except TypeError, ValueError:
            continue
    return None


def _read_id_numbers(chunks: Sequence[Passage]) -> list[float] | None:
    matches = [match for chunk in chunks if (match := _NUMBERED_ID.fullmatch(chunk.id or ""))]
    is_numbered = len(matches) == len(chunks) and len({match[1] for match in matches}) == 1
    return [int(match[2]) for match in matches] if is_numbered else None


def _chain_overlaps(chunks: Sequence[Passage]) -> list[float]:
    """Return positions at which each chunk follows the one that it overlaps, and rank order otherwise."""
    chains = [[index] for index in range(len(chunks))]
    if len(chunks) <= _MAX_CHAINED_CHUNKS:
        for index, chunk in enumerate(chunks):
            own = next(chain for chain in chains if index in chain)
            for chain in chains:
                if chain is not own and find_overlap(chunks[chain[-1]].text, chunk.text):
                    chain += own
                    chains.remove(own)
                    break
    positions = {index: position for position, index in enumerate(i for chain in chains for i in chain)}
    return [positions[index] for index in range(len(chunks))]
