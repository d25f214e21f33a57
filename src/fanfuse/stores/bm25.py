"""BM25 (Lucene's variant) over immutable blocks of postings, which can be built and stored separately."""

import hashlib
import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_K1, _B = 1.5, 0.75
_CACHED_TERMS = 1024


class Postings(NamedTuple):
    """An inverted index of consecutive passages. It holds 64-bit hashes in place of a vocabulary."""

    term_hashes: NDArray[np.uint64]
    """Sorted. The postings of the i-th term are at `offsets[i] : offsets[i + 1]`."""
    offsets: NDArray[np.integer]
    rows: NDArray[np.integer]
    frequencies: NDArray[np.integer]
    lengths: NDArray[np.integer]
    """The token count of each passage."""


def build_postings(passages: Iterable[list[str]], stem: Callable[[list[str]], list[str]] = list) -> Postings:
    """Invert the tokens of each passage. `stem` is called once, with the distinct tokens."""
    token_ids: defaultdict[str, int] = defaultdict(count().__next__)
    occurrences, lengths = array("i"), array("i")
    for tokens in passages:
        occurrences.extend(map(token_ids.__getitem__, tokens))
        lengths.append(len(tokens))
    hashes = np.fromiter(map(_hash_term, stem(list(token_ids))), np.uint64, len(token_ids))
    term_hashes, term_ids = np.unique(hashes, return_inverse=True)
    keys = term_ids[occurrences] * len(lengths) + np.repeat(np.arange(len(lengths)), lengths)
    keys, frequencies = np.unique(keys, return_counts=True)
    offsets = np.searchsorted(keys, np.arange(len(term_hashes) + 1) * len(lengths))
    return Postings(term_hashes, *map(_downcast, (offsets, keys % len(lengths), frequencies, lengths)))


class BM25:
    """Scores the concatenation of `blocks`, with statistics taken over all of them."""

    def __init__(self, blocks: Sequence[Postings]) -> None:
        self._blocks = blocks
        self._first_rows = [0, *accumulate(len(block.lengths) for block in blocks)]
        lengths = np.concatenate([np.empty(0), *(block.lengths for block in blocks)])
        mean_length = lengths.mean() if lengths.any() else 1
        self._length_norms = _K1 * (1 - _B + _B * lengths / mean_length)
        # The queries of one fan-out share most of their terms.
        self._get_weights = lru_cache(_CACHED_TERMS)(self._compute_weights)

    def __reduce__(self) -> tuple[Any, ...]:
        return BM25, (self._blocks,)

    def compute_scores(self, terms: Iterable[str]) -> NDArray[np.float32]:
        scores = np.zeros(len(self._length_norms), dtype=np.float32)
        for rows, weights in filter(None, map(self._get_weights, terms)):
            np.add.at(scores, rows, weights)
        return scores

    def __contains__(self, term: str) -> bool:
        return self._get_weights(term) is not None

    def _compute_weights(self, term: str) -> tuple[NDArray[np.intp], NDArray[np.float32]] | None:
        term_hash = np.uint64(_hash_term(term))
        found_rows, found_frequencies = [], []
        for first_row, block in zip(self._first_rows, self._blocks, strict=False):
            index = block.term_hashes.searchsorted(term_hash)
            if index < len(block.term_hashes) and block.term_hashes[index] == term_hash:
                span = slice(block.offsets[index], block.offsets[index + 1])
                found_rows.append(np.add(block.rows[span], first_row, dtype=np.intp))
                found_frequencies.append(block.frequencies[span])
        if not found_rows:
            return None
        rows, frequencies = np.concatenate(found_rows), np.concatenate(found_frequencies)
        idf = np.float32(math.log(1 + (len(self._length_norms) - len(rows) + 0.5) / (len(rows) + 0.5)))
        return rows, (frequencies / (self._length_norms.take(rows) + frequencies) * idf).astype(np.float32)


def _hash_term(term: str) -> int:
    return int.from_bytes(hashlib.blake2b(term.encode(), digest_size=8).digest())


def _downcast(values: Any) -> NDArray[np.integer]:
    return np.asarray(values).astype(np.min_scalar_type(np.max(values, initial=0)))
