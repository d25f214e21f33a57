"""Builds ranked lists from existing candidates, without a search.

Their weight is a fraction of the primary lists' total, so it suits any number of queries and retrievers.
"""

from collections.abc import Mapping, Sequence

from fanfuse.search.state import SearchState
from fanfuse.types import DERIVED_RETRIEVER, Provenance, Query, RankedList


def select_primary_lists(lists: Sequence[RankedList]) -> list[RankedList]:
    """Return the lists that do not depend on feedback documents."""
    return [ranked for ranked in lists if ranked.query.kind != "feedback"]


def get_max_retriever_weight(state: SearchState, candidate_id: int | None = None) -> float:
    """Return the highest weight of a retriever that returned `candidate_id`, or that returned any list."""
    return max(
        state.retriever_weights[ranked.retriever]
        for ranked in state.search_lists
        if candidate_id is None or candidate_id in ranked.candidates
    )


def derive_list(
    state: SearchState,
    lists: Sequence[RankedList],
    candidate_ids: Sequence[int],
    weight_fraction: float,
    provenance: Provenance,
    label: str,
) -> RankedList:
    """The weight is reduced if a candidate was returned only by retrievers with a lower weight."""
    max_weight = get_max_retriever_weight(state)
    factor = min((get_max_retriever_weight(state, id_) / max_weight for id_ in candidate_ids), default=1)
    return RankedList(
        Query(label, "feedback"),
        DERIVED_RETRIEVER,
        {id_: state.passages[id_] for id_ in candidate_ids},
        weight_fraction * sum(ranked.weight for ranked in select_primary_lists(lists)) * factor,
        provenance,
    )


def build_bonus_list(
    state: SearchState, bonuses: Mapping[int, float], provenance: Provenance, label: str
) -> RankedList:
    """Return a list that adds `bonuses[candidate_id]` to each of those candidates' scores."""
    ordered = sorted(bonuses, key=bonuses.__getitem__, reverse=True)
    candidates = {id_: state.passages[id_] for id_ in ordered}
    return RankedList(
        Query(label, "feedback"),
        DERIVED_RETRIEVER,
        candidates,
        1.0,
        provenance,
        [bonuses[id_] for id_ in ordered],
    )
