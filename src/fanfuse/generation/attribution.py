"""Attributes each sentence of an answer to a quote from a source, by IDF-weighted term overlap."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import cached_property
from itertools import chain, pairwise

from fanfuse.generation.answer import Citation, Claim, Evidence
from fanfuse.generation.citations import UNMATCHED_MARKER, Marker
from fanfuse.generation.literals import LiteralIndex
from fanfuse.generation.sentences import Span, split_sentences
from fanfuse.generation.truncation import ELLIPSIS
from fanfuse.text.stop_words import STOP_WORDS
from fanfuse.text.tokenization import tokenize
from fanfuse.types import Passage

# The first three were chosen on half of ExpertQA: see docs/answer-quality.md.
_PREFIX_CHARS = 5
_RUNNER_UP_WEIGHT = 0.5
_MIN_CONFIDENCE = 0.14
_CITATION_BONUS = 0.05
_MIN_MATCHED_TERMS = 2
_MIN_EXTRA_COVERAGE = 0.25
"""The share of a claim's weight that a further quote must add."""
_MIN_EXTENSION_COVERAGE = 0.15
"""The share that an adjacent sentence must add to become part of a quote."""
_MAX_QUOTES = 3
_MAX_QUOTE_CHARS = 400
_QUOTE_WINDOW = re.compile(
    rf"\S.{{0,{_MAX_QUOTE_CHARS - 2}}}(?:\S(?!\S)|\Z)|\S{{1,{_MAX_QUOTE_CHARS}}}", re.DOTALL
)


class Source:
    """`excerpt` is the part of the passage that the LLM was shown, and `labels` its visible metadata."""

    def __init__(self, number: int, passage: Passage, excerpt: str, labels: str = "") -> None:
        self.number, self.passage, self.labels = number, passage, labels
        self.text = excerpt if excerpt == passage.text else excerpt.strip(ELLIPSIS)
        terms = _extract_terms(self.text)
        self.terms = {*terms, *_extract_terms(labels)}
        self.bigrams = set(pairwise(terms))

    @cached_property
    def sentences(self) -> list[tuple[Span, set[str]]]:
        spans = (
            window.span()
            for start, end in split_sentences(self.text, joins_wrapped_lines=True)
            for window in _QUOTE_WINDOW.finditer(self.text, start, end)
        )
        return [((start, end), set(_extract_terms(self.text[start:end]))) for start, end in spans]

    def find_quote(self, weights: Mapping[str, float], total_weight: float) -> tuple[Evidence, set[str]]:
        """Return the best sentence, with the adjacent ones that add terms, and the terms that it matches."""
        matches = [terms & weights.keys() for _, terms in self.sentences]
        first = last = max(range(len(matches)), key=lambda index: _sum_weights(matches[index], weights))
        matched = matches[first]
        for index in (first + 1, first - 1):
            added = matches[index] - matched if 0 <= index < len(matches) else set()
            if _sum_weights(added, weights) >= _MIN_EXTENSION_COVERAGE * total_weight:
                first, last, matched = min(first, index), max(last, index), matched | added
        start, end = self.sentences[first][0][0], self.sentences[last][0][1]
        offset = self.passage.text.find(self.text)
        return Evidence(
            self.number, self.passage, self.text[start:end], offset + start, offset + end
        ), matched


def find_claims(text: str, markers: Sequence[Marker], sources: Sequence[Source]) -> list[Claim]:
    """Return the sentences of `text`, whose citations are `markers`, with their evidence in `sources`."""
    document_frequency = Counter(chain.from_iterable(source.terms for source in sources))
    literals = LiteralIndex(f"{source.labels}\n{source.text}" for source in sources)
    characters = list(text.replace(UNMATCHED_MARKER, " " * len(UNMATCHED_MARKER)))
    for marker in markers:
        characters[marker.start : marker.end] = "\0" * (marker.end - marker.start)
    uncited_text = "".join(characters)
    claims = []
    remaining_markers = list(reversed(markers))
    for start, end in _split_claims(text, uncited_text):
        cited: dict[int, None] = {}
        while remaining_markers and remaining_markers[-1].start < end:
            cited |= dict.fromkeys(n for n in remaining_markers.pop().numbers if 1 <= n <= len(sources))
        sentence = uncited_text[start:end]
        terms = _extract_terms(sentence)
        weights = {term: math.log(1 + len(sources) / max(document_frequency[term], 1)) for term in terms}
        evidence = list(_find_evidence(weights, set(pairwise(terms)), sources, cited.keys())) if terms else []
        citations = [Citation(number, sources[number - 1].passage) for number in cited]
        unsupported = literals.find_unsupported(sentence)
        quoted = LiteralIndex(f"{sources[e.number - 1].labels}\n{e.quote}" for e in evidence)
        unquoted = [v for v in quoted.find_unsupported(sentence) if v not in unsupported] if evidence else []
        claims.append(Claim(text[start:end], start, end, evidence, unsupported, citations, unquoted))
    return claims


def _split_claims(text: str, uncited_text: str) -> list[Span]:
    """Split into sentences. One that holds only citations is joined to the previous sentence."""
    spans: list[Span] = []
    for start, end in split_sentences(text):
        if any(map(str.isalnum, uncited_text[start:end])):
            spans.append((start, end))
        elif spans:
            spans[-1] = (spans[-1][0], end)
    return spans


def _find_evidence(
    weights: dict[str, float], bigrams: set[tuple[str, str]], sources: Sequence[Source], cited: Set[int]
) -> Iterator[Evidence]:
    total_weight = sum(weights.values())
    scores = {}
    for source in sources:
        coverage = _sum_weights(weights.keys() & source.terms, weights) / total_weight
        scores[source] = (
            (coverage + len(bigrams & source.bigrams) / len(bigrams)) / 2 if bigrams else coverage
        )
    ranking = sorted(sources, key=lambda s: scores[s] + _CITATION_BONUS * (s.number in cited), reverse=True)
    if not ranking:
        return
    source = ranking[0]
    runner_up = next((scores[other] for other in ranking if scores[other] < scores[source]), 0.0)
    if scores[source] - _RUNNER_UP_WEIGHT * runner_up < _MIN_CONFIDENCE:
        return
    min_terms, min_weight = min(_MIN_MATCHED_TERMS, len(weights)), 0.0
    for _ in range(_MAX_QUOTES):
        if not source.sentences:
            return
        evidence, matched = source.find_quote(weights, total_weight)
        if len(matched) < min_terms or _sum_weights(matched, weights) < min_weight:
            return
        yield evidence
        # A sentence can join facts from several sources.
        weights = {term: weight for term, weight in weights.items() if term not in matched}
        min_terms, min_weight = _MIN_MATCHED_TERMS, _MIN_EXTRA_COVERAGE * total_weight
        source = max(ranking, key=lambda other: _sum_weights(weights.keys() & other.terms, weights))


def _sum_weights(terms: Set[str], weights: Mapping[str, float]) -> float:
    return math.fsum([weights[term] for term in terms])


def _extract_terms(text: str) -> list[str]:
    """A prefix stands for a word: that needs no stemmer, and also matches derived forms in any language."""
    tokens = tokenize(text)
    return [
        token[:_PREFIX_CHARS] if token.isalpha() else token for token in tokens if token not in STOP_WORDS
    ]
