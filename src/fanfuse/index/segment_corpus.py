"""A corpus that decodes its passages from segments on demand."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate, chain
from typing import Any

from fanfuse.index.segment import Segment
from fanfuse.stores.corpus import Corpus
from fanfuse.types import Passage

_CACHED_PASSAGES = 4096


class SegmentCorpus(Corpus):
    def __init__(self, segments: Sequence[Segment]) -> None:
        super().__init__(_SegmentPassages(segments))
        self._segments = segments

    @cached_property
    def metadata_keys(self) -> Collection[str]:
        return {key for segment in self._segments for key in segment.columns}

    def read_field(self, field: str) -> Iterator[Mapping[str, Any]]:
        root = field.partition(".")[0]
        for segment in self._segments:
            values = segment.read_column(field)
            roots = values if root == field else segment.read_column(root)
            for row in range(segment.passage_count):
                yield {root: roots.get(row), field: values.get(row)}


class _SegmentPassages(Sequence[Passage]):
    def __init__(self, segments: Sequence[Segment]) -> None:
        self._segments = segments
        self._first_rows = [0, *accumulate(segment.passage_count for segment in segments)]
        self._get_passage = lru_cache(_CACHED_PASSAGES)(self._read_passage)

    def __len__(self) -> int:
        return self._first_rows[-1]

    def __iter__(self) -> Iterator[Passage]:
        return chain.from_iterable(self._segments)

    def __getitem__(self, index: Any) -> Any:
        rows = range(len(self))[index]
        return list(map(self._get_passage, rows)) if isinstance(rows, range) else self._get_passage(rows)

    def _read_passage(self, row: int) -> Passage:
        index = bisect_right(self._first_rows, row) - 1
        start = row - self._first_rows[index]
        return next(self._segments[index].read_passages(start, start + 1))
