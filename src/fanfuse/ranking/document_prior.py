"""Moves a chunk's score towards that of the best chunk of its document, and of its adjacent chunks."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import itemgetter

from fanfuse.metadata import POSITION_FIELDS, find_field, get_document_key
from fanfuse.ranking.derived_lists import build_bonus_list
from fanfuse.search.state import SearchState
from fanfuse.types import Passage, Provenance, RankedList

_SMOOTHING = 0.25
"""The fraction of the score difference that a chunk gains, from its document and again from a neighbour."""
_MAX_GAP_CHARS = 16


class DocumentPrior:
    def adjust_lists(self, state: SearchState, lists: list[RankedList]) -> list[RankedList]:
        if sum(planned.text != state.plan.standalone for planned in state.plan.queries) > 1:
            return lists  # the parts of a question are usually answered by different documents
        scores = state.fuse(lists).scores
        documents: dict[str, list[int]] = {}
        for id_ in scores:
            if key := get_document_key(state.passages[id_], state.settings["document_field"]):
                documents.setdefault(key, []).append(id_)
        bonuses: dict[int, float] = {}
        for ids in documents.values():
            if len(ids) == 1:
                continue
            neighbor_scores = {id_: scores[id_] for id_ in ids}
            for pair in _find_adjacent_pairs(ids, state.passages):
                for id_, other in (pair, pair[::-1]):
                    neighbor_scores[id_] = max(neighbor_scores[id_], scores[other])
            for id_ in ids[1:]:
                bonuses[id_] = _SMOOTHING * (scores[ids[0]] + neighbor_scores[id_] - 2 * scores[id_])
        if not bonuses:
            return lists
        return [*lists, build_bonus_list(state, bonuses, Provenance.DOCUMENT, "near a better passage")]


def _find_adjacent_pairs(ids: Sequence[int], passages: Sequence[Passage]) -> Iterator[tuple[int, int]]:
    """A position is a chunk index or, if its field begins with "start", a character offset."""
    if (field := find_field(passages[ids[0]].metadata, POSITION_FIELDS)) is None:
        return
    # Offsets may restart on each page.
    positions = [
        ((str(metadata.get("page")) if field.startswith("start") else "", metadata[field]), id_)
        for id_ in ids
        if isinstance((metadata := passages[id_].metadata).get(field), int | float)
    ]
    for ((page, start), id_), ((next_page, next_start), next_id) in pairwise(
        sorted(positions, key=itemgetter(0))
    ):
        max_gap = len(passages[id_].text) + _MAX_GAP_CHARS if field.startswith("start") else 1
        if page == next_page and next_start - start <= max_gap:
            yield id_, next_id
