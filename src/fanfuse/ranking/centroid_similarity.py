"""Feedback without a search: ranks the top passages by their IDF-weighted similarity to their centroid."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import chain

from fanfuse.queries.feedback import find_named_passages
from fanfuse.ranking.derived_lists import derive_list
from fanfuse.search.state import SearchState
from fanfuse.text.terms import extract_terms
from fanfuse.types import Passage, Provenance, RankedList

_WEIGHT_FRACTION = 0.3
_DEPTH = 30
_MAX_CHARS = 1_000


class CentroidSimilarity:
    def adjust_lists(self, state: SearchState, lists: list[RankedList]) -> list[RankedList]:
        # A follow-up's main query arrives with the plan, so a feedback search would add latency.
        if not state.history or state.compute_once(find_named_passages):
            return lists
        order = rank_by_centroid_similarity(
            list(state.fuse(lists).scores), state.passages, state.settings["rrf_k"]
        )
        label = "like the other top passages"
        return [*lists, derive_list(state, lists, order, _WEIGHT_FRACTION, Provenance.CENTROID, label)]


def rank_by_centroid_similarity(order: Sequence[int], passages: Sequence[Passage], k: float) -> list[int]:
    """Sort the top candidates by similarity to the others, each of which is weighted by 1 / (k + rank)."""
    terms = {id_: extract_terms(passages[id_].text, _MAX_CHARS) for id_ in order[:_DEPTH]}
    document_frequency = Counter(chain.from_iterable(terms.values()))
    idf_by_frequency = {count: math.log(1 + len(terms) / count) ** 2 for count in range(1, len(terms) + 1)}
    # A term that occurs in one passage adds only to that passage's norm.
    idf = {term: idf_by_frequency[count] for term, count in document_frequency.items() if count > 1}
    shared_terms = {id_: passage_terms & idf.keys() for id_, passage_terms in terms.items()}
    centroid = dict.fromkeys(idf, 0.0)
    norms, self_similarity = {}, {}
    for rank, (id_, shared) in enumerate(shared_terms.items(), 1):
        # fsum, because set order differs between processes and would change a plain sum.
        shared_weight = math.fsum(map(idf.__getitem__, shared))
        norms[id_] = math.sqrt(shared_weight + idf_by_frequency[1] * (len(terms[id_]) - len(shared))) or 1.0
        contribution = 1 / (norms[id_] * (k + rank))
        self_similarity[id_] = contribution * shared_weight
        for term in shared:
            centroid[term] += contribution * idf[term]
    similarity = {
        id_: (math.fsum(map(centroid.__getitem__, shared)) - self_similarity[id_]) / norms[id_]
        for id_, shared in shared_terms.items()
        if shared
    }
    return sorted(similarity, key=similarity.__getitem__, reverse=True)
