"""Reads a reranker's output and applies its order and its edits to the hits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fanfuse.ranking.top_k import cut_hits, get_protected_ids
from fanfuse.types import Hit, Passage, Provenance

type RerankedPassages = Mapping[int, Passage]
"""By index in the reranker's input, best first: the passage as it was returned, with the reranker's score."""

_QUOTING_PROVENANCES = (Provenance.SEARCH, Provenance.TITLE_LINK)


def prepare_passages(hits: Sequence[Hit]) -> list[Passage]:
    """Give each passage its own metadata dict, which identifies it after `dataclasses.replace`."""
    return [replace(hit.passage, metadata=dict(hit.passage.metadata)) for hit in hits]


def parse_reranking(inputs: Sequence[Passage], output: Any) -> RerankedPassages:
    """Accept one score for each input, the passages to keep, or `(index, passage)` pairs."""
    items = list(output)
    if items and not isinstance(items[0], Passage | tuple):
        scores = [float(score) for score in items]
        if len(scores) != len(inputs) or any(map(math.isnan, scores)):
            raise ValueError(f"a reranker must give one number for each of the {len(inputs)} passages")
        order = sorted(range(len(scores)), key=scores.__getitem__, reverse=True)
        return {index: replace(inputs[index], score=scores[index]) for index in order}
    reranked: dict[int, Passage] = {}
    for item in items:
        index, passage = item if isinstance(item, tuple) else (_find_index(inputs, item, reranked), item)
        if not isinstance(passage, Passage) or index not in range(len(inputs)):
            raise ValueError("the reranker returned a passage that it was not given")
        reranked.setdefault(index, replace(passage, score=None) if passage is inputs[index] else passage)
    return reranked


def _find_index(inputs: Sequence[Passage], passage: Passage, taken: Mapping[int, Passage]) -> int | None:
    indexed = list(enumerate(inputs))
    matches = (
        [index for index, given in indexed if given.metadata is passage.metadata]
        or [index for index, given in indexed if (given.id, given.text) == (passage.id, passage.text)]
        or [index for index, given in indexed if passage.id is not None and given.id == passage.id]
        or [index for index, given in indexed if passage.metadata and given.metadata == passage.metadata]
    )
    return min(matches, key=taken.__contains__, default=None)


def apply_reranking(hits: Sequence[Hit], reranked: RerankedPassages, count: int) -> list[Hit]:
    """Return the best `count` hits in the reranker's order, with pins first and near-duplicates last."""
    kept = {
        hits[index].candidate_id: _apply_edits(hits[index], passage) for index, passage in reranked.items()
    }
    by_id = {hit.candidate_id: hit for hit in hits} | kept
    if _has_edits(hits, reranked):
        # The reranker may be redacting, so no text that it has not returned may reach the result.
        by_id = {id_: _remove_passage_text(hit) for id_, hit in by_id.items() if id_ in kept}
    if may_redact(hits, reranked):
        by_id = {id_: _remove_derived_queries(hit) for id_, hit in by_id.items()}
    distinct, duplicates = [], []
    for id_, hit in kept.items():
        if hit.duplicate_of not in by_id:
            distinct.append(id_)
            continue
        duplicates.append(id_)
        if hit.duplicate_of not in kept:  # only the duplicate was kept, so the original takes its rank
            distinct.append(hit.duplicate_of)
    pins = [id_ for id_, hit in by_id.items() if hit.pinned is not None]
    protected = [id_ for id_, hit in by_id.items() if hit.protected]
    order = dict.fromkeys((*pins, *distinct, *protected, *duplicates))
    # A reranker scores each passage alone, so it cannot see that one is relevant because another names it.
    fused_top = cut_hits(hits, count, get_protected_ids(hits))
    hops = _find_hops([hit for hit in fused_top if hit.candidate_id in kept])
    if len({*protected, *hops, *distinct[:1]}) <= count:
        protected += [*hops, *distinct[:1]]
    return cut_hits(map(by_id.__getitem__, order), count, set(protected))


def _apply_edits(hit: Hit, returned: Passage) -> Hit:
    original = hit.passage
    passage = replace(
        original,
        text=returned.text,
        metadata=returned.metadata or original.metadata,
        native=returned.native if returned.native is not None else original.native,
    )
    return replace(hit, passage=passage, rerank_score=returned.score)


def may_redact(hits: Sequence[Hit], reranked: RerankedPassages) -> bool:
    """Whether the reranker dropped or changed a passage, whose words must then not remain in a query."""
    return len(reranked) < len(hits) or _has_edits(hits, reranked)


def _has_edits(hits: Sequence[Hit], reranked: RerankedPassages) -> bool:
    return any(passage.text != hits[index].passage.text for index, passage in reranked.items())


def _remove_passage_text(hit: Hit) -> Hit:
    return replace(hit, near_copies=(), ambiguous=None if hit.ambiguous is None else {})


def _remove_derived_queries(hit: Hit) -> Hit:
    votes = [
        replace(vote, query="")
        if vote.kind == "feedback" and vote.provenance in _QUOTING_PROVENANCES
        else vote
        for vote in hit.votes
    ]
    return replace(hit, votes=votes)


def _find_hops(hits: Sequence[Hit]) -> list[int]:
    """Return the hits that the question names and the best link from each, if both kinds exist."""
    named, linked = (
        [
            hit.candidate_id
            for hit in hits
            if any(v.provenance is provenance and v.rank == 1 for v in hit.votes)
        ]
        for provenance in (Provenance.QUESTION_TITLE, Provenance.TITLE_LINK)
    )
    return [*named, *linked] if named and linked else []
