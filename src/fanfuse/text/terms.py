"""Compares texts by their content words, in any script."""

import re
import threading
from collections import Counter
from collections.abc import Iterable, Set
from itertools import chain, pairwise
from typing import NamedTuple

import Stemmer

from fanfuse.text.identifiers import normalize_text
from fanfuse.text.stop_words import STOP_WORDS, make_word_set
from fanfuse.text.tokenization import tokenize

type Terms = frozenset[str]

MAX_ANALYZED_CHARS = 4_000
"""No stage reads further into a passage, which bounds its cost."""

# Conjunctions and punctuation between the clauses of a lower-case compound question.
_CLAUSE_BOUNDARY = re.compile(
    r"\b(?:and|or|vs|versus|than|plus|as well as|und|oder|sowie|als|et|ou|y|o|och|и|или)\b"
    r"|[,;?&](?!\S)|\n|[、。和与及或跟と]|还是|(?<=[^\x00-\x7f])[,;?]|(?<=\w{3})\. "
)
_COMPARISON = re.compile(r"\b(?:compar|differ|same\b|similar|vergleich)")
_COMPARISON_BOUNDARY = re.compile(r"\b(?:with|to|from|as|against|mit)\b")

_thread_state = threading.local()
_IGNORED_WORDS = STOP_WORDS | make_word_set("compare comparison difference between please tell s")
_IGNORED_CHINESE = re.compile("什么|多少|如何|怎么|请问|比较|区别|[的是了吗呢]")


class Clause(NamedTuple):
    """The text between two clause boundaries."""

    text: str
    terms: Terms
    distinctive_terms: Terms
    """The terms that no other clause has or, if there are none, all terms."""


def stem_words(words: Iterable[str]) -> list[str]:
    """Apply the English Snowball stemmer. Each thread has its own, as a stemmer is not thread-safe."""
    if not hasattr(_thread_state, "stemmer"):
        _thread_state.stemmer = Stemmer.Stemmer("english")
    stem_word = _thread_state.stemmer.stemWord
    return [stem_word(word) if word.isalpha() else word for word in words]


def extract_terms(text: str, chars: int = MAX_ANALYZED_CHARS) -> Terms:
    """Return the stems of the content words. Identifiers and numbers are not stemmed."""
    return frozenset(_stem_tokens(set(_tokenize_content(text[:chars]))))


def split_clauses(question: str) -> list[Clause]:
    text = normalize_text(question).lower()
    pieces = _CLAUSE_BOUNDARY.split(text)
    if _COMPARISON.search(text):
        pieces = list(chain.from_iterable(map(_COMPARISON_BOUNDARY.split, pieces)))
    texts = {terms: piece.strip() for piece in pieces if (terms := extract_terms(piece))}
    if len(texts) == 1:
        return [Clause(piece, terms, terms) for terms, piece in texts.items()]
    shared = {term for term, count in Counter(chain.from_iterable(texts)).items() if count > 1}
    return [Clause(piece, terms, terms - shared or terms) for terms, piece in texts.items()]


def find_clause_boundaries(text: str) -> list[tuple[str, str]]:
    """Return the pair of terms around each clause boundary."""
    pieces = _CLAUSE_BOUNDARY.split(normalize_text(text).lower())
    stems = (_stem_tokens(_tokenize_content(piece)) for piece in pieces) if len(pieces) > 1 else ()
    return [(left[-1], right[0]) for left, right in pairwise(filter(None, stems))]


def is_mostly_contained(terms: Set[str], others: Set[str]) -> bool:
    return 2 * len(terms & others) >= max(len(terms), 1)


def have_topic_overlap(terms: Set[str], others: Set[str]) -> bool:
    return is_mostly_contained(terms, others) or is_mostly_contained(others, terms)


def _tokenize_content(text: str) -> list[str]:
    return tokenize(text if text.isascii() else _IGNORED_CHINESE.sub(" ", text))


def _stem_tokens(tokens: Iterable[str]) -> list[str]:
    return stem_words([token for token in tokens if token not in _IGNORED_WORDS])
