"""Exact cosine search in memory."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any, Self

from fanfuse import models
from fanfuse.errors import ConfigError, require_extra
from fanfuse.filters import Where
from fanfuse.types import Passage

with require_extra("local"):
    import numpy as np
    from numpy.typing import NDArray

    from fanfuse.stores.corpus import FieldValues, Neighbors, build_corpus
    from fanfuse.stores.embedding_cache import EmbeddingCache

type Embedder = Callable[[list[str]], Any]
"""`embedder(texts)`: one vector for each text."""

_BATCH_SIZE = 64
_MAX_COPIED_SHARE = 0.25  # below this share of matches, copying their vectors beats scoring all


class VectorSearch:
    """A retriever over the embeddings of passages held in memory. The constructor embeds them.

    The embedder defaults to `LocalEmbedder()`. If it has a `cache_key`, a str that changes whenever its
    vectors would, the passages' vectors are cached on disk. If it has `embed_queries(texts)`, queries go
    there. `progress(done, total)` counts the texts that were not in the cache.
    """

    name = "vector"

    def __init__(
        self,
        passages: Iterable[Passage | str],
        embedder: Embedder | None = None,
        *,
        progress: Callable[[int, int], object] = lambda done, total: None,
    ) -> None:
        self._corpus = build_corpus(passages)
        self.embedder = models.LocalEmbedder() if embedder is None else embedder
        if not callable(self.embedder):
            raise ConfigError(
                f"embedder must be a function of a list of texts, not {type(embedder).__name__}."
            )
        texts = [passage.text for passage in self._corpus]
        self._model_key: str | None = getattr(self.embedder, "cache_key", None)
        self._query_key: str | None = None
        vectors = _embed_texts(self.embedder, self._model_key, texts, progress)
        # Equal texts share a row, so that rounding cannot order them.
        rows = {text: row for row, text in enumerate(vectors)}
        self._matrix_rows = np.array([rows[text] for text in texts], dtype=np.intp)
        self._matrix = np.array(list(vectors.values()), dtype=np.float32)

    def __call__(
        self, query: str, k: int, *, where: Where = None, filter: FieldValues = None
    ) -> list[Passage]:
        return self.search_many([query], k, where=where, filter=filter)[0]

    def search_many(
        self, queries: Sequence[str], k: int, *, where: Where = None, filter: FieldValues = None
    ) -> list[list[Passage]]:
        """Return the best `k` passages that match both filters, for each query. Embeds in one batch."""
        rows = self._corpus.compute_mask(where, filter).nonzero()[0]
        if not queries or not len(rows):
            return [[] for _ in queries]
        embed = getattr(self.embedder, "embed_queries", self.embedder)
        vectors = _embed_texts(embed, self._query_key, queries, lambda done, total: None)
        matrix, matrix_rows = self._matrix, self._matrix_rows[rows]
        if len(rows) < _MAX_COPIED_SHARE * len(matrix):
            distinct_rows, matrix_rows = np.unique(matrix_rows, return_inverse=True)
            matrix = matrix[distinct_rows]
        # einsum stays on the calling thread. BLAS would start its own threads for every concurrent search.
        return [
            self._corpus.select_top_k(rows, np.einsum("ij,j->i", matrix, vectors[query])[matrix_rows], k)
            for query in queries
        ]

    def fetch_neighbors(
        self, passages: Sequence[Passage], *, where: Where = None, filter: FieldValues = None
    ) -> list[Neighbors]:
        """Return the previous and the next chunk of each passage that a search returned."""
        return self._corpus.fetch_neighbors(passages, where, filter)

    def with_cached_queries(self) -> Self:
        """Return a copy that also caches its queries' vectors on disk, as an evaluation repeats them."""
        search = copy(self)
        search._query_key = self._model_key and f"queries of {self._model_key}"
        return search


def _embed_texts(
    embedder: Embedder, model_key: str | None, texts: Sequence[str], progress: Callable[[int, int], object]
) -> dict[str, NDArray[np.float32]]:
    texts = list(dict.fromkeys(texts))
    cache = EmbeddingCache(model_key) if model_key else None
    vectors = cache.read_vectors(texts) if cache else {}
    # A batch is padded to its longest text.
    missing = sorted((text for text in texts if text not in vectors), key=len, reverse=True)
    for start in range(0, len(missing), _BATCH_SIZE):
        progress(start, len(missing))
        batch = missing[start : start + _BATCH_SIZE]
        embedded = dict(zip(batch, _embed_normalized(embedder, batch), strict=True))
        if cache:
            cache.write_vectors(embedded)
        vectors |= embedded
    if missing:
        progress(len(missing), len(missing))
    return vectors


def _embed_normalized(embed: Embedder, texts: list[str]) -> NDArray[np.float32]:
    vectors = np.asarray(embed(texts), dtype=np.float32)
    if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
        raise ValueError(f"an embedder must give one vector of finite numbers for each of {len(texts)} texts")
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    normalized: NDArray[np.float32] = np.divide(vectors, norms, out=np.zeros_like(vectors), where=norms > 0)
    return normalized
