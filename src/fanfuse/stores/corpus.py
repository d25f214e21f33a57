"""The passages of a local store: filtering, and the selection of the top k."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from numbers import Integral
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from fanfuse.errors import ConfigError
from fanfuse.filters import And, Comparison, Filter, Or, Scalar, Where, intersect_filters, read_field_values
from fanfuse.metadata import DOCUMENT_FIELDS, SOURCE_FIELDS, find_field
from fanfuse.stores.field_index import FieldIndex
from fanfuse.types import Passage

type FieldValues = Mapping[str, Any] | None
"""The `filter` option: metadata fields, each with its required value or a list of its allowed values."""
type Neighbors = tuple[Passage | None, Passage | None]

_ORDINAL_FIELDS = ("position", "chunk_index", "chunk")


class Corpus(Sequence[Passage]):
    def __init__(self, passages: Sequence[Passage]) -> None:
        self._passages = passages
        self._field_indexes: dict[str, FieldIndex] = {}
        self._returned_rows: dict[int, int] = {}
        """The row of each passage that a search has returned, by the hash of its id and text."""

    def __len__(self) -> int:
        return len(self._passages)

    def __getitem__(self, index: Any) -> Any:
        return self._passages[index]

    def __iter__(self) -> Iterator[Passage]:
        return iter(self._passages)

    @cached_property
    def metadata_keys(self) -> Collection[str]:
        """The metadata keys of all passages."""
        return {key for passage in self._passages for key in passage.metadata}

    def read_field(self, field: str) -> Iterable[Mapping[str, Any]]:
        """Return, for each passage, a part of its metadata that includes `field`."""
        return (passage.metadata for passage in self._passages)

    def compute_mask(self, where: Where, field_values: FieldValues = None) -> NDArray[np.bool_]:
        """Return whether each passage matches both filters."""
        combined = intersect_filters(where, _convert_field_values(field_values))
        return np.ones(len(self), dtype=bool) if combined is None else self._evaluate(combined)

    def select_top_k(self, rows: NDArray[np.intp], scores: NDArray[np.float32], k: int) -> list[Passage]:
        """Return scored copies of the best `k` passages at `rows`. Ties keep the corpus order."""
        if k < 0:
            raise ConfigError(f"k must not be negative, but is {k}.")
        if 0 < k < len(rows):
            is_candidate = scores >= np.partition(scores, -k)[-k]
            rows, scores = rows[is_candidate], scores[is_candidate]
        order = np.argsort(-scores, kind="stable")[:k]
        results = []
        for row, score in zip(rows[order].tolist(), scores[order].tolist(), strict=True):
            passage = self._passages[row]
            self._returned_rows[hash((passage.id, passage.text))] = row
            results.append(_copy_with_score(passage, score))
        return results

    def fetch_neighbors(
        self, passages: Iterable[Passage], where: Where, field_values: FieldValues
    ) -> list[Neighbors]:
        """Return the chunks before and after each search result, if they match both filters."""
        combined = intersect_filters(where, _convert_field_values(field_values))
        return [(self._find_neighbor(p, -1, combined), self._find_neighbor(p, 1, combined)) for p in passages]

    def _find_neighbor(self, passage: Passage, step: int, where: Filter | None) -> Passage | None:
        row = self._returned_rows.get(hash((passage.id, passage.text)))
        ordinal_field = find_field(passage.metadata, _ORDINAL_FIELDS)
        document_field = find_field(passage.metadata, (*DOCUMENT_FIELDS, *SOURCE_FIELDS))
        if row is None or ordinal_field is None or document_field is None or not 0 <= row + step < len(self):
            return None
        neighbor, ordinal = self._passages[row + step], passage.metadata[ordinal_field]
        is_adjacent = (
            isinstance(ordinal, Integral)
            and neighbor.metadata.get(ordinal_field) == int(ordinal) + step
            and neighbor.metadata.get(document_field) == passage.metadata[document_field]
        )
        is_allowed = where is None or where.matches(neighbor.metadata)
        return _copy_with_score(neighbor, None) if is_adjacent and is_allowed else None

    def _evaluate(self, where: Filter) -> NDArray[np.bool_]:
        if isinstance(where, And | Or):
            combine = np.logical_and if isinstance(where, And) else np.logical_or
            return reduce(combine, map(self._evaluate, where.operands))
        comparison = cast(Comparison, where)
        field = comparison.field
        if field not in self.metadata_keys and field.partition(".")[0] not in self.metadata_keys:
            return np.zeros(len(self), dtype=bool)
        if field not in self._field_indexes:  # no lock: threads that race here build equal indexes
            column = (_read_scalars(metadata, field) for metadata in self.read_field(field))
            self._field_indexes[field] = FieldIndex(column)
        return self._field_indexes[field].compute_mask(comparison)


def build_corpus(passages: Iterable[Passage | str]) -> Corpus:
    """Validate and copy `passages`. A `Corpus` is shared as it is."""
    if isinstance(passages, Corpus):
        return passages
    if isinstance(passages, str | Mapping):
        raise ConfigError(f"passages must be a list of Passage or str, not {type(passages).__name__}.")
    return Corpus([_copy_passage(passage) for passage in passages])


def _copy_passage(passage: Passage | str) -> Passage:
    if isinstance(passage, str):
        return Passage(passage)
    if not isinstance(passage, Passage) or not isinstance(passage.text, str):
        raise ConfigError(f"Each passage must be a str or a Passage with text, not {type(passage).__name__}.")
    return replace(passage, metadata=dict(passage.metadata))


def _copy_with_score(passage: Passage, score: float | None) -> Passage:
    # dataclasses.replace would double the time of a small search.
    return Passage(
        passage.text, passage.id, dict(passage.metadata), score, passage.native, passage.hidden_keys
    )


def _read_scalars(metadata: Mapping[str, Any], field: str) -> Sequence[Scalar]:
    value = metadata.get(field)
    return (value,) if type(value) is str or type(value) is int else read_field_values(metadata, field)


def _convert_field_values(field_values: FieldValues) -> Where:
    if not isinstance(field_values, Mapping | None):
        raise ConfigError(f"filter must be a dict of metadata values, not {type(field_values).__name__}.")
    where = {}
    for field, given in (field_values or {}).items():
        if isinstance(given, Mapping):
            raise ConfigError(
                f"filter[{field!r}] must be a value or a list of values. Operators go in where."
            )
        values = given if isinstance(given, list | tuple | set | frozenset) else [given]
        where[field] = {"$in": [value for value in values if value is not None]}
    return where
