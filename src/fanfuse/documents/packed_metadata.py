"""Compresses the metadata of a large table's passages, whose dicts would take ten times the file's size."""

import marshal
import zlib
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import batched
from typing import Any

from fanfuse.types import Passage

_PASSAGES_PER_BLOCK = 64


class PackedMetadata(Mapping[str, Any]):
    """A read-only view of one dict in a compressed block. It is copied and pickled as a plain dict."""

    __slots__ = ("_block", "_index")

    def __init__(self, block: bytes, index: int) -> None:
        self._block = block
        self._index = index

    def __getitem__(self, key: str) -> Any:
        return _unpack_block(self._block)[self._index][key]

    def __iter__(self) -> Iterator[str]:
        return iter(_unpack_block(self._block)[self._index])

    def __len__(self) -> int:
        return len(_unpack_block(self._block)[self._index])

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def pack_metadata(passages: Iterable[Passage]) -> Iterator[Passage]:
    for batch in batched(passages, _PASSAGES_PER_BLOCK, strict=False):
        block = zlib.compress(marshal.dumps([passage.metadata for passage in batch]), level=1)
        for index, passage in enumerate(batch):
            yield Passage(passage.text, passage.id, PackedMetadata(block, index))


@lru_cache(maxsize=16)
def _unpack_block(block: bytes) -> list[dict[str, Any]]:
    dicts: list[dict[str, Any]] = marshal.loads(zlib.decompress(block))
    return dicts
