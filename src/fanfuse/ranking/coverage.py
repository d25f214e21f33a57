"""Protects the best passage for each clause of a compound question from the top-k cut.

Each rewrite is assigned to the clause that it asks about. A paraphrase of the whole question, or a rewrite
of nothing in it, is assigned to none.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice

from fanfuse.search.state import SearchState
from fanfuse.text.terms import (
    Terms,
    extract_terms,
    find_clause_boundaries,
    is_mostly_contained,
    split_clauses,
)
from fanfuse.types import Hit, RankedList

_LIST_DEPTH = 3
_DEPTH_WITHOUT_REWRITES = 10
_MAX_CLAUSES = 64


class Coverage:
    def rank_hits(self, state: SearchState, hits: list[Hit]) -> list[Hit]:
        question = state.standalone_question
        clauses = {clause.distinctive_terms: clause.text for clause in split_clauses(question)}
        if not 2 <= len(clauses) <= _MAX_CLAUSES:
            return hits
        lists_by_text: dict[str, list[RankedList]] = {}
        for ranked in state.fused.lists:
            if ranked.query.kind == "rewrite" and ranked.query.text != question and ranked.candidates:
                lists_by_text.setdefault(ranked.query.text, []).append(ranked)
        pinned = [hit.candidate_id for hit in hits if hit.pinned is not None]
        covers: dict[int, list[str]] = {}
        for candidate_id, text in (
            _cover_by_rewrites(state, list(clauses), lists_by_text, pinned)
            if lists_by_text
            else _cover_by_terms(clauses, hits)
        ):
            covers.setdefault(candidate_id, []).append(text)
        if len(covers) < 2:
            return hits
        return [
            replace(hit, covers=covers[hit.candidate_id]) if hit.candidate_id in covers else hit
            for hit in hits
        ]


def _cover_by_rewrites(
    state: SearchState,
    clauses: Sequence[Terms],
    lists_by_text: Mapping[str, list[RankedList]],
    pinned: Sequence[int],
) -> Iterator[tuple[int, str]]:
    boundaries = find_clause_boundaries(state.standalone_question)
    rewrites = {
        text: extract_terms(text) for text in lists_by_text if not _has_all_boundaries(text, boundaries)
    }
    document_frequency = Counter(chain.from_iterable(rewrites.values()))
    question_terms = frozenset(chain.from_iterable(clauses))
    groups: dict[Terms, list[str]] = {}
    for text, terms in rewrites.items():
        if not is_mostly_contained(terms, question_terms):
            # A rewrite in other words is assigned by its top result too, which must have most of the clause.
            terms |= _extract_top_terms(lists_by_text[text])
            candidates = [clause for clause in clauses if is_mostly_contained(clause, terms)]
        else:
            candidates = [clause for clause in clauses if clause & terms]
        # Rewrites repeat the subject that the clauses share, so their rarest term identifies the clause.
        match_scores = {
            clause: (
                -min(
                    (document_frequency[term] for term in clause & rewrites[text]), default=len(rewrites) + 1
                ),
                len(clause & terms) / len(clause),
            )
            for clause in reversed(candidates)
        }
        if match_scores:
            groups.setdefault(max(match_scores, key=match_scores.__getitem__), []).append(text)
    # A clause that is left over takes a rewrite in wholly other words, if its top result contains them.
    unassigned = (
        text
        for text, terms in rewrites.items()
        if terms.isdisjoint(question_terms)
        and text not in chain.from_iterable(groups.values())
        and is_mostly_contained(terms, _extract_top_terms(lists_by_text[text]))
    )
    if groups:
        remaining = [clause for clause in clauses if clause not in groups]
        groups |= {clause: [text] for clause, text in zip(remaining, unassigned, strict=False)}
    for clause, texts in groups.items():
        lists = [ranked for text in texts for ranked in lists_by_text[text]]
        top_ids = list(islice(state.fuse(lists).scores, _LIST_DEPTH))
        pins = (id_ for id_ in pinned if id_ in top_ids and clause <= extract_terms(state.passages[id_].text))
        yield next(pins, top_ids[0]), max(texts, key=lambda text: len(rewrites[text] & clause))


def _extract_top_terms(lists: Sequence[RankedList]) -> Terms:
    return extract_terms(next(iter(lists[0].candidates.values())).text)


def _cover_by_terms(clauses: Mapping[Terms, str], hits: Sequence[Hit]) -> Iterator[tuple[int, str]]:
    """Without rewrites, a clause's passage is the first among those with the most of its terms."""
    terms = {hit.candidate_id: extract_terms(hit.passage.text) for hit in hits[:_DEPTH_WITHOUT_REWRITES]}
    for clause, text in clauses.items():
        best = max(terms, key=lambda candidate_id: len(clause & terms[candidate_id]), default=None)
        if best is not None and is_mostly_contained(clause, terms[best]):
            yield best, text


def _has_all_boundaries(rewrite: str, boundaries: Sequence[tuple[str, str]]) -> bool:
    rewrite_boundaries = find_clause_boundaries(rewrite)
    return bool(boundaries) and all(
        any(left == a or right == b for a, b in rewrite_boundaries) for left, right in boundaries
    )
