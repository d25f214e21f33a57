"""An immutable run of passages on disk, with its keyword index.

`NAME.passages` holds zlib-compressed JSON blobs: blocks of passages, one a line, then one column for
each metadata key, then a header. A search decompresses only the blocks and columns that it needs.
`NAME.LANGUAGE` holds the postings.
"""

import json
import uuid
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fanfuse.index.storage import load_arrays, save_arrays
from fanfuse.stores.analyzer import Analyzer, KeywordBlock
from fanfuse.stores.bm25 import Postings
from fanfuse.types import Passage

_PASSAGES_PER_BLOCK = 16
_encode_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Segment:
    """Once loaded, it stays readable even if another process deletes its files."""

    def __init__(self, name: str, data: NDArray[np.uint8], offsets: NDArray[np.int64]) -> None:
        self.name = name
        self._data = data
        self._offsets = offsets
        header = json.loads(self._read_blob(len(offsets) - 2))
        self.passage_count: int = header["passage_count"]
        self.columns: dict[str, int] = header["columns"]
        """The blob index of each metadata key."""

    @classmethod
    def create(cls, directory: Path, passages: Sequence[Passage]) -> Self:
        columns: defaultdict[str, dict[int, Any]] = defaultdict(dict)
        for row, passage in enumerate(passages):
            for key, value in passage.metadata.items():
                columns[key][row] = value
        blobs = [
            _compress("\n".join(_encode_json([p.text, p.id, p.metadata, p.hidden_keys]) for p in block))
            for block in batched(passages, _PASSAGES_PER_BLOCK, strict=False)
        ]
        blob_indexes = {key: index for index, key in enumerate(columns, len(blobs))}
        blobs += (_compress(_encode_json([[*column], [*column.values()]])) for column in columns.values())
        blobs.append(_compress(_encode_json({"passage_count": len(passages), "columns": blob_indexes})))
        name, data = uuid.uuid4().hex, np.frombuffer(b"".join(blobs), dtype=np.uint8)
        offsets = np.cumsum([0, *map(len, blobs)])
        return cls(name, *save_arrays(directory / f"{name}.passages", [data, offsets]))

    @classmethod
    def load(cls, directory: Path, name: str) -> Self | None:
        """Return None if the file is missing or corrupt."""
        arrays = load_arrays(directory / f"{name}.passages")
        return None if arrays is None else cls(name, *arrays)

    def __iter__(self) -> Iterator[Passage]:
        return self.read_passages(0, self.passage_count)

    def read_passages(self, start: int, stop: int) -> Iterator[Passage]:
        for first in range(start - start % _PASSAGES_PER_BLOCK, stop, _PASSAGES_PER_BLOCK):
            lines = self._read_blob(first // _PASSAGES_PER_BLOCK).split(b"\n")
            for line in lines[max(0, start - first) : stop - first]:
                text, passage_id, metadata, hidden_keys = json.loads(line)
                yield Passage(text, passage_id, metadata, hidden_keys=tuple(hidden_keys))

    def read_column(self, key: str) -> dict[int, Any]:
        """Return the values of the metadata key `key` by row."""
        if key not in self.columns:
            return {}
        return dict(zip(*json.loads(self._read_blob(self.columns[key])), strict=True))

    def open_keyword_block(self, directory: Path, analyzer: Analyzer) -> KeywordBlock:
        """Load the postings for the analyzer's language, or build and save them."""
        path = directory / f"{self.name}.{analyzer.language or 'other'}"
        if (arrays := load_arrays(path)) is None:
            block = analyzer.index_passages(self)
            arrays = save_arrays(path, [*block.words, *block.codes])
        return KeywordBlock._make(map(Postings._make, batched(arrays, len(Postings._fields), strict=True)))

    def _read_blob(self, index: int) -> bytes:
        return zlib.decompress(self._data.data[self._offsets[index] : self._offsets[index + 1]])


def _compress(text: str) -> bytes:
    return zlib.compress(text.encode(errors="surrogatepass"), 1)
