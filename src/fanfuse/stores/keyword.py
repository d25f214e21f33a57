"""BM25 keyword search in memory."""

from collections.abc import Iterable, Sequence
from itertools import batched
from typing import Self

from fanfuse.errors import require_extra
from fanfuse.filters import Where
from fanfuse.stores.code_tokens import extract_query_codes
from fanfuse.types import Passage

with require_extra("cli"):
    from fanfuse.stores.analyzer import Analyzer, KeywordBlock, detect_language, find_hangul_words
    from fanfuse.stores.bm25 import BM25
    from fanfuse.stores.corpus import Corpus, FieldValues, Neighbors, build_corpus

_BLOCK_SIZE = 16_384  # passages; bounds the temporary memory of indexing


class KeywordSearch:
    """A BM25 retriever over the text, `title` and `file_label` of passages held in memory.

    `language` names a Snowball stemmer. By default it is detected from the text.
    """

    name = "keyword"

    def __init__(self, passages: Iterable[Passage | str], *, language: str | None = None) -> None:
        corpus = build_corpus(passages)
        analyzer = Analyzer(language or detect_language(corpus))
        blocks = list(map(analyzer.index_passages, batched(corpus, _BLOCK_SIZE, strict=False)))
        self._load_blocks(corpus, analyzer, blocks)

    @classmethod
    def from_blocks(cls, corpus: Corpus, analyzer: Analyzer, blocks: Sequence[KeywordBlock]) -> Self:
        """Open the `blocks` that `analyzer` built from the passages of `corpus`."""
        search = cls.__new__(cls)
        search._load_blocks(corpus, analyzer, blocks)
        return search

    @property
    def language(self) -> str | None:
        """The given or detected language. None if the text is in none of those that are detected."""
        return self._analyzer.language

    def __call__(
        self, query: str, k: int, *, where: Where = None, filter: FieldValues = None
    ) -> list[Passage]:
        """Return the best `k` passages that match both filters and share a word or a code with `query`."""
        words, codes = self._analyzer.tokenize(query), extract_query_codes(query)
        # A Korean word of two syllables that is in no passage may be one syllable and a particle.
        words += [word[0] for word in find_hangul_words(query) if len(word) == 2 and word not in self._words]
        # A code that a passage writes as one word stands for at least two words of the query.
        scores = self._words.compute_scores(self._analyzer.stem_words(words + 2 * codes))
        scores += self._codes.compute_scores(words + codes)
        rows = (self._corpus.compute_mask(where, filter) & (scores > 0)).nonzero()[0]
        return self._corpus.select_top_k(rows, scores[rows], k)

    def fetch_neighbors(
        self, passages: Sequence[Passage], *, where: Where = None, filter: FieldValues = None
    ) -> list[Neighbors]:
        """Return the previous and the next chunk of each passage that a search returned."""
        return self._corpus.fetch_neighbors(passages, where, filter)

    def _load_blocks(self, corpus: Corpus, analyzer: Analyzer, blocks: Sequence[KeywordBlock]) -> None:
        self._corpus = corpus
        self._analyzer = analyzer
        self._words = BM25([block.words for block in blocks])
        self._codes = BM25([block.codes for block in blocks])
